// Linears with constant weights on one input become one linear, and views of its columns. This
// looks at the readers of a value, whereas a rule's pattern looks at what a node reads.
#include <algorithm>
#include <map>

#include "runner/ops.h"
#include "src/passes/fuse/steps.h"
#include "src/passes/passes.h"

namespace runner {
namespace {

using rewrite::Editor;
using rewrite::operand;

/// Beyond this, results would live long before their readers, for little gain.
constexpr std::size_t most_siblings = 8;

class SiblingFinder {
 public:
  explicit SiblingFinder(const FlatGraph& graph) : graph_(graph), readers_(graph.values.size()) {
    for (const FlatNode& node : graph.nodes) {
      for (const ValueId id : node.inputs) {
        if (id != no_value) readers_[id].push_back(&node);
      }
      const bool is_view = node.entry != nullptr && node.entry->def.view && !node.dynamic_params;
      if (is_view && node.outputs.size() == 1 && is_constant(node.inputs[0]))
        views_.emplace(node.outputs[0], node);
    }
  }

  /// Each group, under the result of its first linear.
  [[nodiscard]] std::map<ValueId, std::vector<FlatNode>> groups() const {
    std::map<ValueId, std::vector<FlatNode>> all;
    for (ValueId input = 0; input < std::ssize(readers_); ++input) {
      std::vector<FlatNode> group;
      for (const FlatNode* node : readers_[input]) {
        if (group.size() < most_siblings && node->inputs[0] == input && may_merge(*node)) {
          group.push_back(*node);
        }
      }
      if (group.size() > 1) all[group[0].outputs[0]] = group;
    }
    return all;
  }

  /// A weight may be a view, such as a transpose, that the graph makes only after the first
  /// sibling.
  ValueId made_now(Editor& editor, ValueId id) const {
    const auto view = views_.find(id);
    if (view == views_.end()) return id;
    return editor.add(view->second.path, view->second.op, view->second.inputs);
  }

 private:
  [[nodiscard]] bool is_constant(ValueId id) const {
    return id == no_value || graph_.values[id].kind == GraphData::Kind::constant;
  }

  /// Null unless one node reads the result, and only built-in kernels serve that node.
  [[nodiscard]] const FlatNode* only_reader(const FlatNode& node) const {
    const std::vector<const FlatNode*>& all = readers_[node.outputs[0]];
    const bool is_one = all.size() == 1 && all[0]->entry != nullptr && all[0]->entry->is_builtin();
    return is_one ? all[0] : nullptr;
  }

  /// Whether the linear's kernel could do more on its own. An activation that gates is no loss.
  [[nodiscard]] bool has_epilogue(const FlatNode& linear) const {
    const FlatNode* next = only_reader(linear);
    if (next == nullptr) return false;
    if (rewrite::activation_of(next->op) == Activation::none)
      return next->op.name == ops::Add::name;
    const FlatNode* after = only_reader(*next);
    return after == nullptr || after->op.name != ops::Mul::name;
  }

  [[nodiscard]] bool may_merge(const FlatNode& node) const {
    if (node.entry == nullptr || node.op.name != ops::Linear::name) return false;
    const auto is_weight = [&](ValueId id) { return is_constant(id) || views_.contains(id); };
    const ValueId base = graph_.values[node.inputs[0]].base;
    return is_weight(node.inputs[1]) && is_weight(operand(node, 2)) && !is_constant(base) &&
           !graph_.values[base].overwritten && !graph_.values[node.outputs[0]].overwritten &&
           !has_epilogue(node);
  }

  const FlatGraph& graph_;
  std::vector<std::vector<const FlatNode*>> readers_;
  std::map<ValueId, FlatNode> views_;  ///< Those of constants.
};

void merge(Editor& editor, const SiblingFinder& finder, const std::vector<FlatNode>& siblings) {
  const FlatNode& first = siblings.front();
  const bool biased = std::ranges::any_of(
      siblings, [](const FlatNode& node) { return operand(node, 2) != no_value; });
  std::vector<const FlatNode*> nodes;
  std::vector<ValueId> weights;
  std::vector<ValueId> biases;
  for (const FlatNode& node : siblings) {
    nodes.push_back(&node);
    weights.push_back(finder.made_now(editor, node.inputs[1]));
    biases.push_back(finder.made_now(editor, operand(node, 2)));
    if (!biased || biases.back() != no_value) continue;
    const ValueType weight = editor.type(weights.back());
    biases.back() =
        editor.add(node.path + ":no_bias", ops::Full{{weight.shape[0]}, 0, weight.dtype}, {});
  }
  const ValueId weight = editor.add(first.path + ":weights", ops::Concat{}, weights);
  const ValueId bias =
      biased ? editor.add(first.path + ":biases", ops::Concat{}, biases) : no_value;
  const ValueId all = editor.add(first.path, ops::Linear{}, {first.inputs[0], weight, bias});
  editor.merge_paths(all, nodes);
  Dim start = 0;
  for (const FlatNode& node : siblings) {
    const Dim columns = editor.shape(node.inputs[1])[0];
    editor.replace(node.outputs[0], editor.add(node.path, ops::Narrow{-1, start, columns}, {all}));
    start = start + columns;
  }
}

}  // namespace

FlatGraph merge_sibling_linears(FlatGraph graph, const Context& context) {
  // A user's kernel for `concat` would keep the weights from being joined ahead of time.
  for (const std::string_view op : {ops::Linear::name, ops::Concat::name}) {
    if (!graph.registry->public_op(op).is_builtin()) return graph;
  }
  const SiblingFinder finder(graph);
  const auto groups = finder.groups();
  if (groups.empty()) return graph;
  Editor editor(graph, context);
  for (FlatNode& node : graph.nodes) {
    const auto group = node.outputs.empty() ? groups.end() : groups.find(node.outputs[0]);
    if (group != groups.end()) merge(editor, finder, group->second);
    editor.append(std::move(node));
  }
  editor.finish();
  return graph;
}

}  // namespace runner
