#pragma once

#include <deque>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "runner/context.h"
#include "src/graph/flat_graph.h"
#include "src/passes/matcher/formulas.h"

namespace runner::rewrite {

/// What a tensor of a floating type holds for the number.
float rounded(DType dtype, double number);

/// A private op that takes the place of some nodes. Those become its parts.
struct Fused {
  Op op;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs{};  ///< Those of the last part, if empty.
  std::string path{};              ///< That of the first part, if empty.
  /// Whether a part that is fused itself gives up its own parts. Otherwise it stays whole, and runs
  /// where no kernel takes this op.
  bool extends = false;
};

/// A graph that is being copied node by node, in order. Rules ask it about the nodes so far and add
/// their own.
class Editor {
 public:
  /// What becomes of a node that repeats an earlier one.
  enum class Repeats : std::uint8_t { kept, shared };

  /// The caller must `append` each node of `graph`.
  Editor(FlatGraph& graph, const Context& context, Repeats repeats = Repeats::kept);

  [[nodiscard]] Backend backend() const { return context_.device().backend; }
  /// By value, since adding a value moves the others.
  [[nodiscard]] ValueType type(ValueId id) const { return graph_.values[id].type; }
  [[nodiscard]] Dims shape(ValueId id) const { return graph_.values[id].type.shape; }
  [[nodiscard]] DType dtype(ValueId id) const { return graph_.values[id].type.dtype; }
  [[nodiscard]] std::int64_t rank(ValueId id) const {
    return std::ssize(graph_.values[id].type.shape);
  }
  /// What it is a view of, or itself.
  [[nodiscard]] ValueId base(ValueId id) const { return graph_.values[id].base; }
  /// Whether it is f32, f16 or bf16.
  [[nodiscard]] bool is_float(ValueId id) const;
  /// Whether it is written as a number, which counts for less in type promotion.
  [[nodiscard]] bool is_literal(ValueId id) const { return graph_.values[id].is_number; }
  /// Whether it follows from constants alone.
  [[nodiscard]] bool is_constant(ValueId id) const { return facts_[id].is_constant; }
  /// Never less than the operands that read it.
  [[nodiscard]] int uses(ValueId id) const { return facts_[id].uses; }
  /// Whether it stands for several values that the graph computes alike.
  [[nodiscard]] bool is_shared(ValueId id) const { return facts_[id].is_shared; }
  /// Whether a node makes it.
  [[nodiscard]] bool is_result(ValueId id) const {
    return id != no_value && graph_.values[id].kind == GraphData::Kind::result;
  }
  /// Whether a node so far reads it.
  [[nodiscard]] bool is_read(ValueId id) const { return facts_[id].uses_so_far > 0; }
  /// Whether a node turns it, or what it is a view of, into its next version.
  [[nodiscard]] bool is_overwritten(ValueId id) const {
    return id != no_value && graph_.values[graph_.values[id].base].overwritten;
  }
  /// Whether `a` is computed before `b`. Nodes must make both.
  [[nodiscard]] bool precedes(ValueId a, ValueId b) const {
    return facts_[a].place < facts_[b].place;
  }
  [[nodiscard]] const std::vector<std::string>& dim_names() const { return graph_.dim_names; }
  /// The first results of this op's nodes so far, in order.
  [[nodiscard]] std::span<const ValueId> results_of(const std::string& op) const;

  /// The node that makes the value. It is null if rules must leave that node alone: a user's kernel
  /// serves it, it has an effect, or it touches a tensor that is overwritten.
  [[nodiscard]] const FlatNode* producer(ValueId id) const;
  /// The same, if the node is this op.
  [[nodiscard]] const FlatNode* producer(ValueId id, std::string_view op) const;
  /// The node that makes the value, even if rules must leave it alone.
  [[nodiscard]] const FlatNode& maker(ValueId id) const { return nodes_[facts_[id].place]; }
  /// The value before any casts from 16 bits to f32, which change nothing.
  [[nodiscard]] ValueId unwidened(ValueId id) const;

  /// The first value that is computed in the same way, or what has replaced that.
  [[nodiscard]] ValueId first_equal(ValueId id) const { return current(facts_[id].equal); }

  /// Its value, if it is a constant of one element.
  std::optional<double> number(ValueId id);
  /// A bound on a constant's finite values. It is infinite where none is known.
  double largest(ValueId id);
  /// A dense copy on the host, if the value is a constant itself and has at most so many elements.
  [[nodiscard]] std::optional<Tensor> contents(ValueId id, std::int64_t most) const;
  /// The elements of a floating constant, or of a reshape of one. A value that still has to be
  /// folded has none yet.
  [[nodiscard]] std::optional<std::vector<float>> elements(ValueId id) const;
  ValueId literal(double number);

  /// Adds one of the graph's own nodes. Returns it, unless it repeats an earlier one or rules must
  /// leave it alone.
  const FlatNode* append(FlatNode node);
  /// Adds a node of a public op with one result, and throws if its shape rule does.
  ValueId add(std::string path, const Op& op, std::vector<ValueId> inputs);
  /// Later nodes read `with` in place of `id`.
  void replace(ValueId id, ValueId with);
  /// Makes setup refuse the sizes that break the condition.
  void require(Condition condition, std::string message);
  /// Puts one node where the last of `parts` stands, and returns it. Returns null and changes
  /// nothing if another node reads a result that would be gone, or would read one too early.
  const FlatNode* fuse(std::vector<const FlatNode*> parts, Fused fused);
  /// Records that the node which makes `id` does the work of `nodes`, for patterns and reports.
  void merge_paths(ValueId id, std::span<const FlatNode* const> nodes);

  /// Puts the nodes back into the graph, those that nothing reads among them.
  void finish();

  /// What is known of the elements of the values so far.
  Formulas formulas{*this};

 private:
  struct Facts {
    FlatNode* producer = nullptr;
    ValueId replacement = no_value;
    ValueId equal = no_value;
    std::size_t place = 0;  ///< Of the node that makes it.
    int uses = 0;
    int uses_so_far = 0;
    bool is_constant = false;
    bool is_shared = false;
  };

  ValueId add_value(FlatValue value);
  void count_uses(const FlatNode& node, int change);
  [[nodiscard]] bool is_closed(std::span<const FlatNode* const> parts, const Fused& fused) const;
  [[nodiscard]] bool is_pure(const FlatNode& node) const;
  /// The value before any views and widening casts.
  [[nodiscard]] ValueId source_of(ValueId id) const;
  [[nodiscard]] ValueId current(ValueId id) const;
  [[nodiscard]] std::string key_of(const FlatNode& node) const;
  [[nodiscard]] Tensor on_host(const Tensor& tensor) const;

  FlatGraph& graph_;
  const Context& context_;
  Repeats repeats_;
  std::size_t old_values_;
  std::deque<FlatNode> nodes_;
  std::vector<Facts> facts_;
  std::unordered_map<std::string, FlatNode*> known_nodes_;
  std::unordered_map<std::string, std::vector<ValueId>> results_;
  std::unordered_map<ValueId, double> numbers_;
};

}  // namespace runner::rewrite
