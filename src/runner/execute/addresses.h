#pragma once

#include <cstdint>
#include <vector>

#include "src/runner/plan/plan_data.h"

// From a caller's bindings to addresses: one for each port, and then the workspace's.
namespace runner {

using Addresses = std::vector<void*>;

/// Checks the bindings against the plan, and hashes their addresses. It does not allocate.
std::uint64_t check_and_hash(const PlanData& plan, const Bindings& bindings);

/// For checked bindings. It does not allocate.
bool has_addresses(const PlanData& plan, const Bindings& bindings, const Addresses& addresses);

/// For checked bindings. Throws if a tensor is given twice, or overlaps one that is written.
Addresses addresses_of(const PlanData& plan, const Bindings& bindings);

}  // namespace runner
