#pragma once

#include <optional>

#include "src/passes/matcher/pattern.h"

// What rules need to know of views, whichever op wrote them.
namespace runner::rewrite {

/// The source's axis for each axis of a `permute` or `transpose`.
std::optional<std::vector<std::int64_t>> permutation_of(const Editor& graph, const FlatNode& node);

/// Elements `start`, `start + step`, ... of the last axis of `source`.
struct Columns {
  ValueId source = no_value;
  std::int64_t start = 0;
  std::int64_t step = 1;
  std::int64_t count = 0;
  std::int64_t of = 0;  ///< The size of that axis.
};

/// For the result of a `narrow`, `slice` or `split` of a last axis whose size is static.
std::optional<Columns> columns_of(const Editor& graph, ValueId id);

/// A `reshape` or an `unsqueeze`.
Pattern reshaped(Pattern source, const NodeCondition& condition = {});

/// Whether the node's parameter `dim`, a number or a list, names only its operand's last axis.
bool is_over_last_axis(Match& match, const FlatNode& node);

}  // namespace runner::rewrite
