#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runner/flat_graph.h"

namespace runner {

/// What the fusion passes share: finding chains of nodes, and replacing them.
class Fuser {
 public:
  explicit Fuser(FlatGraph graph);

  [[nodiscard]] const FlatGraph& graph() const { return graph_; }
  /// Whether the node is this op and is free to fuse: no pass has taken it, no user's kernel
  /// serves it, and no node overwrites what it reads, so that it may run later.
  [[nodiscard]] bool is(std::size_t node, std::string_view op) const;
  /// The name that fused ops give to the node's activation, if it is one and is free to fuse.
  [[nodiscard]] std::optional<std::string> activation(std::size_t node) const;
  /// The one node that reads this node's output, if it reads it once and nothing else does.
  [[nodiscard]] std::optional<std::size_t> only_reader(std::size_t node) const;
  /// The operand of the binary node `reader` that `node` does not give, if it and both nodes'
  /// results have one type.
  [[nodiscard]] std::optional<ValueId> equal_partner(std::size_t node, std::size_t reader) const;

  /// Puts one node, named after the chain's first, where its last stands.
  void fuse(const std::vector<std::size_t>& chain, Op op, std::vector<ValueId> inputs);
  FlatGraph finish() &&;

 private:
  FlatGraph graph_;
  std::vector<std::size_t> reads_;
  std::vector<std::size_t> last_reader_;
  std::vector<bool> absorbed_;
};

}  // namespace runner
