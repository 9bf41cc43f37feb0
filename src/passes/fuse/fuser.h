#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "src/graph/flat_graph.h"

namespace runner {

/// What the passes share: finding chains of nodes, and replacing them. Nodes keep their numbers
/// until `finish`, and questions about readers and producers are answered for the graph as given.
class Fuser {
 public:
  explicit Fuser(FlatGraph graph);

  [[nodiscard]] const FlatGraph& graph() const { return graph_; }
  [[nodiscard]] const FlatNode& node(std::size_t index) const { return graph_.nodes[index]; }
  [[nodiscard]] std::size_t size() const { return graph_.nodes.size(); }
  /// By value, since adding a value moves the others.
  [[nodiscard]] ValueType type(ValueId id) const { return graph_.values[id].type; }
  /// Whether it is a constant, or a view of one.
  [[nodiscard]] bool is_constant(ValueId id) const;

  /// Whether the node is this op, this pass has not taken it, and no user's kernel serves it.
  [[nodiscard]] bool is_op(std::size_t node, std::string_view op) const;
  /// Whether, besides, no node overwrites what it reads, so that it may run later.
  [[nodiscard]] bool is(std::size_t node, std::string_view op) const;
  /// The name that fused ops give to the node's activation, if it is one and is free to fuse.
  [[nodiscard]] std::optional<std::string> activation(std::size_t node) const;

  /// A node is listed once for each operand through which it reads the value.
  [[nodiscard]] const std::vector<std::size_t>& readers(ValueId id) const { return readers_[id]; }
  [[nodiscard]] std::optional<std::size_t> producer(ValueId id) const;
  /// The one node that reads the node's first output, if it reads it once and nothing else does.
  [[nodiscard]] std::optional<std::size_t> only_reader(std::size_t node) const;
  /// The operand of the binary node `reader` that `node` does not give, if it and both nodes'
  /// results have one type.
  [[nodiscard]] std::optional<ValueId> equal_partner(std::size_t node, std::size_t reader) const;

  /// Puts one node, named after the chain's first, where its last stands. It has the last one's
  /// outputs unless others are given.
  FlatNode& fuse(const std::vector<std::size_t>& chain, Op op, std::vector<ValueId> inputs,
                 std::vector<ValueId> outputs = {});
  /// Puts the nodes in order, without repeats. Returns whether they may be fused: nothing else
  /// reads their results but for `outputs`, and those only after the last of them.
  [[nodiscard]] bool close(std::vector<std::size_t>& nodes,
                           const std::vector<ValueId>& outputs) const;

  /// Adds a node of a public op, to run just before `node`. Its one result is named `path` too.
  ValueId insert(std::size_t node, std::string path, const Op& op, std::vector<ValueId> inputs);
  /// Makes the node compute its results in another way.
  void replace(std::size_t node, const Op& op, std::vector<ValueId> inputs);
  /// Records that the node last inserted before `node` does the work of the one at `path`.
  void merge_into_inserted(std::size_t node, std::string path);
  /// An operand that is written as a number.
  ValueId number(float value);

  FlatGraph finish() &&;

 private:
  [[nodiscard]] FlatNode make(std::string path, const Op& op, std::vector<ValueId> inputs) const;
  ValueId add_value(FlatValue value);

  FlatGraph graph_;
  std::vector<std::vector<std::size_t>> readers_;
  std::vector<std::optional<std::size_t>> producers_;
  std::vector<bool> absorbed_;
  std::map<std::size_t, std::vector<FlatNode>> inserted_;
};

/// Whether the node is a linear that is free to fuse and adds at most a bias.
bool is_plain_linear(const Fuser& fuser, std::size_t node);

}  // namespace runner
