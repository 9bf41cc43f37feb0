#pragma once

#include <algorithm>
#include <cmath>
#include <span>

#include "src/base/finite_range.h"
#include "src/passes/matcher/editor.h"

// A scale or a shift after a convolution may move into its weight and bias only if those can hold
// it.
namespace runner::rewrite {

/// Infinite if one of the numbers is not finite.
inline double largest_of(std::span<const float> numbers) {
  double largest = 0;
  for (const float number : numbers) {
    largest = std::max(largest, std::isfinite(number) ? std::abs(double{number}) : HUGE_VAL);
  }
  return largest;
}

/// Whether the constant neither overflows nor underflows as a whole under a factor of this
/// magnitude. Only f16 has so short a range that its elements are worth reading.
inline bool may_scale(Editor& graph, ValueId constant, double factor) {
  if (!std::isfinite(factor) || graph.dtype(constant) != DType::f16) return std::isfinite(factor);
  const double largest = graph.largest(constant) * factor;
  return largest <= greatest_finite(DType::f16) && (factor >= 1 || largest >= 0x1p-12);
}

}  // namespace runner::rewrite
