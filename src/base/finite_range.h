#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string_view>

#include "runner/dtype.h"

// Whether numbers and weights fit a 16-bit floating type.
namespace runner {

/// The greatest finite value of f32, f16 or bf16.
constexpr double greatest_finite(DType dtype) {
  return dtype == DType::f16 ? 65504 : dtype == DType::bf16 ? 0x1.fep127 : 0x1.fffffep127;
}

/// False for a finite number that rounds to an infinity in f32, f16 or bf16.
inline bool fits(double number, DType dtype) {
  const double halfway = dtype == DType::f16    ? 65520
                         : dtype == DType::bf16 ? 0x1.ffp127
                                                : 0x1.ffffffp127;
  return !std::isfinite(number) || std::abs(number) < halfway;
}

/// The bounds of a tensor's finite values, widened to include zero.
struct FiniteRange {
  float least = 0;
  float greatest = 0;

  [[nodiscard]] float largest() const { return std::max(-least, greatest); }
};

/// Scans `count` contiguous elements on the host.
FiniteRange finite_range(const void* data, DType dtype, std::int64_t count);

/// Throws the error for a weight whose largest magnitude does not fit `dtype`.
[[noreturn]] void refuse_weight(std::string_view name, double largest, DType dtype);

}  // namespace runner
