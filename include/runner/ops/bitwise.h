#pragma once

#include <optional>
#include <string_view>

#include "runner/dtype.h"

// Ops on the bits of integers. Each but `bitcast` takes (input, other).
namespace runner::ops {

struct BitwiseAnd {
  static constexpr std::string_view name = "bitwise_and";
};

struct BitwiseOr {
  static constexpr std::string_view name = "bitwise_or";
};

struct BitwiseXor {
  static constexpr std::string_view name = "bitwise_xor";
};

struct BitwiseLeftShift {
  static constexpr std::string_view name = "bitwise_left_shift";
};

struct BitwiseRightShift {
  static constexpr std::string_view name = "bitwise_right_shift";
};

/// (input): the same bits in another type of the same size.
struct Bitcast {
  static constexpr std::string_view name = "bitcast";
  std::optional<DType> dtype{};
  void fields(auto&& field) { field("dtype", dtype); }
};

}  // namespace runner::ops
