#pragma once

#include "src/runner/plan/plan_data.h"

namespace runner {

/// Fills in the plan's `lanes`, if its CUDA graph would gain from them.
PlanData find_branches(PlanData plan);

}  // namespace runner
