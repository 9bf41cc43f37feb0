#pragma once

#include <string>
#include <string_view>

#include "runner/plan.h"

namespace runner::tools {

/// The workspace, with kernels from left to right and offsets from the bottom up.
std::string arena_svg(const Plan& plan, std::string_view title);

/// The kernel nodes and the tensors between them, for Graphviz. Constants are left out.
std::string kernels_dot(const Plan& plan, std::string_view title);

}  // namespace runner::tools
