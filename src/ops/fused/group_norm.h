#pragma once

#include <string_view>

#include "src/ops/fused/activation.h"

namespace runner::ops {

/// (input, weight?, bias?): activation(group_norm(input)). It has GroupNorm's parameters too.
struct FusedGroupNorm {
  static constexpr std::string_view name = "fused_group_norm";
  Activation activation = Activation::none;
  void fields(auto&& field) { activation_field(field, activation); }
};

}  // namespace runner::ops
