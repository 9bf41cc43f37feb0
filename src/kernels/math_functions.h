#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <string_view>
#include <utility>

#include "runner/export.h"
#include "runner/kernel.h"
#include "runner/ops/math.h"

// Families of elementwise functions that share one kernel each, which keeps the instances few.
// See elementwise_math.h for how they are called.
namespace runner::math {

using Int = std::int64_t;

/// a * b + c, wrapping.
RUNNER_HOST_DEVICE inline Int multiply_add(Int a, Int b, Int c) {
  return static_cast<Int>(static_cast<std::uint64_t>(a) * static_cast<std::uint64_t>(b) +
                          static_cast<std::uint64_t>(c));
}

#ifdef __CUDA_ARCH__
#define RUNNER_OUT_OF_LINE __noinline__
#else
#define RUNNER_OUT_OF_LINE
#endif

/// Those that keep an integer's type.
struct Rounding {
  enum Kind : std::uint8_t { abs, sign, floor, ceil, round } kind = abs;

  static auto members() {
    return std::array{std::pair(ops::Abs::name, abs), std::pair(ops::Sign::name, sign),
                      std::pair(ops::Floor::name, floor), std::pair(ops::Ceil::name, ceil),
                      std::pair(ops::Round::name, round)};
  }
  RUNNER_HOST_DEVICE float operator()(float a, float /*b*/) const {
    if (kind == sign) return a > 0 ? 1.F : a < 0 ? -1.F : 0.F;
    return kind == abs ? fabsf(a) : kind == floor ? floorf(a) : kind == ceil ? ceilf(a) : rintf(a);
  }
  RUNNER_HOST_DEVICE Int operator()(Int a, Int /*b*/) const {
    if (kind == sign) return a > 0 ? 1 : a < 0 ? -1 : 0;
    return kind == abs && a < 0 ? multiply_add(a, -1, 0) : a;
  }
};

struct Analytic {
  enum Kind : std::uint8_t { exp, log, sqrt, rsqrt, reciprocal, sin, cos, erf } kind = exp;

  static auto members() {
    return std::array{std::pair(ops::Exp::name, exp),
                      std::pair(ops::Log::name, log),
                      std::pair(ops::Sqrt::name, sqrt),
                      std::pair(ops::Rsqrt::name, rsqrt),
                      std::pair(ops::Reciprocal::name, reciprocal),
                      std::pair(ops::Sin::name, sin),
                      std::pair(ops::Cos::name, cos),
                      std::pair(ops::Erf::name, erf)};
  }
  RUNNER_OUT_OF_LINE RUNNER_HOST_DEVICE float operator()(float a, float /*b*/) const {
    if (kind <= log) return kind == exp ? expf(a) : logf(a);
    if (kind <= reciprocal) return kind == sqrt ? sqrtf(a) : 1 / (kind == rsqrt ? sqrtf(a) : a);
    return kind == sin ? sinf(a) : kind == cos ? cosf(a) : erff(a);
  }
};

struct Power {
  RUNNER_OUT_OF_LINE RUNNER_HOST_DEVICE float operator()(float a, float b) const {
    return b == 2 ? a * a : powf(a, b);
  }
  RUNNER_HOST_DEVICE Int operator()(Int a, Int b) const {
    if (b < 0) return a != 1 && a != -1 ? 0 : b % 2 == 0 ? 1 : a;
    Int result = 1;
    for (; b > 0; b /= 2, a = multiply_add(a, a, 0))
      result = b % 2 == 1 ? multiply_add(result, a, 0) : result;
    return result;
  }
};

/// The nearest f16 or bf16; any other type leaves the value alone.
RUNNER_HOST_DEVICE inline float round_as(DType dtype, float value) {
  if ((dtype != DType::f16 && dtype != DType::bf16) || !std::isfinite(value)) return value;
  if (dtype == DType::f16 && fabsf(value) >= 65520) return value * INFINITY;
  if (dtype == DType::f16 && fabsf(value) < 0x1p-14F) return rintf(value * 0x1p24F) * 0x1p-24F;
  const unsigned dropped = dtype == DType::f16 ? 13 : 16;
  std::uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  bits = (bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1U)) >> dropped << dropped;
  memcpy(&value, &bits, sizeof bits);
  return value;
}

struct Comparison {
  enum Outcome : std::uint8_t { less = 1, equal = 2, greater = 4, unordered = 8 };
  int wanted = equal;
  DType dtype = DType::f32;  ///< Both operands are rounded to it, so that x == 0.1 can hold in f16.

  static auto members() {
    using Row = std::pair<std::string_view, int>;
    return std::array{Row(ops::Eq::name, equal),   Row(ops::Ne::name, less | greater | unordered),
                      Row(ops::Lt::name, less),    Row(ops::Le::name, less | equal),
                      Row(ops::Gt::name, greater), Row(ops::Ge::name, greater | equal)};
  }
  template <class Number>
  [[nodiscard]] RUNNER_HOST_DEVICE Number holds(Number a, Number b) const {
    return (wanted & (a < b ? less : a > b ? greater : a == b ? equal : unordered)) != 0 ? 1 : 0;
  }
  RUNNER_HOST_DEVICE float operator()(float a, float b) const {
    return holds(round_as(dtype, a), round_as(dtype, b));
  }
  RUNNER_HOST_DEVICE Int operator()(Int a, Int b) const { return holds(a, b); }
};

/// The promoted type of a comparison's operands, where that is floating.
inline DType compared_as(const Case& problem) {
  const TensorDesc& a = problem.inputs[0];
  const TensorDesc& b = problem.inputs[1];
  if (a.rank() > 0 && b.rank() == 0 && is_floating(a.dtype)) return a.dtype;
  if (b.rank() > 0 && a.rank() == 0 && is_floating(b.dtype)) return b.dtype;
  return promote(a.dtype, b.dtype);
}

struct Logic {
  unsigned table = 0;  ///< Bit 2a + b is the result for the truths a and b.

  static auto members() {
    return std::array{std::pair(ops::LogicalAnd::name, 0b1000U),
                      std::pair(ops::LogicalOr::name, 0b1110U),
                      std::pair(ops::LogicalNot::name, 0b0011U)};
  }
  template <class Number>
  RUNNER_HOST_DEVICE Number operator()(Number a, Number b) const {
    return static_cast<Number>(table >> ((a != 0 ? 2U : 0U) + (b != 0 ? 1U : 0U)) & 1U);
  }
};

}  // namespace runner::math
