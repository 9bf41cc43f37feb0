#pragma once

#include <optional>
#include <unordered_map>

#include "src/graph/flat_graph.h"
#include "src/passes/matcher/formula.h"

namespace runner::rewrite {

class Editor;

/// Works out, when asked, what the elements of a value are without running anything. Models build
/// their masks from ranges and look their positions up in buffers, and this sees through both.
class Formulas {
 public:
  explicit Formulas(Editor& graph) : graph_(graph) {}

  /// Only for i32, i64 and bool, and only if no element wraps.
  std::optional<Formula> of(ValueId id);
  /// The number that every element is.
  std::optional<double> uniform(ValueId id);

 private:
  std::optional<Formula> of_constant(ValueId id);
  std::optional<Formula> of_node(const FlatNode& node, ValueId id);
  std::optional<Formula> of_view(const FlatNode& node, ValueId id, std::optional<Formula> source);
  /// Where a view of a constant of any type is not zero.
  std::optional<Formula> nonzero(ValueId id, int views = 0);
  std::optional<Formula> of_concat(const FlatNode& node);
  std::optional<Formula> of_integers(const FlatNode& node);
  std::optional<Formula> of_comparison(const FlatNode& node);
  std::optional<Formula> of_logic(const FlatNode& node);
  /// An operand in the shape of the node's result, as an integer or as a bool.
  std::optional<Formula> operand(const FlatNode& node, std::size_t index, bool as_truth);
  /// What a lookup reads, if its indices are surely within that. Otherwise `no_value`.
  ValueId source_of_lookup(const FlatNode& node);
  std::optional<double> uniform_float(ValueId id);

  Editor& graph_;
  std::unordered_map<ValueId, std::optional<Formula>> formulas_;
  std::unordered_map<ValueId, std::optional<double>> floats_;
  int depth_ = 0;
};

}  // namespace runner::rewrite
