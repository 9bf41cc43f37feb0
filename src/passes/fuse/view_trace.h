#pragma once

#include <optional>

#include "src/passes/fuse/fuser.h"

namespace runner {

/// How a value lies in the result that it is a view of, were that contiguous. Strides are those at
/// one odd value for each dynamic dimension, so no two axes agree by chance.
struct ViewTrace {
  std::size_t source = 0;            ///< The node that makes the result.
  std::vector<std::size_t> views{};  ///< The nodes between.
  TensorDesc whole{};
  TensorDesc desc{};
  std::int64_t offset = 0;

  /// Whether it has the whole's rows, and some neighbouring columns of each.
  [[nodiscard]] bool is_columns() const;
};

/// Nothing for a view of an input or a constant, one that needs a copy, and one that cuts a dynamic
/// axis.
std::optional<ViewTrace> trace_views(const Fuser& fuser, ValueId value);

/// Moves each view to just before its first reader, so that it stands in no fusion's way. Views
/// that nothing reads are dropped.
FlatGraph sink_views(FlatGraph graph);

}  // namespace runner
