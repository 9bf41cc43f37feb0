#include "src/runner/plan/branches.h"

#include <unordered_map>

#include "src/runner/plan/describe.h"
#include "src/runner/probes/probes.h"

namespace runner {
namespace {

/// A rough time for a recent GPU: a launch, and the roofline.
double microseconds_of(const KernelNode& node) {
  const Work work = work_of(node);
  return 2 + std::max(static_cast<double>(work.bytes) / 3e6,
                      static_cast<double>(work.operations) / 400e6);
}

std::vector<Task> tasks_of(const PlanData& plan) {
  // For each buffer: the last node that wrote it, and then those that have read it since.
  std::vector<std::optional<std::size_t>> writers(plan.buffers.size());
  std::vector<std::vector<std::size_t>> readers(plan.buffers.size());
  std::unordered_map<const ReadyKernel*, double> times;
  std::vector<Task> tasks(plan.nodes.size());
  for (std::size_t i = 0; i < tasks.size(); ++i) {
    const KernelNode& node = plan.nodes[i];
    Task& task = tasks[i];
    const auto [time, is_new] = times.try_emplace(node.kernel.get());
    if (is_new) time->second = microseconds_of(node);
    task.microseconds = time->second;
    // Users' kernels may count on running one after the other.
    task.may_leave = node.source->entry == nullptr || node.source->entry->is_builtin();
    for (std::size_t ref = node.first_ref; ref <= node.scratch_ref(); ++ref) {
      const BufferId id = plan.refs[ref].buffer;
      if (id == no_buffer || plan.buffers[id].space == PlanBuffer::Space::constant) continue;
      if (plan.buffers[id].space == PlanBuffer::Space::workspace)
        task.held_bytes += plan.buffers[id].bytes;
      if (writers[id].value_or(i) != i) task.needs.push_back(*writers[id]);
      if (ref < node.first_output()) {
        readers[id].push_back(i);
        continue;
      }
      std::ranges::copy_if(std::exchange(readers[id], {}), std::back_inserter(task.needs),
                           [&](std::size_t reader) { return reader != i; });
      writers[id] = i;
    }
  }
  return tasks;
}

}  // namespace

PlanData find_branches(PlanData plan) {
  const detail::ContextState& context = plan.context();
  const Options& options = context.options;
  const bool is_replayed =
      context.gpu != nullptr && options.launch != Launch::stream && plan.capturable;
  // Probes watch one kernel at a time, but for a scan that follows them all. All ranks must run
  // their collectives in one order.
  const bool scans_last =
      !plan.scanned_after.empty() && plan.scanned_after.front() == plan.scanned_after.back();
  const bool is_watched =
      Probes::wanted_beside_overflow(options) || (options.overflow != Overflow::off && !scans_last);
  if (is_replayed && !is_watched && !options.communicator) plan.lanes = schedule(tasks_of(plan));
  return plan;
}

}  // namespace runner
