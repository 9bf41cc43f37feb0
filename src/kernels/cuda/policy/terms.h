#pragma once

#include <cmath>
#include <cstdint>

#include "src/base/arithmetic.h"

// The terms from which the cost models are built.
namespace runner::cuda::policy {

/// Turns nanoseconds into the models' microseconds.
inline constexpr double nano = 1e-3;

inline double ratio(std::int64_t a, std::int64_t b) {
  return static_cast<double>(a) / static_cast<double>(b);
}

/// How many parts of this size cover the whole.
inline double parts(std::int64_t whole, std::int64_t part) {
  return static_cast<double>(divide_up(whole, part));
}

/// The time for two things that overlap, though not perfectly if they take about as long.
inline double soft_max(double a, double b) {
  return std::sqrt(std::sqrt(a * a * a * a + b * b * b * b));
}

}  // namespace runner::cuda::policy
