#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "runner/op.h"

// The fused ops of a mixture of experts. Graphs cannot name them.
namespace runner::ops {

/// The operands of ExpertLinear, and those that FusedExperts has as well.
struct ExpertsAt {
  enum : std::uint8_t {
    input,
    weight,
    ids,
    bias,
    scales,
    zero_points,
    permutation,
    shares,
    residual
  };
};

/// An ExpertLinear with the `activation` and the `gate` of a FusedLinear. Or, with `shares`
/// [tokens, k, 1], the sum of each token's k results times those, plus any residual.
struct FusedExperts {
  static constexpr std::string_view name = "fused_experts";
};

/// (scores): the k largest along the last axis, and their indices. It has Topk's parameters too.
struct Routing {
  static constexpr std::string_view name = "routing";
  bool softmax_before = false;
  bool softmax_after = false;
  bool normalises = false;  ///< Whether the k values are divided by their sum.
  void fields(auto&& field) {
    field("softmax_before", softmax_before);
    field("softmax_after", softmax_after);
    field("normalises", normalises);
  }
};

/// A FusedLinear, with at most a bias and a norm, and the Routing of its result. It has the
/// parameters of both, and gives the normalised input last if other nodes read that.
struct Router {
  static constexpr std::string_view name = "router";
};

}  // namespace runner::ops
