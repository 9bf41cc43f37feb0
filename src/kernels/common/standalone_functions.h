#pragma once

#include "src/kernels/common/math_functions.h"

// The arithmetic of the elementwise ops that no GEMM or convolution takes as its epilogue, so those
// kernels do not include this file. The rules of math_functions.h apply, and NVRTC compiles it too.
// A family of functions shares one kernel, and lists its ops' names in the order of its kinds.
namespace runner::math {

struct Trunc {
  RUNNER_HOST_DEVICE float operator()(float a, float /*b*/) const { return truncf(a); }
  RUNNER_HOST_DEVICE Int operator()(Int a, Int /*b*/) const { return a; }
};

struct Transcendental {
  enum Kind : std::uint8_t { exp2, expm1, log2, log10, log1p, tan, sinh, cosh, atanh, atan };
  static constexpr const char* ops[]{"exp2", "expm1", "log2", "log10", "log1p",
                                     "tan",  "sinh",  "cosh", "atanh", "atan"};
  Kind kind = exp2;

  RUNNER_OUT_OF_LINE RUNNER_HOST_DEVICE float operator()(float a, float /*b*/) const {
    if (kind <= expm1) return kind == exp2 ? exp2f(a) : expm1f(a);
    // CUDA's log10f may be off by two units in the last place, even at a power of ten.
    if (kind == log10) return static_cast<float>(::log10(static_cast<double>(a)));
    if (kind <= log1p) return kind == log2 ? log2f(a) : log1pf(a);
    if (kind == atan) return atanf(a);
    return kind == tan ? tanf(a) : kind == sinh ? sinhf(a) : kind == cosh ? coshf(a) : atanhf(a);
  }
};

/// The inverse trigonometric functions beside atan, and those of statistics.
struct Special {
  enum Kind : std::uint8_t { asin, acos, asinh, acosh, erfc, erfinv, lgamma, digamma };
  static constexpr const char* ops[]{"asin", "acos",   "asinh",  "acosh",
                                     "erfc", "erfinv", "lgamma", "digamma"};
  Kind kind = asin;

  RUNNER_OUT_OF_LINE RUNNER_HOST_DEVICE float operator()(float a, float /*b*/) const {
    if (kind <= acos) return kind == asin ? asinf(a) : acosf(a);
    if (kind <= acosh) return kind == asinh ? asinhf(a) : acoshf(a);
    if (kind == erfc) return erfcf(a);
    if (kind == digamma) return static_cast<float>(derivative_of_lgamma(a));
#ifdef __CUDA_ARCH__
    return kind == erfinv ? erfinvf(a) : lgammaf(a);
#else
    int sign = 0;  // lgammaf would write it to a global variable.
    return kind == erfinv ? static_cast<float>(inverse_erf(a)) : lgammaf_r(a, &sign);
#endif
  }

  /// Reflects a negative argument, steps up to 8, and takes the asymptotic series there.
  RUNNER_HOST_DEVICE static double derivative_of_lgamma(double x) {
    constexpr double pi = 3.14159265358979323846;
    if (x == 0) return -1 / x;
    double sum = 0;
    if (x < 0) {
      const double fraction = x - ::floor(x);
      sum = fraction == 0 ? ::sqrt(x) : -pi / ::tan(pi * fraction);  // NaN at a pole.
      x = 1 - x;
    }
    while (x < 8) sum -= 1 / x++;
    const double r = 1 / (x * x);
    return sum + ::log(x) - 0.5 / x - r * (1. / 12 - r * (1. / 120 - r * (1. / 252 - r / 240)));
  }

#ifndef __CUDA_ARCH__
  /// Newton's method, from a start that lies below the root, towards which it then rises.
  static double inverse_erf(double y) {
    const double size = ::fabs(y);
    if (!(size < 1)) return size == 1 ? y * HUGE_VAL : NAN;
    constexpr double half_root_pi = 0.886226925452758;
    double x = half_root_pi * size;
    for (int step = 0; step < 32; ++step) x += half_root_pi * (size - ::erf(x)) * ::exp(x * x);
    return ::copysign(x, y);
  }
#endif
};

/// Functions of two reals.
struct Planar {
  enum Kind : std::uint8_t { atan2, hypot, copysign };
  static constexpr const char* ops[]{"atan2", "hypot", "copysign"};
  Kind kind = atan2;

  RUNNER_OUT_OF_LINE RUNNER_HOST_DEVICE float operator()(float a, float b) const {
    return kind == atan2 ? atan2f(a, b) : kind == hypot ? hypotf(a, b) : copysignf(a, b);
  }
};

struct Bitwise {
  enum Kind : std::uint8_t { both, either, one, left, right };
  static constexpr const char* ops[]{"bitwise_and", "bitwise_or", "bitwise_xor",
                                     "bitwise_left_shift", "bitwise_right_shift"};
  Kind kind = both;

  /// The shape rule refuses floats.
  RUNNER_HOST_DEVICE float operator()(float a, float /*b*/) const { return a; }

  RUNNER_HOST_DEVICE Int operator()(Int a, Int b) const {
    const auto x = static_cast<std::uint64_t>(a);
    const auto y = static_cast<std::uint64_t>(b);
    if (kind <= one) return static_cast<Int>(kind == both ? x & y : kind == either ? x | y : x ^ y);
    const std::uint64_t sign = kind == right && a < 0 ? ~std::uint64_t{0} : 0;
    return static_cast<Int>(y > 63 ? sign : kind == left ? x << y : ((x ^ sign) >> y) ^ sign);
  }
};

/// A quotient that is rounded to an integer, or the remainder that goes with it.
struct Division {
  enum Kind : std::uint8_t { floor_divide, remainder, trunc_divide, fmod };
  static constexpr const char* ops[]{"floor_divide", "remainder", "trunc_divide", "fmod"};
  Kind kind = floor_divide;

  RUNNER_OUT_OF_LINE RUNNER_HOST_DEVICE float operator()(float a, float b) const {
    if (kind == trunc_divide) return truncf(a / b);
    const float rest = fmodf(a, b);  // It is exact, whereas a / b may round up to an integer.
    if (kind == fmod) return rest;
    const bool steps_down = rest != 0 && (rest < 0) != (b < 0);
    if (kind == remainder) return steps_down ? rest + b : rest;
    if (b == 0) return a / b;
    // An integer, but for the rounding of the difference and of the division.
    const float quotient = (a - rest) / b - (steps_down ? 1.F : 0.F);
    if (quotient == 0) return copysignf(0, a / b);
    const float below = floorf(quotient);
    return quotient - below > 0.5F ? below + 1 : below;
  }

  RUNNER_OUT_OF_LINE RUNNER_HOST_DEVICE Int operator()(Int a, Int b) const {
    const bool divides = kind == floor_divide || kind == trunc_divide;
    // The processor would trap on 0, and on the least integer over -1, whose quotient wraps.
    if (b == 0 || b == -1) return divides ? multiply_add(a, b, 0) : 0;
    const Int rest = a % b;
    const bool steps_down = kind <= remainder && rest != 0 && (rest < 0) != (b < 0);
    if (divides) return steps_down ? a / b - 1 : a / b;
    return steps_down ? rest + b : rest;
  }

  RUNNER_HOST_DEVICE static bool is_fault(Int /*a*/, Int b) { return b == 0; }
  RUNNER_HOST_DEVICE static Int reported(Int a, Int /*b*/) { return a; }
};

struct Assertion : Identity {
  RUNNER_HOST_DEVICE static bool is_fault(Int a, Int /*b*/) { return a == 0; }
  RUNNER_HOST_DEVICE static Int reported(Int /*a*/, Int b) { return b; }
};

}  // namespace runner::math
