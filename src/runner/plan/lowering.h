#pragma once

#include "runner/plan/plan_data.h"

namespace runner {

/// Infers the shapes and turns each op into kernel nodes, none with more scratch than the limit.
/// The plan's buffers are not placed yet. An output without a name in `signature` is filled in.
PlanData lower(std::shared_ptr<const Program> program, Signature signature,
               std::size_t scratch_limit);

}  // namespace runner
