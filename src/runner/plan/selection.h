#pragma once

#include <memory>
#include <string>

#include "runner/plan/candidates.h"

namespace runner {

/// The kernel for a case: from the thread's, the process's or the disk's cache, or else by
/// heuristic or measurement. `forced` is a Force's choice, or empty. If no kernel takes the case
/// it throws, except for a fused op, where it returns null.
std::shared_ptr<const ReadyKernel> select_kernel(const Context& context, const OpEntry& entry,
                                                 const Case& problem, const std::string& forced,
                                                 bool fused);

}  // namespace runner
