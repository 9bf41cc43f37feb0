#include "tools/report.h"

#include <algorithm>

namespace runner::tools {

std::string fallback_notes(const std::vector<KernelNodeInfo>& nodes) {
  struct Group {
    const KernelNodeInfo* first;
    int others = 0;
  };
  std::vector<Group> groups;
  for (const KernelNodeInfo& node : nodes) {
    if (node.fallback_reasons.empty()) continue;
    const auto group = std::ranges::find_if(groups, [&](const Group& own) {
      return own.first->kernel == node.kernel &&
             own.first->fallback_reasons == node.fallback_reasons;
    });
    if (group == groups.end()) {
      groups.push_back({&node});
    } else {
      ++group->others;
    }
  }
  std::string notes;
  for (const auto& [first, others] : groups) {
    notes += text("\n{} {} on {}, a slow fallback:\n", escape_controls(first->path),
                  others == 0 ? "runs" : text("and {} more run", others),
                  escape_controls(first->kernel));
    for (const std::string& reason : first->fallback_reasons)
      notes += text("  {}\n", escape_controls(reason));
  }
  return notes;
}

}  // namespace runner::tools
