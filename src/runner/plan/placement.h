#pragma once

#include <optional>

#include "src/runner/plan/plan_data.h"

namespace runner {

/// Under GUARD, each slot starts with this many bytes, and ends with at least as many, that belong
/// to no buffer.
inline constexpr std::size_t guard_bytes = Workspace::alignment;

/// Finds each buffer's life, lets kernels write in place where that is safe, and gives every
/// buffer its offset in the workspace. The solver tries harder if it must to meet `capacity`.
PlanData place(PlanData plan, std::optional<std::size_t> capacity);

}  // namespace runner
