#pragma once

#include <deque>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "runner/context.h"
#include "src/graph/flat_graph.h"

namespace runner::rewrite {

/// A graph that is being copied node by node, in order. Rules ask it about the nodes so far and add
/// their own. A node that repeats an earlier one is not added, but stands for that one.
class Editor {
 public:
  /// The caller must `append` each node of `graph`.
  Editor(FlatGraph& graph, const Context& context);

  [[nodiscard]] Backend backend() const { return context_.device().backend; }
  /// By value, since adding a value moves the others.
  [[nodiscard]] ValueType type(ValueId id) const { return graph_.values[id].type; }
  [[nodiscard]] Dims shape(ValueId id) const { return graph_.values[id].type.shape; }
  [[nodiscard]] DType dtype(ValueId id) const { return graph_.values[id].type.dtype; }
  [[nodiscard]] std::int64_t rank(ValueId id) const {
    return std::ssize(graph_.values[id].type.shape);
  }
  /// Whether it is f32, f16 or bf16.
  [[nodiscard]] bool is_float(ValueId id) const;
  /// Whether it is written as a number, which counts for less in type promotion.
  [[nodiscard]] bool is_literal(ValueId id) const { return graph_.values[id].is_number; }
  /// Whether it follows from constants alone.
  [[nodiscard]] bool is_constant(ValueId id) const { return facts_[id].is_constant; }
  /// Never less than the operands that read it.
  [[nodiscard]] int uses(ValueId id) const { return facts_[id].uses; }

  /// The node that makes the value. It is null if rules must leave that node alone: a user's kernel
  /// serves it, it has an effect, or it touches a tensor that is overwritten.
  [[nodiscard]] const FlatNode* producer(ValueId id) const;
  /// The same, if the node is this op.
  [[nodiscard]] const FlatNode* producer(ValueId id, std::string_view op) const;
  /// The value before any casts from 16 bits to f32, which change nothing.
  [[nodiscard]] ValueId unwidened(ValueId id) const;

  /// The first value that is computed in the same way, or what has replaced that.
  [[nodiscard]] ValueId first_equal(ValueId id) const { return current(facts_[id].equal); }

  /// Its value, if it is a constant of one element.
  std::optional<double> number(ValueId id);
  /// A bound on a constant's finite values. It is infinite where none is known.
  double largest(ValueId id);
  ValueId literal(double number);

  /// Adds one of the graph's own nodes. Returns it, unless it repeats an earlier one or rules must
  /// leave it alone.
  const FlatNode* append(FlatNode node);
  /// Adds a node of a public op with one result, and throws if its shape rule does.
  ValueId add(std::string path, const Op& op, std::vector<ValueId> inputs);
  /// Later nodes read `with` in place of `id`.
  void replace(ValueId id, ValueId with);
  /// Records that the node which makes `id` does the work of `nodes`, for patterns and reports.
  void merge_paths(ValueId id, std::span<const FlatNode* const> nodes);

  /// Puts the nodes back into the graph, those that nothing reads among them.
  void finish();

 private:
  struct Facts {
    FlatNode* producer = nullptr;
    ValueId replacement = no_value;
    ValueId equal = no_value;
    int uses = 0;
    bool is_constant = false;
  };

  ValueId add_value(FlatValue value);
  [[nodiscard]] bool is_pure(const FlatNode& node) const;
  [[nodiscard]] ValueId current(ValueId id) const;
  [[nodiscard]] std::string key_of(const FlatNode& node) const;
  [[nodiscard]] Tensor on_host(const Tensor& tensor) const;

  FlatGraph& graph_;
  const Context& context_;
  std::size_t old_values_;
  std::deque<FlatNode> nodes_;
  std::vector<Facts> facts_;
  std::unordered_map<std::string, FlatNode*> known_nodes_;
  std::unordered_map<ValueId, double> numbers_;
};

}  // namespace runner::rewrite
