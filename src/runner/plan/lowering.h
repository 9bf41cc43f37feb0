#pragma once

#include "src/runner/plan/plan_data.h"
#include "src/runner/plan/shapes.h"

namespace runner {

struct SearchLimits {
  /// A node that cannot keep to it gets its least hungry choice.
  std::size_t scratch_bytes = SIZE_MAX;
  bool may_measure = true;
};

/// Fills a plan that has only its program and signature with kernel nodes. Its buffers are not
/// placed yet. An output that has no name is filled in.
PlanData lower(PlanData plan, const Shapes& shapes, const SearchLimits& limits);

}  // namespace runner
