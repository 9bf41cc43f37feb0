#pragma once

#include <string>
#include <string_view>

// Ops that only the runner makes. Graphs cannot name them, and they may change freely.
namespace runner::ops {

/// (input): the same values under the output's strides.
struct Relayout {
  static constexpr std::string_view name = "relayout";
};

/// (input, weight, bias?, residual?): activation(linear(input, weight, bias)) + residual.
struct FusedLinear {
  static constexpr std::string_view name = "fused_linear";
  std::string activation = "none";  ///< "none", "relu", "silu", "gelu" or "gelu_tanh".
  void fields(auto&& field) { field("activation", activation); }
};

/// (gate, value): activation(gate) * value.
struct Gated {
  static constexpr std::string_view name = "gated";
  std::string activation = "silu";
  void fields(auto&& field) { field("activation", activation); }
};

}  // namespace runner::ops
