#pragma once

#include <optional>

#include "src/runner/plan/plan_data.h"

namespace runner {

struct Budget {
  std::optional<std::size_t> workspace;
  bool may_measure = true;  ///< If not, only choices that are already measured are used.
};

/// Lowers and places. Under a limit on the workspace, it gives up hungry choices until the plan
/// fits, and throws if it never does.
std::shared_ptr<const PlanData> make_plan(const std::shared_ptr<const Program>& program,
                                          const Signature& signature, const Budget& budget);

}  // namespace runner
