#pragma once

#include <optional>

#include "src/ops/fused/row_moves.h"
#include "src/passes/matcher/editor.h"

// What a node would be in a generated kernel.
namespace runner::rewrite {

/// Whether the node can be an elementwise step. Integer division can only if it cannot fault.
bool is_elementwise_step(const FlatGraph& graph, const FlatNode& node);

struct RowStep {
  enum class Kind : std::uint8_t {
    elementwise,
    along_row,  ///< A norm, a softmax, a reduction or a rotary embedding.
    view,       ///< A move that costs nothing on its own.
    copy,       ///< A move that has to copy on its own.
  };

  Kind kind = Kind::elementwise;
  Op op{};
  std::vector<ValueId> operands{};
  /// The node, and for a roll the two slices that it joins.
  std::vector<const FlatNode*> nodes{};
  RowMove move{};
  /// Whether the move takes each row of its operand exactly once.
  bool is_bijection = true;

  [[nodiscard]] bool is_move() const { return kind >= Kind::view; }
};

/// The step that makes `id`, if a region of rows can have it.
std::optional<RowStep> row_step_of(const FlatGraph& flat, const Editor& graph, ValueId id);

}  // namespace runner::rewrite
