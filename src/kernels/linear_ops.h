#pragma once

#include <string>
#include <string_view>

#include "runner/op.h"

namespace runner::ops {

/// (input, weight, bias?, residual?): activation(linear(input, weight, bias)) + residual.
struct FusedLinear {
  static constexpr std::string_view name = "fused_linear";
  std::string activation = "none";  ///< "none", "relu", "silu", "gelu" or "gelu_tanh".
  void fields(auto&& field) { field("activation", activation); }
};

}  // namespace runner::ops
