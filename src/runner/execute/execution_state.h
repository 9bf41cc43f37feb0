#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "src/device/gpu.h"
#include "src/runner/execute/addresses.h"
#include "src/runner/probes/probes.h"

namespace runner {

/// Throws for a `call` that would wait on a stream which is being captured.
void require_no_capture(Stream stream, std::string_view call);

}  // namespace runner

namespace runner::detail {

struct ExecutionState {
  ExecutionState(std::shared_ptr<const PlanData> data, Addresses addresses, bool watched = true);
  ExecutionState(const ExecutionState&) = delete;
  ExecutionState& operator=(const ExecutionState&) = delete;
  ~ExecutionState();

  /// `Handle` is Execution or Enqueued.
  template <class Handle>
  static Handle wrap(std::shared_ptr<ExecutionState> state) {
    Handle handle;
    handle.state_ = std::move(state);
    return handle;
  }

  /// Captures the CUDA graph, if the settings and the kernels allow one.
  void capture();
  void launch(Stream stream);
  void launch_unwatched(Stream stream);
  void wait() const;
  void check();
  void enqueue(Stream stream, Probe* probe) const;
  /// `early` lets a kernel that supports it start before the one before it has ended.
  void launch_node(std::size_t index, Stream stream, bool early, const Probe* probe) const;
  [[nodiscard]] gpu::Replay capture_lanes() const;
  void count_launches() const;

  const std::shared_ptr<const PlanData> plan;
  const Addresses ports;
  std::vector<void*> resolved;  ///< The address for each of the plan's refs.
  FaultSink fault;
  Ranks* ranks = nullptr;                ///< Null unless the plan has collectives.
  std::unique_ptr<Probes> probes;        ///< Null unless one is on.
  std::unique_ptr<const Bindings> kept;  ///< Set by `bind`; the cache of `execute` owns nothing.

  bool may_capture = false;
  bool launched = false;
  gpu::Replay replay;
  std::atomic<Stream> last_stream = nullptr;
};

}  // namespace runner::detail
