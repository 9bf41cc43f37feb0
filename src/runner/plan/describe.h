#pragma once

#include <string>

#include "src/runner/plan/plan_data.h"

// A plan's parts as users see them.
namespace runner {

KernelNodeInfo describe(const PlanData& plan, const KernelNode& node);

/// Unless the op knows better: each tensor moves once, and each result takes one operation.
Work work_of(const KernelNode& node);

std::string name_of(const PlanData& plan, const Slot& slot);

/// Its path and kernel, and the paths of all its ops if it is fused: how messages name a node.
std::string blame(const KernelNode& node);

}  // namespace runner
