#pragma once

#include <memory>

#include "src/runner/execute/execution_cache.h"
#include "src/runner/plan/plan_data.h"

namespace runner::detail {

/// Executions hold `data` alone, so the cache makes no cycle.
struct PlanState {
  static PlanState& of(const Plan& plan) { return *plan.state_; }
  static Plan wrap(std::shared_ptr<const PlanData> data) {
    Plan plan;
    plan.state_ = std::make_shared<PlanState>();
    plan.state_->data = std::move(data);
    return plan;
  }

  std::shared_ptr<const PlanData> data;
  ExecutionCache executions;
};

}  // namespace runner::detail
