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

/// A view that takes every `step`th entry along one axis, from `start` on.
struct Cut {
  std::size_t axis = 0;
  Dim start = 0;
  std::int64_t step = 1;
};

/// That of a `narrow`, `slice` or `select` whose start is never negative.
std::optional<Cut> cut_of(const Editor& graph, const FlatNode& node);

/// An `embedding`, an `index_select` or a `gather`.
struct Lookup {
  ValueId source = no_value;
  ValueId index = no_value;
  std::size_t axis = 0;
};

std::optional<Lookup> lookup_of(const Editor& graph, const FlatNode& node);

/// A value as permutations and reshapes of a source. It claims those views.
struct Rearranged {
  Rearranged(Match& match, ValueId id);

  /// The same views of another value of the source's shape.
  [[nodiscard]] ValueId repeat(Match& match, ValueId other) const;

  ValueId source;
  std::vector<const FlatNode*> views;  ///< The last first.
};

/// The least tensor of the same rank that is known to broadcast to this one.
ValueId unexpanded(Match& match, ValueId id);

}  // namespace runner::rewrite
