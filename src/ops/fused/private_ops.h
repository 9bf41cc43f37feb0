#pragma once

#include <string>
#include <string_view>

// Ops that only the runner makes. Graphs cannot name them, and they may change freely.
namespace runner::ops {

/// (input): the same values under the output's strides.
struct Relayout {
  static constexpr std::string_view name = "relayout";
};

/// (gate, value): activation(gate) * value.
struct Gated {
  static constexpr std::string_view name = "gated";
  std::string activation = "silu";
  void fields(auto&& field) { field("activation", activation); }
};

}  // namespace runner::ops
