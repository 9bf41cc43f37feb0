#pragma once

#include <string_view>

#include "runner/dim.h"

// Random numbers that follow from an integer operand, the seed, and from nothing else.
namespace runner::ops {

/// (seed): uniform over [0, 1).
struct Rand {
  static constexpr std::string_view name = "rand";
  Dims size{};
  DType dtype = DType::f32;
  void fields(auto&& field) {
    field("size", size);
    field("dtype", dtype);
  }
};

/// (seed): standard normal.
struct Randn {
  static constexpr std::string_view name = "randn";
  Dims size{};
  DType dtype = DType::f32;
  void fields(auto&& field) {
    field("size", size);
    field("dtype", dtype);
  }
};

}  // namespace runner::ops
