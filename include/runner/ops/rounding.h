#pragma once

#include <string_view>

// Rounding towards zero, the divisions that round their quotient, and their remainders. An integer
// that is divided by zero is a fault, and gives 0.
namespace runner::ops {

/// (input)
struct Trunc {
  static constexpr std::string_view name = "trunc";
};

/// (input, other): the quotient, rounded down. It is Python's `//`.
struct FloorDivide {
  static constexpr std::string_view name = "floor_divide";
};

/// (input, other): the quotient, rounded towards zero.
struct TruncDivide {
  static constexpr std::string_view name = "trunc_divide";
};

/// (input, other): the remainder that has the sign of other. It is Python's `%`.
struct Remainder {
  static constexpr std::string_view name = "remainder";
};

/// (input, other): the remainder that has the sign of the input.
struct Fmod {
  static constexpr std::string_view name = "fmod";
};

}  // namespace runner::ops
