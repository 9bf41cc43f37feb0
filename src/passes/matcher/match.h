#pragma once

#include <functional>
#include <string_view>
#include <utility>
#include <vector>

#include "src/passes/matcher/editor.h"

namespace runner::rewrite {

/// The rest of a match. A pattern calls it for each way in which it fits, until it returns true.
using Rest = std::function<bool()>;

/// What a pattern has found at one node, the root, and the means to build its replacement.
class Match {
 public:
  Match(Editor& editor, const FlatNode& node) : graph(editor), root(node) {}

  Editor& graph;
  const FlatNode& root;

  /// The value that the pattern bound to `name`, or `no_value` if that part was left out.
  [[nodiscard]] ValueId operator[](std::string_view name) const;
  /// The node that makes that value.
  [[nodiscard]] const FlatNode& node(std::string_view name) const {
    return *graph.producer((*this)[name]);
  }
  [[nodiscard]] std::optional<double> number(std::string_view name) const;
  [[nodiscard]] ValueId result() const { return root.outputs[0]; }

  /// Adds a step of the replacement.
  ValueId add(const Op& op, std::vector<ValueId> inputs);
  /// Adds the op that does the matched nodes' work. It takes the path of `namesake`, or of the
  /// root, and answers to the paths of all of them.
  ValueId add_main(const Op& op, std::vector<ValueId> inputs, const FlatNode* namesake = nullptr);
  /// These add nothing where the value already is as wanted.
  ValueId cast(ValueId id, DType dtype);
  ValueId reshape(ValueId id, const Dims& shape);
  ValueId expand(ValueId id, const Dims& shape);

  /// Counts a node among those that the replacement makes needless.
  void claim(const FlatNode& node);
  [[nodiscard]] const std::vector<const FlatNode*>& claimed() const { return claimed_; }
  /// Claims any casts between floating types that lead to `id`, and gives the value before them.
  ValueId claim_casts(ValueId id);
  /// Whether no other node reads what the claimed nodes compute on the way to the root.
  [[nodiscard]] bool is_exclusive() const;

  /// Each tries `rest` with one more binding. A name that is bound again must get the same value.
  bool bind(std::string_view name, ValueId id, const Rest& rest);
  bool bind_number(std::string_view name, double number, const Rest& rest);
  /// Undoes the claims that `attempt` made, if it fails.
  bool try_claims(const Rest& attempt);

 private:
  std::vector<std::pair<std::string_view, ValueId>> values_;
  std::vector<std::pair<std::string_view, double>> numbers_;
  std::vector<const FlatNode*> claimed_;
};

}  // namespace runner::rewrite
