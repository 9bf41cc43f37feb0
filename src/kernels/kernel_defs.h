#pragma once

#include <vector>

#include "runner/kernel.h"

// Apart from builtin.h, so that a new entry there does not compile every kernel again.
namespace runner {

using KernelDefs = std::vector<KernelDef>;

}  // namespace runner
