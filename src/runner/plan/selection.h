#pragma once

#include <memory>
#include <string>

#include "src/runner/plan/candidates.h"

namespace runner {

struct KernelRequest {
  std::string forced;  ///< A Force's choice, or empty.
  bool fused = false;  ///< If no kernel takes the case, that is then no error.
  bool may_measure = true;
};

/// The kernel for a case: from the thread's, the process's or the disk's cache, or else by
/// heuristic or measurement. Null if none takes a fused op.
std::shared_ptr<const ReadyKernel> select_kernel(const Context& context, const OpEntry& entry,
                                                 const Case& problem, const KernelRequest& request);

}  // namespace runner
