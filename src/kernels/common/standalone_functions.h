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
