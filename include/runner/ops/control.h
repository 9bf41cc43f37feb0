#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "runner/dim.h"

// Sizes, branches and loops that depend on data. docs/guides/control-flow.md explains them.
namespace runner::ops {

/// (values): gives each of these new names one of the integers, and returns them as they are.
struct ReadSizes {
  static constexpr std::string_view name = "read_sizes";
  Dims names{};
  void fields(auto&& field) { field("names", names); }
};

/// (condition, operands...), with two graphs: runs the first on the operands if the condition
/// holds, and otherwise the second.
struct If {
  static constexpr std::string_view name = "if";
  /// A condition on sizes, such as "tokens > 1", which takes the place of the first operand.
  std::optional<std::string> condition{};
  void fields(auto&& field) { field("condition", condition); }
};

/// (carried..., others...), with one graph from (step, carried..., others...) to
/// (carried..., stacked...). The results are the last carried values, and then each stacked one
/// with a new first axis for the steps.
struct Loop {
  static constexpr std::string_view name = "loop";
  std::int64_t carried = 0;
  std::optional<Dim> trips{};  ///< The most steps.
  bool conditional = false;    ///< It runs only while the first carried value, a bool, holds.
  void fields(auto&& field) {
    field("carried", carried);
    field("trips", trips);
    field("conditional", conditional);
  }
};

}  // namespace runner::ops
