#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// Running values along an axis beside `cumsum`, searches in sorted rows, and scatters that
// accumulate.
namespace runner::ops {

/// (input)
struct Cumprod {
  static constexpr std::string_view name = "cumprod";
  std::int64_t dim = 0;
  void fields(auto&& field) { field("dim", dim); }
};

/// (input): the values, and their indices.
struct Cummax {
  static constexpr std::string_view name = "cummax";
  std::int64_t dim = 0;
  void fields(auto&& field) { field("dim", dim); }
};

/// (input): the values, and their indices.
struct Cummin {
  static constexpr std::string_view name = "cummin";
  std::int64_t dim = 0;
  void fields(auto&& field) { field("dim", dim); }
};

/// (input)
struct Logcumsumexp {
  static constexpr std::string_view name = "logcumsumexp";
  std::int64_t dim = 0;
  void fields(auto&& field) { field("dim", dim); }
};

/// (sorted [..., length], values [..., count]): where each value would go. If `sorted` is a
/// vector, the values may have any shape.
struct Searchsorted {
  static constexpr std::string_view name = "searchsorted";
  bool right = false;  ///< After any equal entries, and not before them.
  void fields(auto&& field) { field("right", right); }
};

/// (input, index, src): like `scatter`, but each place combines its own value with all that name
/// it.
struct ScatterReduce {
  static constexpr std::string_view name = "scatter_reduce";
  std::int64_t dim = 0;
  std::string reduce = "sum";  ///< Or "prod", "amax" or "amin".
  void fields(auto&& field) {
    field("dim", dim);
    field("reduce", reduce);
  }
};

}  // namespace runner::ops
