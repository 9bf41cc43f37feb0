#pragma once

#include <string_view>

#include "src/ops/fused/activation.h"

// Ops that only the runner makes. Graphs cannot name them.
namespace runner::ops {

/// (input): the same values under the output's strides.
struct Relayout {
  static constexpr std::string_view name = "relayout";
};

/// (gate, value): activation(gate) * value.
struct Gated {
  static constexpr std::string_view name = "gated";
  Activation activation = Activation::silu;
  void fields(auto&& field) { activation_field(field, activation); }
};

/// (input, sees, values), by batch, head and token: where(sees, input, mean(values, tokens)).
struct HiddenRows {
  static constexpr std::string_view name = "hidden_rows";
};

/// (loads...): the result of the op's Region.
struct Chain {
  static constexpr std::string_view name = "elementwise_chain";
};

/// (loads...): the results of the op's Region of rows, all row-major. Its parameters are the sizes
/// that row_moves.h describes.
struct RowRegion {
  static constexpr std::string_view name = "row_region";
};

}  // namespace runner::ops
