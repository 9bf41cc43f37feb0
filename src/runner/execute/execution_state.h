#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "device/gpu.h"
#include "runner/execute/addresses.h"
#include "runner/probes/probe.h"

namespace runner::detail {

struct ExecutionState {
  ExecutionState(std::shared_ptr<const PlanData> data, Addresses addresses);
  ExecutionState(const ExecutionState&) = delete;
  ExecutionState& operator=(const ExecutionState&) = delete;
  ~ExecutionState();

  static Execution wrap(std::shared_ptr<ExecutionState> state) {
    Execution execution;
    execution.state_ = std::move(state);
    return execution;
  }

  /// Captures the CUDA graph, if the settings and the kernels allow one.
  void capture();
  void launch(Stream stream);
  void enqueue(Stream stream, Probe* probe) const;
  void count_launches() const;

  const std::shared_ptr<const PlanData> plan;
  const Addresses ports;
  std::vector<void*> resolved;  ///< The address for each of the plan's refs.
  FaultSink fault;
  std::unique_ptr<const Bindings> kept;  ///< Set by `bind`; the cache of `execute` owns nothing.

  bool may_capture = false;
  bool launched = false;
  gpu::Replay replay;
  std::atomic<Stream> last_stream = nullptr;
};

}  // namespace runner::detail
