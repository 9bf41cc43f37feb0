#pragma once

#include <cstdint>
#include <optional>

namespace runner {

namespace detail {
struct Region;
}

/// A function of one value as a short program, which a GEMM or a convolution interprets on its
/// results. So an activation that has no op of its own needs neither a kernel nor any compiling.
/// Each step replaces the value `v`, which starts as the input `x`.
struct ActivationSteps {
  static constexpr int most = 8;

  enum class Kind : std::uint8_t {
    affine,       ///< a * v + b
    clamp,        ///< To [a, b]. NaN stays NaN.
    square,       ///< v * v
    times_input,  ///< v * x
    plus_input,   ///< v + x
    input_above,  ///< x > a ? x : v
    sigmoid,
    tanh,
    exp,
    expm1,
    log1p,
  };

  struct Step {
    Kind kind;
    float a;
    float b;
  };

  int count = 0;
  Step steps[most]{};

  /// The program for a region with one load, whose numbers are `full` steps. There is none if the
  /// region has another op, or keeps more than `v` and `x` alive.
  static std::optional<ActivationSteps> of(const detail::Region& region);
};

}  // namespace runner
