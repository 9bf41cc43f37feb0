#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "runner/dim.h"
#include "runner/kernel.h"
#include "runner/ops/collectives.h"

// What the collectives' kernels share.
namespace runner {

namespace ops {

/// The private op that opens a plan with collectives: the ranks compare what they are about to do.
/// Its result means nothing.
struct RanksAgree {
  static constexpr std::string_view name = "ranks_agree";
  std::int64_t digest = 0;  ///< Of the collectives' ops and types.
  Dims shapes{};            ///< For each of their inputs, its rank and then its sizes.
  void fields(auto&& field) {
    field("digest", digest);
    field("shapes", shapes);
  }
};

}  // namespace ops

/// A KernelDef::supports that wants a communicator which fits the op, and a contiguous input.
Support supports_collective(const Case& problem);

/// A KernelDef::prepare for RanksAgree. Its data is the std::int64_t that the ranks compare.
Prepared prepare_agreement(const Case& problem, const Choice& choice);
/// A KernelDef::describe_fault for RanksAgree, where `other` is a rank that differs.
std::string describe_disagreement(const Case& problem, std::int64_t other, std::uint8_t code = 0);

}  // namespace runner
