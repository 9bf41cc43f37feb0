#pragma once

#include <string_view>

// Functions that would lose precision or range if they were composed of `exp`, `log`, `sin` and
// `cos`. Each takes one operand unless it says otherwise, and integers give f32.
namespace runner::ops {

struct Exp2 {
  static constexpr std::string_view name = "exp2";
};

struct Expm1 {
  static constexpr std::string_view name = "expm1";
};

struct Log2 {
  static constexpr std::string_view name = "log2";
};

struct Log10 {
  static constexpr std::string_view name = "log10";
};

struct Log1p {
  static constexpr std::string_view name = "log1p";
};

struct Tan {
  static constexpr std::string_view name = "tan";
};

struct Sinh {
  static constexpr std::string_view name = "sinh";
};

struct Cosh {
  static constexpr std::string_view name = "cosh";
};

struct Atanh {
  static constexpr std::string_view name = "atanh";
};

struct Atan {
  static constexpr std::string_view name = "atan";
};

struct Asin {
  static constexpr std::string_view name = "asin";
};

struct Acos {
  static constexpr std::string_view name = "acos";
};

struct Asinh {
  static constexpr std::string_view name = "asinh";
};

struct Acosh {
  static constexpr std::string_view name = "acosh";
};

struct Erfc {
  static constexpr std::string_view name = "erfc";
};

struct Erfinv {
  static constexpr std::string_view name = "erfinv";
};

struct Lgamma {
  static constexpr std::string_view name = "lgamma";
};

struct Digamma {
  static constexpr std::string_view name = "digamma";
};

/// (input, other)
struct Atan2 {
  static constexpr std::string_view name = "atan2";
};

/// (input, other)
struct Hypot {
  static constexpr std::string_view name = "hypot";
};

/// (input, other)
struct Copysign {
  static constexpr std::string_view name = "copysign";
};

}  // namespace runner::ops
