#pragma once

#include <cstdint>
#include <string_view>

#include "runner/dim.h"

// Ops that make, join and index tensors.
namespace runner::ops {

/// (tensors...)
struct Concat {
  static constexpr std::string_view name = "concat";
  std::int64_t dim = 0;
  void fields(auto&& field) { field("dim", dim); }
};

/// (input, index): the index's shape.
struct Gather {
  static constexpr std::string_view name = "gather";
  std::int64_t dim = 0;
  void fields(auto&& field) { field("dim", dim); }
};

/// (input, index [count])
struct IndexSelect {
  static constexpr std::string_view name = "index_select";
  std::int64_t dim = 0;
  void fields(auto&& field) { field("dim", dim); }
};

/// (input, index, src): a copy of the input with src written into it. src may be one value.
struct Scatter {
  static constexpr std::string_view name = "scatter";
  std::int64_t dim = 0;
  void fields(auto&& field) { field("dim", dim); }
};

/// No operand.
struct Full {
  static constexpr std::string_view name = "full";
  Dims size{};
  double fill_value = 0;
  DType dtype = DType::f32;
  void fields(auto&& field) {
    field("size", size);
    field("fill_value", fill_value);
    field("dtype", dtype);
  }
};

/// No operand: start, start + step, ... up to but not including `end`.
struct Arange {
  static constexpr std::string_view name = "arange";
  Dim start = 0;
  Dim end = 0;
  std::int64_t step = 1;
  DType dtype = DType::i64;
  void fields(auto&& field) {
    field("start", start);
    field("end", end);
    field("step", step);
    field("dtype", dtype);
  }
};

}  // namespace runner::ops
