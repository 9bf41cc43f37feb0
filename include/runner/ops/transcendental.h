#pragma once

#include <string_view>

// Functions that would lose precision or range if they were composed of `exp`, `log`, `sin` and
// `cos`. Each takes one operand, and integers give f32.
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

}  // namespace runner::ops
