#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "runner/bindings.h"
#include "runner/device.h"
#include "runner/export.h"
#include "runner/plan.h"

namespace runner {

/// One launch of a plan.
struct RunEvent {
  /// The graph's name, with a number after it for each further runner of that name in the process.
  std::string_view runner;
  std::uint64_t run = 0;  ///< Counted from 0 for each runner.
  Stream stream = nullptr;
  bool in_callers_capture = false;
};

/// One kernel node of a launch. The tensors are named, and lie on the context's device.
struct NodeEvent {
  const RunEvent& run;
  std::size_t index;  ///< In `Plan::kernels()`.
  const KernelNodeInfo& node;
  const TensorList& inputs;
  const TensorList& outputs;
  Stream stream;  ///< Where the kernel is enqueued, which during a capture is not the run's.
};

/// Watches a context's launches; give it to `Options::observers`. It is called as work is
/// enqueued, so it must wait for the stream before it reads a tensor. Every thread that launches
/// calls it, and what it throws leaves through that launch.
class RUNNER_API Observer {
 public:
  virtual ~Observer();

  /// For warnings.
  [[nodiscard]] virtual std::string_view name() const { return "an observer"; }
  /// Whether it waits for the stream, and so must be skipped inside a caller's capture.
  [[nodiscard]] virtual bool waits() const { return true; }
  /// Whether `before` and `after` only enqueue. If that holds for all observers, they are called
  /// once, while the CUDA graph is captured, and its replays call `begin` and `end` alone.
  [[nodiscard]] virtual bool replayable() const { return false; }

  virtual void begin(const RunEvent& /*event*/) {}
  virtual void before(const NodeEvent& /*event*/) {}
  virtual void after(const NodeEvent& /*event*/) {}
  /// Not called if the launch has thrown.
  virtual void end(const RunEvent& /*event*/) {}
};

}  // namespace runner
