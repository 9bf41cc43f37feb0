#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "runner/bindings.h"
#include "runner/context.h"
#include "runner/export.h"
#include "runner/graph.h"
#include "runner/plan.h"

namespace runner {

namespace detail {
struct RunnerState;
}

/// Both ends are included.
struct DimRange {
  std::int64_t least = 0;
  std::int64_t greatest = 0;
};
using DimRanges = std::map<std::string, DimRange, std::less<>>;

/// Told before each step of slow work, and once more with `done == total`.
using Progress = std::function<void(std::size_t done, std::size_t total, std::string_view what)>;

/// Runs a graph. Copies refer to the same runner. Any number of threads may use it at once, each
/// with its own stream, workspace and states.
class RUNNER_API OpsRunner {
 public:
  /// Checks the graph, flattens its calls and fuses its ops.
  OpsRunner(const Context& context, const Graph& graph);

  /// Whether a size, a branch or a loop depends on a tensor's contents. There is then no single
  /// plan, so `setup` and `prepare` throw, and `run` plans and runs one stage after the other.
  [[nodiscard]] bool depends_on_data() const;

  /// The plan for these descriptors or tensors, from the cache if it is there. States may be left
  /// out if the inputs fix their shapes. Outputs are contiguous and aligned unless given here.
  [[nodiscard]] Plan setup(const TensorList& inputs, const TensorList& states = {},
                           const TensorList& outputs = {}) const;
  /// The plan for contiguous, aligned tensors at these dimensions.
  [[nodiscard]] Plan setup_for(const DimValues& dims) const;

  /// Builds whatever is slow for every shape in these ranges, one for each dynamic dimension.
  /// Returns a workspace size that every later plan in them fits, given contiguous, aligned
  /// tensors. Under Tune::measure it measures some of the shapes, and later setups in these
  /// ranges measure no more.
  std::size_t prepare(const DimRanges& ranges, const Progress& progress = {}) const;

  /// Enqueues the plan on `stream`. With a plan and addresses that have recurred, it neither
  /// allocates nor waits. Call `check()` on the result to learn of faults.
  Enqueued execute(const Plan& plan, const Bindings& bindings, Stream stream = nullptr) const;

  /// Sets up, allocates, executes, waits and checks. Inputs on another device are copied over.
  [[nodiscard]] TensorList run(const TensorList& inputs, const TensorList& states = {},
                               Stream stream = nullptr) const;

  /// Runs once on the default stream, and returns the plans that ran, each once and in order.
  [[nodiscard]] std::vector<Plan> plans_of_run(const TensorList& inputs,
                                               const TensorList& states = {}) const;

  /// A seeded random tensor for each input and state of the plan, by name. Those that the graph
  /// uses as indices, positions, lengths or masks get valid values.
  [[nodiscard]] TensorMap random_tensors(const Plan& plan, std::uint64_t seed) const;
  /// The same for contiguous tensors at these dimensions, which needs no plan.
  [[nodiscard]] TensorMap random_tensors_for(const DimValues& dims, std::uint64_t seed) const;

  /// Every "kernel:choice" that can run this entry of `plan.kernels()`, for `Force::choice`.
  [[nodiscard]] std::vector<std::string> candidates(const Plan& plan,
                                                    std::size_t kernel_node) const;

  [[nodiscard]] const Context& context() const;

 private:
  std::shared_ptr<detail::RunnerState> state_;
};

}  // namespace runner
