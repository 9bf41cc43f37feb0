#pragma once

#include <string_view>

namespace runner::ops {

/// (input [..., rows, k], other [..., k, columns]), each of i8 or u8: their exact product in i32.
struct IntegerMatmul {
  static constexpr std::string_view name = "integer_matmul";
};

}  // namespace runner::ops
