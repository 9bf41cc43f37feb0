#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "runner/dim.h"

// Each takes one operand and gives views of it.
namespace runner::ops {

struct Reshape {
  static constexpr std::string_view name = "reshape";
  Dims shape{};  ///< One size may be -1.
  void fields(auto&& field) { field("shape", shape); }
};

/// input[start:end:step] along `dim`, with Python's negative and out-of-range bounds.
struct Slice {
  static constexpr std::string_view name = "slice";
  std::int64_t dim = 0;
  Dim start = 0;
  std::optional<Dim> end{};
  std::int64_t step = 1;
  void fields(auto&& field) {
    field("dim", dim);
    field("start", start);
    field("end", end);
    field("step", step);
  }
};

/// Like a slice, but a range that does not fit is an error.
struct Narrow {
  static constexpr std::string_view name = "narrow";
  std::int64_t dim = 0;
  Dim start = 0;
  Dim length = 0;
  void fields(auto&& field) {
    field("dim", dim);
    field("start", start);
    field("length", length);
  }
};

struct Select {
  static constexpr std::string_view name = "select";
  std::int64_t dim = 0;
  Dim index = 0;
  void fields(auto&& field) {
    field("dim", dim);
    field("index", index);
  }
};

/// One output for each of `sizes`, which add up to the axis.
struct Split {
  static constexpr std::string_view name = "split";
  Dims sizes{};
  std::int64_t dim = 0;
  void fields(auto&& field) {
    field("sizes", sizes);
    field("dim", dim);
  }
};

struct Transpose {
  static constexpr std::string_view name = "transpose";
  std::int64_t dim0 = -2;
  std::int64_t dim1 = -1;
  void fields(auto&& field) {
    field("dim0", dim0);
    field("dim1", dim1);
  }
};

struct Permute {
  static constexpr std::string_view name = "permute";
  std::vector<std::int64_t> dims{};
  void fields(auto&& field) { field("dims", dims); }
};

struct Unsqueeze {
  static constexpr std::string_view name = "unsqueeze";
  std::int64_t dim = 0;
  void fields(auto&& field) { field("dim", dim); }
};

/// Repeats axes of size 1, and adds leading ones. A size of -1 keeps the input's.
struct Expand {
  static constexpr std::string_view name = "expand";
  Dims size{};
  void fields(auto&& field) { field("size", size); }
};

/// The input itself if it is contiguous, and otherwise a copy that is.
struct Contiguous {
  static constexpr std::string_view name = "contiguous";
};

}  // namespace runner::ops
