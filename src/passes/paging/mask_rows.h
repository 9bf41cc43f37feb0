#pragma once

#include <map>
#include <optional>
#include <utility>

#include "src/passes/paging/copier.h"
#include "src/passes/paging/token_axes.h"

namespace runner::paging {

/// Computes some rows of a mask that follows from positions alone, such as T5's bias. The rows are
/// picked as early as possible, since the whole mask grows with the square of the length.
class MaskRows {
 public:
  /// `whole` copies into `graph`, with as many tokens as there are slots.
  MaskRows(Graph graph, const TokenAxes& axes, Copier& whole)
      : graph_(std::move(graph)), axes_(axes), whole_(whole) {}

  /// The value at these places of one axis, unless it is broadcast along that. The axis is
  /// negative.
  Value at(ValueId id, std::int64_t axis, const Value& places);

 private:
  /// The axis of the operand that becomes this one of the result, if the op keeps it as it is.
  [[nodiscard]] std::optional<std::int64_t> source_axis(const GraphData::Node& node,
                                                        std::size_t operand,
                                                        std::int64_t axis) const;
  Value computed(ValueId id, std::int64_t axis, const Value& places);

  Graph graph_;
  const TokenAxes& axes_;
  Copier& whole_;
  std::map<std::pair<ValueId, std::int64_t>, Value> known_;
};

}  // namespace runner::paging
