#pragma once

#include <chrono>
#include <vector>

#include "src/device/gpu.h"
#include "src/runner/probes/probe.h"

namespace runner {

/// Times each kernel node: with events on a GPU, which a capture replays, and else by the clock.
class KernelTimer : public Probe {
 public:
  /// Unless `alone`, a node starts where the one before it ended, which takes half the events.
  KernelTimer(std::size_t nodes, bool on_gpu, bool alone)
      : step_(alone ? 2 : 1), times_(step_ * nodes + 1) {
    while (on_gpu && events_.size() < times_.size()) events_.push_back(gpu::create_event());
  }

  void before(std::size_t node, Stream stream) override {
    if (node == 0 || step_ == 2) mark(step_ * node, stream);
  }
  void after(std::size_t node, Stream stream) override { mark(step_ * node + 1, stream); }

  /// For the last run, which must have finished.
  [[nodiscard]] double milliseconds(std::size_t node) const {
    const std::size_t start = step_ * node;
    if (!events_.empty()) return gpu::milliseconds_between(events_[start], events_[start + 1]);
    return std::chrono::duration<double, std::milli>(times_[start + 1] - times_[start]).count();
  }

 private:
  void mark(std::size_t index, Stream stream) {
    if (!events_.empty()) gpu::record(events_[index], stream);
    times_[index] = std::chrono::steady_clock::now();
  }

  std::size_t step_;
  std::vector<gpu::Event> events_;
  std::vector<std::chrono::steady_clock::time_point> times_;
};

}  // namespace runner
