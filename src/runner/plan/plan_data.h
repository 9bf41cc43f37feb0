#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <set>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "runner/context.h"
#include "runner/plan.h"
#include "src/base/fork.h"
#include "src/base/json.h"
#include "src/graph/flat_graph.h"
#include "src/runner/plan/candidates.h"
#include "src/runner/plan/schedule.h"

namespace runner {

/// Each name's place among a graph's inputs, its states or its outputs.
using PortPlaces = std::unordered_map<std::string, std::size_t>;

/// What a runner and all its plans share.
struct Program {
  Program(Context owner, FlatGraph flat, std::optional<std::uint64_t> first = {});

  Context context;
  FlatGraph graph;           ///< Ordered, with its constants on the context's device.
  std::string name;          ///< The graph's, made unique in the process.
  std::uint64_t number = 0;  ///< Unique in the process.
  std::uint64_t runner = 0;  ///< The number of its runner's first program.
  PortPlaces input_places;
  PortPlaces state_places;
  PortPlaces output_places;

  mutable std::atomic<bool> has_compiled = false;  ///< Whether a setup has compiled its regions.

  // What the probes keep for a runner.
  struct Dumps {
    Mutex mutex;
    std::map<std::string, std::shared_ptr<const Json>> constants;
  };
  mutable Counter runs = 0;
  mutable Dumps dumps;
  /// The repacked copies of whole constants, which outlast plans. Guarded by the context's mutex.
  mutable std::set<std::shared_ptr<void>> repacked;
};

/// The caller's side of a plan.
struct Signature {
  std::vector<NamedDesc> inputs;
  std::vector<NamedDesc> states;
  std::vector<NamedDesc> outputs;
  DimValues dims;

  /// Inputs, states and outputs are numbered through, in that order.
  [[nodiscard]] std::size_t ports() const { return inputs.size() + states.size() + outputs.size(); }
};

/// One piece of memory: a tensor with all its views, or a kernel's scratch.
struct PlanBuffer {
  enum class Space : std::uint8_t { port, constant, workspace };

  Space space = Space::workspace;
  ValueId value = no_value;  ///< The value that it is named after; none for scratch.
  std::size_t bytes = 0;
  std::size_t port = 0;
  std::size_t offset = 0;  ///< In the workspace.
  bool is_copy = false;
  const Tensor* constant = nullptr;  ///< The value's tensor, or a repacked copy of it.
};

using BufferId = std::int32_t;
inline constexpr BufferId no_buffer = -1;

struct BufferRef {
  BufferId buffer = no_buffer;
  std::size_t offset = 0;  ///< In bytes.
};

struct KernelNode {
  const FlatNode* source = nullptr;
  /// Set if it only copies that input of its source, for the sake of strides or alignment.
  std::optional<std::size_t> copied_input;
  std::shared_ptr<const ReadyKernel> kernel;
  /// Where its inputs, its outputs and then its scratch start in `PlanData::refs`.
  std::size_t first_ref = 0;

  [[nodiscard]] std::size_t first_output() const {
    return first_ref + kernel->problem.inputs.size();
  }
  [[nodiscard]] std::size_t scratch_ref() const {
    return first_output() + kernel->problem.outputs.size();
  }
  [[nodiscard]] std::string path() const {
    return copied_input ? source->path + ":copy" + std::to_string(*copied_input) : source->path;
  }
};

/// A stretch of the workspace, which buffers that are updated in place share.
struct Slot {
  BufferId first = no_buffer;
  std::size_t writer = 0;  ///< The kernel node that writes that buffer.
  mem::Buffer span;
};

/// A plan's immutable part.
struct PlanData {
  std::shared_ptr<const Program> program;
  Signature signature;
  std::vector<KernelNode> nodes{};
  /// For each node, or empty if they all run one after the other. That order is always valid too.
  std::vector<ScheduledTask> lanes{};
  /// Under OVERFLOW, for each node, the node after which its results are scanned. If this is empty,
  /// that is the node itself.
  std::vector<std::size_t> scanned_after{};
  std::vector<BufferRef> refs{};
  std::vector<PlanBuffer> buffers{};
  std::vector<Slot> slots{};
  std::vector<std::shared_ptr<const Tensor>> repacked{};
  std::size_t workspace_bytes = 0;
  std::size_t lower_bound_bytes = 0;
  /// By port: whether a kernel writes it.
  std::vector<bool> written{};
  /// How often one launch runs each kernel.
  std::vector<std::pair<Counter*, std::uint64_t>> launches{};
  bool capturable = true;
  /// The memory of probes that a caller has captured. Guarded by the context's mutex.
  mutable std::vector<Tensor> captured_memory{};

  void keep(const std::vector<Tensor>& memory) const {
    const std::scoped_lock lock(context().mutex);
    captured_memory.insert(captured_memory.end(), memory.begin(), memory.end());
  }
  [[nodiscard]] detail::ContextState& context() const {
    return detail::ContextState::of(program->context);
  }
};

}  // namespace runner
