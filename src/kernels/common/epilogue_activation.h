#pragma once

#include <cmath>
#include <cstdint>

#include "runner/op.h"
#include "src/ops/fused/activation_steps.h"

namespace runner {

/// The activation of a fused convolution or GEMM, and the steps that follow it.
struct EpilogueActivation {
  /// A ReLU is a clamp.
  enum class Kind : std::uint8_t { none, clamp, hardswish, silu, gelu, gelu_tanh };
  Kind kind = Kind::none;
  float low = -HUGE_VALF;
  float high = HUGE_VALF;
  ActivationSteps then{};

  static EpilogueActivation of(const Op& op);

  [[nodiscard]] RUNNER_HOST_DEVICE bool is_smooth() const { return kind > Kind::clamp; }

  /// Whether clamping the rounded results to [low, high] is all that there is to do.
  [[nodiscard]] RUNNER_HOST_DEVICE bool only_clamps() const {
    return !is_smooth() && then.count == 0;
  }
};

}  // namespace runner
