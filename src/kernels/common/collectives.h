#pragma once

#include <cstdint>
#include <string>

#include "runner/kernel.h"
#include "runner/ops/collectives.h"
#include "src/ops/fused/ranks_agree.h"

// What the collectives' kernels share.
namespace runner {

/// A KernelDef::supports that requires a communicator which fits the op, and a contiguous input.
Support supports_collective(const Case& problem);

/// A KernelDef::prepare for RanksAgree. Its data is the std::int64_t that the ranks compare.
Prepared prepare_agreement(const Case& problem, const Choice& choice);
/// A KernelDef::describe_fault for RanksAgree, where `other` is a rank that differs.
std::string describe_disagreement(const Case& problem, std::int64_t other, std::uint8_t code = 0);

}  // namespace runner
