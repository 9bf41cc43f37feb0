#pragma once

#include <cmath>
#include <cstdint>

#include "runner/kernel.h"

// The arithmetic of quantisation, for both backends. It is all in f32, with exact division, so that
// they give the same values.
namespace runner::quant {

/// The sizes in a case of quantize or dequantize.
struct Groups {
  /// `unquantised` is the input of quantize, or the output of dequantize.
  Groups(const TensorDesc& unquantised, const TensorDesc& scales)
      : count(scales.numel()), size(count == 0 ? 0 : unquantised.numel() / count) {}
  std::int64_t count;
  std::int64_t size;
};

/// A maximum that propagates NaN, so that a NaN reaches the scale.
struct Larger {
  RUNNER_HOST_DEVICE float operator()(float a, float b) const {
    return std::isnan(a) || a > b ? a : b;
  }
};

/// A group's scale, before it is rounded to the scales' type. `above` and `below` are how far the
/// group reaches on either side of 0.
RUNNER_HOST_DEVICE inline float scale_for(DType values, float above, float below) {
  if (values == DType::u8) return (above + below) / 15;
  return Larger{}(above, below) / (values == DType::i8 ? 127.F : 448.F);
}

RUNNER_HOST_DEVICE inline float ratio(float value, float scale) {
  return scale > 0 && std::isfinite(scale) ? value / scale : 0;
}

RUNNER_HOST_DEVICE inline int to_int8(float value, float scale) {
  return static_cast<int>(fminf(fmaxf(rintf(ratio(value, scale)), -127), 127));
}

RUNNER_HOST_DEVICE inline int to_int4(float value, float scale, int zero_point) {
  const float steps = rintf(ratio(value, scale)) + static_cast<float>(zero_point);
  return static_cast<int>(fminf(fmaxf(steps, 0), 15));
}

/// The e2m1 float in these four bits: 0, 0.5, 1, 1.5, 2, 3, 4 or 6, with a sign.
RUNNER_HOST_DEVICE inline float from_fp4(int code) {
  const int exponent = code >> 1 & 3;
  const int halves = exponent == 0 ? code & 1 : (2 + (code & 1)) << (exponent - 1);
  return static_cast<float>(code < 8 ? halves : -halves) / 2;
}

inline constexpr int default_zero_point = 8;

}  // namespace runner::quant
