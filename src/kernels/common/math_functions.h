#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#include "runner/dtype.h"
#include "runner/export.h"
#include "src/kernels/common/power_of_two.h"

// The elementwise ops' arithmetic, for both backends. A function takes two floats, or two 64-bit
// integers if it has that overload; one with one operand ignores the second. NVRTC compiles this
// text too, so it may use only as much of the standard library as jit/prelude.cuh stands in for.
namespace runner::math {

using Int = std::int64_t;

/// a * b + c, wrapping.
RUNNER_HOST_DEVICE inline Int multiply_add(Int a, Int b, Int c) {
  return static_cast<Int>(static_cast<std::uint64_t>(a) * static_cast<std::uint64_t>(b) +
                          static_cast<std::uint64_t>(c));
}

struct Identity {
  RUNNER_HOST_DEVICE float operator()(float a, float /*b*/) const { return a; }
  RUNNER_HOST_DEVICE Int operator()(Int a, Int /*b*/) const { return a; }
};

/// Also `sub`.
struct Add {
  float alpha = 1;
  Int whole_alpha = 1;
  RUNNER_HOST_DEVICE float operator()(float a, float b) const { return a + alpha * b; }
  RUNNER_HOST_DEVICE Int operator()(Int a, Int b) const { return multiply_add(whole_alpha, b, a); }
};

struct Mul {
  RUNNER_HOST_DEVICE float operator()(float a, float b) const { return a * b; }
  RUNNER_HOST_DEVICE Int operator()(Int a, Int b) const { return multiply_add(a, b, 0); }
};

struct Div {
  RUNNER_HOST_DEVICE float operator()(float a, float b) const { return a / b; }
};

struct Extreme {
  bool greatest = true;
  RUNNER_HOST_DEVICE float operator()(float a, float b) const {
    return std::isnan(a) || (greatest ? a > b : a < b) ? a : b;
  }
  RUNNER_HOST_DEVICE Int operator()(Int a, Int b) const { return (a > b) == greatest ? a : b; }
};

struct Neg {
  RUNNER_HOST_DEVICE float operator()(float a, float /*b*/) const { return -a; }
  RUNNER_HOST_DEVICE Int operator()(Int a, Int /*b*/) const { return multiply_add(a, -1, 0); }
};

struct Relu {
  RUNNER_HOST_DEVICE float operator()(float a, float /*b*/) const { return a < 0 ? 0 : a; }
  RUNNER_HOST_DEVICE Int operator()(Int a, Int /*b*/) const { return a < 0 ? 0 : a; }
};

struct Gelu {
  RUNNER_HOST_DEVICE float operator()(float a, float /*b*/) const {
#ifdef __CUDA_ARCH__
    // The normal distribution's tail as 2^polynomial, a minimax fit that is off by under 1e-8. That
    // is less than rounding 1 + erf to f32, at a third of erff's instructions.
    const float x = fabsf(a);
    float power = -2.83505236e-6F * x + 3.93790865e-5F;
    power = ((power * x - 1.86185701e-4F) * x - 1.36925702e-4F) * x + 7.06340913e-3F;
    power = ((power * x - 5.24961725e-2F) * x - 0.459208198F) * x - 1.15110521F;
    const float tail = power_of_two(power * x - 1);
    return a * (a < 0 ? tail : 1 - tail);
#else
    return 0.5F * a * (1 + erff(a * 0.70710678F));
#endif
  }
};

/// a / (1 + e^-x).
RUNNER_HOST_DEVICE inline float over_logistic(float a, float x) {
#ifdef __CUDA_ARCH__
  return __fdividef(a, 1 + power_of_two(x * -1.44269504F));
#else
  return a / (1 + expf(-x));
#endif
}

struct GeluTanh {
  /// (1 + tanh(u)) / 2 is the logistic function of 2u, which takes half the instructions.
  RUNNER_HOST_DEVICE float operator()(float a, float /*b*/) const {
    return over_logistic(a, a * (1.59576912F + 0.0713548163F * a * a));
  }
};

struct Silu {
  RUNNER_HOST_DEVICE float operator()(float a, float /*b*/) const { return over_logistic(a, a); }
};

struct Hardswish {
  RUNNER_HOST_DEVICE float operator()(float a, float /*b*/) const {
    return a * (fminf(fmaxf(a + 3, 0), 6) * (1.F / 6));
  }
};

struct Sigmoid {
  RUNNER_HOST_DEVICE float operator()(float a, float /*b*/) const { return over_logistic(1, a); }
};

struct Tanh {
  RUNNER_HOST_DEVICE float operator()(float a, float /*b*/) const { return tanhf(a); }
};

template <class Activation>
struct Gate {
  RUNNER_HOST_DEVICE float operator()(float a, float b) const { return Activation{}(a, 0.F) * b; }
};

// What follows are families that share one kernel each, which keeps the instances few. A generated
// kernel knows the member, and so inlines it.
#if defined(__CUDA_ARCH__) && !defined(__CUDACC_RTC__)
#define RUNNER_OUT_OF_LINE __noinline__
#else
#define RUNNER_OUT_OF_LINE
#endif

/// Those that keep an integer's type.
struct Rounding {
  enum Kind : std::uint8_t { abs, sign, floor, ceil, round } kind = abs;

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

  template <class Number>
  [[nodiscard]] RUNNER_HOST_DEVICE Number holds(Number a, Number b) const {
    return (wanted & (a < b ? less : a > b ? greater : a == b ? equal : unordered)) != 0 ? 1 : 0;
  }
  RUNNER_HOST_DEVICE float operator()(float a, float b) const {
    return holds(round_as(dtype, a), round_as(dtype, b));
  }
  RUNNER_HOST_DEVICE Int operator()(Int a, Int b) const { return holds(a, b); }
};

struct Logic {
  unsigned table = 0;  ///< Bit 2a + b is the result for the truths a and b.

  template <class Number>
  RUNNER_HOST_DEVICE Number operator()(Number a, Number b) const {
    return static_cast<Number>(table >> ((a != 0 ? 2U : 0U) + (b != 0 ? 1U : 0U)) & 1U);
  }
};

}  // namespace runner::math
