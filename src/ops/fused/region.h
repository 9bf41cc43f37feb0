#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "runner/op.h"

namespace runner {

/// What a generated kernel computes: an expression graph of elementwise steps. Its values are
/// numbered through, first the loads and then each step's result, and the last step is stored. Each
/// result is rounded to its own type, so the bits are those of the ops' own kernels.
///
/// A region of rows may also have steps that work along the last axis, such as norms, and moves
/// (see row_moves.h), and may store further values.
struct detail::Region {
  static constexpr std::size_t most_steps = 32;
  static constexpr std::size_t most_loads = 16;
  static constexpr std::size_t most_moves = 6;
  static constexpr std::size_t most_stores = 3;
  static constexpr std::int64_t left_out = -1;

  struct Step {
    Op op;
    std::vector<std::int64_t> operands{};
    DType dtype{};

    friend bool operator==(const Step&, const Step&) = default;
  };

  std::size_t loads = 0;
  std::vector<Step> steps{};
  /// The values of the outputs after the first.
  std::vector<std::int64_t> stores{};
  /// The length of the rows, or 0 for a chain of elementwise steps.
  std::int64_t width = 0;
  /// Whether a thread holds the same columns of both halves of a row, as a rotary embedding may
  /// need. That decides the order of a row's sums.
  bool pairs_halves = false;

  /// Such as "v2: f16 = mul(v0, v1); v3: f16 = gelu(approximate=tanh)(v2)". Different regions give
  /// different texts, so it serves as a key.
  [[nodiscard]] std::string text() const;

  friend bool operator==(const Region&, const Region&) = default;
};

using detail::Region;

}  // namespace runner
