#pragma once

#include <optional>

#include "src/passes/matcher/match.h"

namespace runner::rewrite {

/// How a value lies in the result that it is a view of, were that contiguous. Strides are those at
/// one odd value for each dynamic dimension, so no two axes agree by chance.
struct ViewTrace {
  const FlatNode* source = nullptr;  ///< The node that makes the result.
  std::size_t views = 0;             ///< How many nodes lie between.
  TensorDesc whole{};
  TensorDesc desc{};
  std::int64_t offset = 0;

  /// Whether it has the whole's rows, and some neighbouring columns of each.
  [[nodiscard]] bool is_columns() const;
};

/// Claims the views that lead to the value, and their source. Gives nothing for a view of an input
/// or a constant, for one that needs a copy, and for one that cuts a dynamic axis.
std::optional<ViewTrace> claim_views(Match& match, ValueId value);

}  // namespace runner::rewrite
