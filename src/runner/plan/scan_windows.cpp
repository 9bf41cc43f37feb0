#include "src/runner/plan/scan_windows.h"

#include <algorithm>

namespace runner {

PlanData find_scan_windows(PlanData plan) {
  constexpr std::size_t most_window_bytes = 128 << 20;
  if (plan.context().gpu == nullptr || plan.context().options.overflow == Overflow::off)
    return plan;
  plan.scanned_after.resize(plan.nodes.size());
  std::size_t first = 0;
  std::size_t bytes = 0;
  const auto close_before = [&](std::size_t end) {
    for (; first < end; ++first) plan.scanned_after[first] = end - 1;
    bytes = 0;
  };
  // For each buffer, one more than the last node that used it.
  std::vector<std::size_t> used_before(plan.buffers.size());
  for (std::size_t i = 0; i < plan.nodes.size(); ++i) {
    const KernelNode& node = plan.nodes[i];
    std::size_t own_bytes = 0;
    bool overwrites = false;
    for (std::size_t ref = node.first_output(); ref < node.scratch_ref(); ++ref) {
      const BufferId id = plan.refs[ref].buffer;
      if (id == no_buffer) continue;
      overwrites = overwrites || used_before[id] > first;
      if (plan.buffers[id].space == PlanBuffer::Space::workspace)
        own_bytes += plan.buffers[id].bytes;
    }
    if (overwrites || bytes + own_bytes > most_window_bytes) close_before(i);
    bytes += own_bytes;
    for (std::size_t ref = node.first_ref; ref < node.scratch_ref(); ++ref) {
      if (plan.refs[ref].buffer != no_buffer) used_before[plan.refs[ref].buffer] = i + 1;
    }
  }
  close_before(plan.nodes.size());
  return plan;
}

}  // namespace runner
