#pragma once

#include "runner/plan/plan_data.h"
#include "runner/plan/shapes.h"

namespace runner {

/// Fills a plan that has only its program and signature with kernel nodes, none with more scratch
/// than the limit. Its buffers are not placed yet. An output that has no name is filled in.
PlanData lower(PlanData plan, const Shapes& shapes, std::size_t scratch_limit);

}  // namespace runner
