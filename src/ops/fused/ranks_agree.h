#pragma once

#include <cstdint>
#include <string_view>

#include "runner/dim.h"

namespace runner::ops {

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

}  // namespace runner::ops
