#pragma once

#include "src/runner/plan/candidates.h"

namespace runner {

/// Times candidates for one case on synthetic data, and returns the fastest whose result is right.
/// They come in order of priority. `untuned` is the kernel that its policy has picked.
std::shared_ptr<const ReadyKernel> fastest(const Context& context, const OpEntry& entry,
                                           const Case& problem, const ReadyKernels& candidates,
                                           const KernelDef& untuned);

}  // namespace runner
