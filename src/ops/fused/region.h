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
struct detail::Region {
  static constexpr std::size_t most_steps = 32;
  static constexpr std::size_t most_loads = 16;
  static constexpr std::int64_t left_out = -1;

  struct Step {
    Op op;
    std::vector<std::int64_t> operands{};
    DType dtype{};

    friend bool operator==(const Step&, const Step&) = default;
  };

  std::size_t loads = 0;
  std::vector<Step> steps{};

  /// Such as "v2: f16 = mul(v0, v1); v3: f16 = gelu(approximate=tanh)(v2)". Different regions give
  /// different texts, so it serves as a key.
  [[nodiscard]] std::string text() const;

  friend bool operator==(const Region&, const Region&) = default;
};

using detail::Region;

}  // namespace runner
