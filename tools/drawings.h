#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "runner/plan.h"
#include "src/base/escape.h"

namespace runner::tools {

/// A name for a label. ASCII's control characters become blanks, and any others are spelled out.
inline std::string label_text(std::string_view name) {
  std::string blanked(name);
  std::ranges::replace_if(blanked, [](unsigned char letter) { return letter < ' '; }, ' ');
  return escape_controls(blanked);
}

/// The workspace, with kernels from left to right and offsets from the bottom up.
std::string arena_svg(const Plan& plan, std::string_view title);

/// The kernel nodes and the tensors between them, for Graphviz. Constants are left out.
std::string kernels_dot(const Plan& plan, std::string_view title);

}  // namespace runner::tools
