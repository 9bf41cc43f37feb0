#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runner/bindings.h"
#include "runner/device.h"
#include "runner/dim.h"
#include "runner/export.h"
#include "runner/op.h"

namespace runner {

namespace detail {
struct ExecutionState;
struct PlanState;
}  // namespace detail

/// Work that `OpsRunner::execute` has enqueued. It keeps no tensor alive.
class RUNNER_API Enqueued {
 public:
  /// Waits for the stream, and throws, once, the first fault that a kernel recorded. Calls with the
  /// same plan, addresses and stream share one record, which keeps a fault until it is checked.
  void check() const;
  /// The same, but it skips the wait unless a kernel has recorded a fault so far. A plan with
  /// collectives or probes always waits.
  void poll() const;

 private:
  friend struct detail::ExecutionState;
  Enqueued() = default;
  std::shared_ptr<detail::ExecutionState> state_;
};

/// A plan bound to one set of addresses. It serves one stream at a time.
class RUNNER_API Execution {
 public:
  /// Enqueues the plan's kernels, as one CUDA graph where it can. On the CPU it runs them.
  void launch(Stream stream = nullptr) const;
  /// Waits for the stream last launched on. Throws, once, the first fault that a kernel recorded.
  void check() const;
  /// Launches `runs` times, advancing any state as often, and gives each kernel node's median
  /// milliseconds. Kernels cannot overlap meanwhile, so the sum exceeds a plain launch.
  [[nodiscard]] std::vector<double> time_kernels(Stream stream = nullptr, int runs = 10) const;

 private:
  friend struct detail::ExecutionState;
  Execution() = default;
  std::shared_ptr<detail::ExecutionState> state_;
};

/// A descriptor that knows its tensor's name.
struct NamedDesc : TensorDesc {
  std::string name;
};

/// A slot of the workspace, live from kernel node `lower` until just before `upper`.
struct BufferInfo {
  std::string name;
  std::int64_t lower = 0;
  std::int64_t upper = 0;
  std::size_t size = 0;
  std::size_t offset = 0;
};

struct KernelNodeInfo {
  std::string path;
  std::vector<std::string> fused;  ///< The paths of all its ops, if there are several.
  Op op;
  std::string kernel;
  std::string choice;
  std::size_t scratch_bytes = 0;
  /// Those that were given. A view has its own descriptor and the name of the tensor under it.
  std::vector<NamedDesc> inputs;
  std::vector<NamedDesc> outputs;
  /// The least that it must move through memory, and its arithmetic, with any lengths at full.
  std::size_t bytes = 0;
  std::size_t operations = 0;
  /// If the kernel is a slow fallback, why each of the op's other kernels does not run instead.
  std::vector<std::string> fallback_reasons{};
};

/// Kernels, offsets and a workspace size for one set of input descriptors. Immutable, and usable
/// from any thread. Keep it alive while its work, or a capture of it, may still run.
class RUNNER_API Plan {
 public:
  [[nodiscard]] const std::vector<NamedDesc>& inputs() const;
  [[nodiscard]] const std::vector<NamedDesc>& states() const;
  [[nodiscard]] const std::vector<NamedDesc>& outputs() const;
  /// The value of each dynamic dimension.
  [[nodiscard]] const DimValues& dims() const;

  [[nodiscard]] std::size_t workspace_bytes() const;
  /// The most bytes live at once, which no placement can beat.
  [[nodiscard]] std::size_t lower_bound_bytes() const;
  [[nodiscard]] std::vector<KernelNodeInfo> kernels() const;
  [[nodiscard]] std::vector<BufferInfo> buffers() const;
  /// Whether a kernel of it describes faults, such as an index out of range, for `check` to throw.
  [[nodiscard]] bool may_fault() const;

  /// New tensors for `outputs()`.
  [[nodiscard]] TensorList allocate_outputs() const;
  /// Checks the tensors, keeps them alive, and captures the CUDA graph. Nothing runs yet.
  [[nodiscard]] Execution bind(const Bindings& bindings) const;

 private:
  friend struct detail::PlanState;
  Plan() = default;
  std::shared_ptr<detail::PlanState> state_;
};

}  // namespace runner
