#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "runner/dim.h"

// Each takes one operand. NaN counts as greater than all in a sort, and wins any max or min.
namespace runner::ops {

/// Integers and bool give i64.
struct Sum {
  static constexpr std::string_view name = "sum";
  std::optional<std::vector<std::int64_t>> dim{};  ///< All axes if left out.
  bool keepdim = false;
  void fields(auto&& field) {
    field("dim", dim);
    field("keepdim", keepdim);
  }
};

/// For floating types.
struct Mean {
  static constexpr std::string_view name = "mean";
  std::optional<std::vector<std::int64_t>> dim{};  ///< All axes if left out.
  bool keepdim = false;
  void fields(auto&& field) {
    field("dim", dim);
    field("keepdim", keepdim);
  }
};

/// Integers and bool give i64.
struct Prod {
  static constexpr std::string_view name = "prod";
  std::optional<std::vector<std::int64_t>> dim{};  ///< All axes if left out.
  bool keepdim = false;
  void fields(auto&& field) {
    field("dim", dim);
    field("keepdim", keepdim);
  }
};

/// The variance, for floating types.
struct Var {
  static constexpr std::string_view name = "var";
  std::optional<std::vector<std::int64_t>> dim{};  ///< All axes if left out.
  bool keepdim = false;
  double correction = 1;  ///< The squares are divided by their count less this.
  void fields(auto&& field) {
    field("dim", dim);
    field("keepdim", keepdim);
    field("correction", correction);
  }
};

/// The square root of the variance, for floating types.
struct Std {
  static constexpr std::string_view name = "std";
  std::optional<std::vector<std::int64_t>> dim{};  ///< All axes if left out.
  bool keepdim = false;
  double correction = 1;
  void fields(auto&& field) {
    field("dim", dim);
    field("keepdim", keepdim);
    field("correction", correction);
  }
};

/// The greatest values.
struct Amax {
  static constexpr std::string_view name = "amax";
  std::optional<std::vector<std::int64_t>> dim{};  ///< All axes if left out.
  bool keepdim = false;
  void fields(auto&& field) {
    field("dim", dim);
    field("keepdim", keepdim);
  }
};

/// The least values.
struct Amin {
  static constexpr std::string_view name = "amin";
  std::optional<std::vector<std::int64_t>> dim{};  ///< All axes if left out.
  bool keepdim = false;
  void fields(auto&& field) {
    field("dim", dim);
    field("keepdim", keepdim);
  }
};

/// The greatest values, and with a `dim` also the i64 indices of the first of them.
struct Max {
  static constexpr std::string_view name = "max";
  std::optional<std::int64_t> dim{};  ///< All axes if left out.
  bool keepdim = false;
  void fields(auto&& field) {
    field("dim", dim);
    field("keepdim", keepdim);
  }
};

/// The least values, and with a `dim` also the i64 indices of the first of them.
struct Min {
  static constexpr std::string_view name = "min";
  std::optional<std::int64_t> dim{};  ///< All axes if left out.
  bool keepdim = false;
  void fields(auto&& field) {
    field("dim", dim);
    field("keepdim", keepdim);
  }
};

/// Integers and bool give i64.
struct Cumsum {
  static constexpr std::string_view name = "cumsum";
  std::int64_t dim = -1;
  void fields(auto&& field) { field("dim", dim); }
};

/// The values in order, and their i64 indices. Equal values keep their order.
struct Sort {
  static constexpr std::string_view name = "sort";
  std::int64_t dim = -1;
  bool descending = false;
  void fields(auto&& field) {
    field("dim", dim);
    field("descending", descending);
  }
};

/// The first `k` values and indices of a sort.
struct Topk {
  static constexpr std::string_view name = "topk";
  Dim k = 1;
  std::int64_t dim = -1;
  bool largest = true;
  void fields(auto&& field) {
    field("k", k);
    field("dim", dim);
    field("largest", largest);
  }
};

}  // namespace runner::ops
