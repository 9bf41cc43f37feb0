#include "src/runner/plan/placement.h"

#include <algorithm>

#include "src/base/arithmetic.h"
#include "src/core/layout.h"
#include "src/runner/probes/phase_timer.h"

namespace runner {
namespace {

constexpr std::size_t no_slot = SIZE_MAX;

class Liveness {
 public:
  explicit Liveness(PlanData& plan)
      : plan_(plan), last_use_(plan.buffers.size()), slot_of_(plan.buffers.size(), no_slot) {
    for (std::size_t step = 0; step < plan.nodes.size(); ++step) {
      for (std::size_t r = plan.nodes[step].first_ref; r <= plan.nodes[step].scratch_ref(); ++r) {
        const BufferId id = plan.refs[r].buffer;
        if (id == no_buffer) continue;
        const bool is_scanned = !plan.scanned_after.empty() && r < plan.nodes[step].scratch_ref();
        last_use_[id] =
            std::max({last_use_[id], plan.lanes.empty() ? step : plan.lanes[step].latest,
                      is_scanned ? plan.scanned_after[step] : step});
      }
    }
  }

  /// Fills in the plan's slots, and returns each buffer's.
  std::vector<std::size_t> assign_slots(bool in_place) && {
    for (std::size_t step = 0; step < plan_.nodes.size(); ++step) {
      const KernelNode& node = plan_.nodes[step];
      // Such a node may run at any time between the main nodes that it is ordered with.
      const bool is_aside = !plan_.lanes.empty() && plan_.lanes[step].lane != 0;
      const std::size_t earliest = is_aside ? plan_.lanes[step].earliest : step;
      for (std::size_t r = node.first_output(); r <= node.scratch_ref(); ++r) {
        const BufferId id = plan_.refs[r].buffer;
        if (!in_workspace(id) || slot_of_[id] != no_slot) continue;
        if (in_place && !is_aside && r < node.scratch_ref())
          slot_of_[id] = slot_to_overwrite(step, r);
        if (slot_of_[id] == no_slot) {
          slot_of_[id] = plan_.slots.size();
          plan_.slots.push_back({id,
                                 step,
                                 {static_cast<mem::Time>(earliest), 0,
                                  static_cast<mem::Bytes>(plan_.buffers[id].bytes)}});
        }
        plan_.slots[slot_of_[id]].span.upper = static_cast<mem::Time>(last_use_[id]) + 1;
      }
    }
    return std::move(slot_of_);
  }

 private:
  [[nodiscard]] bool in_workspace(BufferId id) const {
    return id != no_buffer && plan_.buffers[id].space == PlanBuffer::Space::workspace &&
           plan_.buffers[id].bytes > 0;
  }

  /// The slot of an input that dies here, and that the node reads only as it writes the output.
  [[nodiscard]] std::size_t slot_to_overwrite(std::size_t step, std::size_t output_ref) const {
    const KernelNode& node = plan_.nodes[step];
    const Case& problem = node.kernel->problem;
    if (!node.kernel->def->in_place || problem.outputs.size() != 1) return no_slot;
    const TensorDesc& output = problem.outputs[0];
    const std::span<const BufferRef> inputs(&plan_.refs[node.first_ref], problem.inputs.size());
    for (const BufferRef& candidate : inputs) {
      const BufferId id = candidate.buffer;
      bool safe = in_workspace(id) && last_use_[id] == step &&
                  plan_.buffers[id].bytes == plan_.buffers[plan_.refs[output_ref].buffer].bytes;
      for (std::size_t i = 0; safe && i < inputs.size(); ++i) {
        safe = inputs[i].buffer != id ||
               (inputs[i].offset == 0 && same_layout(problem.inputs[i], output) &&
                size_of(problem.inputs[i].dtype) == size_of(output.dtype));
      }
      if (safe) return slot_of_[id];
    }
    return no_slot;
  }

  PlanData& plan_;
  std::vector<std::size_t> last_use_;
  std::vector<std::size_t> slot_of_;
};

}  // namespace

PlanData place(PlanData plan, std::optional<std::size_t> capacity) {
  const PhaseTimer timer(plan.context(), Phase::solver, plan.program->name);
  const Options& settings = plan.context().options;
  const mem::Strategy strategy = settings.mem_solver;
  // These two probes look at a kernel's inputs after it has run.
  const bool in_place =
      strategy != mem::Strategy::none && !settings.guard && settings.overflow == Overflow::off;
  const std::vector<std::size_t> slot_of = Liveness(plan).assign_slots(in_place);
  const std::size_t margin = settings.guard ? guard_bytes : 0;
  std::vector<mem::Buffer> spans;
  spans.reserve(plan.slots.size());
  for (Slot& slot : plan.slots) {
    slot.span.size = static_cast<mem::Bytes>(
        round_up<std::size_t>(slot.span.size, Workspace::alignment) + 2 * margin);
    spans.push_back(slot.span);
  }

  mem::Options options{.strategy = strategy, .time_limit = std::chrono::seconds(2)};
  mem::Solution solution = mem::solve(spans, options);
  if (capacity && static_cast<std::size_t>(solution.height) > *capacity) {
    options.capacity = static_cast<mem::Bytes>(*capacity);
    if (strategy != mem::Strategy::none) options.strategy = mem::Strategy::automatic;
    if (solution.lower_bound <= options.capacity) solution = mem::solve(spans, options);
  }
  if (const auto problem = mem::validate(spans, solution)) {
    fail(Code::internal, "the memory solver's placement is wrong: {}", *problem);
  }
  for (std::size_t id = 0; id < plan.buffers.size(); ++id) {
    if (slot_of[id] != no_slot) plan.buffers[id].offset = solution.offsets[slot_of[id]] + margin;
  }
  plan.workspace_bytes = solution.height;
  plan.lower_bound_bytes = solution.lower_bound;
  return plan;
}

}  // namespace runner
