// Linears with constant weights on one input become one linear, and views of its columns.
// Quantised weights of one format are joined as they are. This looks at the readers of a value,
// whereas a rule's pattern looks at what a node reads.
#include <algorithm>
#include <map>

#include "runner/ops.h"
#include "runner/ops/quantized.h"
#include "src/passes/fuse/steps.h"
#include "src/passes/passes.h"

namespace runner {
namespace {

using rewrite::Editor;
using rewrite::operand;

/// Beyond this, results would live long before their readers, for little gain.
constexpr std::size_t most_siblings = 8;

/// A `linear` or a `scaled_linear`, with the operands that have a row for each of its columns.
struct Sibling {
  FlatNode node;
  std::vector<ValueId> weight;  ///< The weight, and any scales and zero points.
  ValueId bias;
};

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
      if (node.op.name == ops::Dequantize::name && node.entry->is_builtin())
        quantised_.emplace(node.outputs[0], node.inputs);
    }
  }

  /// Each group, under the result of its first linear.
  [[nodiscard]] std::map<ValueId, std::vector<Sibling>> groups() const {
    std::map<ValueId, std::vector<Sibling>> all;
    for (ValueId input = 0; input < std::ssize(readers_); ++input) {
      std::vector<Sibling> group;
      for (const FlatNode* node : readers_[input]) {
        if (group.size() == most_siblings || node->inputs[0] != input) continue;
        std::optional<Sibling> own = sibling_of(*node);
        if (own && (group.empty() || are_alike(group[0], *own))) group.push_back(std::move(*own));
      }
      if (group.size() > 1) all[group[0].node.outputs[0]] = group;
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

  [[nodiscard]] std::optional<Sibling> sibling_of(const FlatNode& node) const {
    const bool is_scaled = node.op.name == ops::ScaledLinear::name;
    if (node.entry == nullptr || !node.entry->is_builtin() ||
        (node.op.name != ops::Linear::name && !is_scaled)) {
      return {};
    }
    // cuBLASLt would decline the whole for the sake of one such.
    if (is_scaled && graph_.values[node.outputs[0]].type.shape.back() % 8 != 0) return {};
    Sibling own{node, {node.inputs[1]}, operand(node, is_scaled ? 4 : 2)};
    if (is_scaled) own.weight.push_back(node.inputs[3]);
    if (quantised_.contains(node.inputs[1])) own.weight = quantised_.at(node.inputs[1]);
    std::erase(own.weight, no_value);
    const auto is_weight = [&](ValueId id) { return is_constant(id) || views_.contains(id); };
    const ValueId base = graph_.values[node.inputs[0]].base;
    const bool may_merge = std::ranges::all_of(own.weight, is_weight) && is_weight(own.bias) &&
                           !is_constant(base) && !graph_.values[base].overwritten &&
                           !graph_.values[node.outputs[0]].overwritten && !has_epilogue(node);
    return may_merge ? std::optional(std::move(own)) : std::nullopt;
  }

  [[nodiscard]] bool are_alike(const Sibling& a, const Sibling& b) const {
    const auto rows_agree = [&](ValueId one, ValueId other) {
      const ValueType& type = graph_.values[one].type;
      return type.dtype == graph_.values[other].type.dtype &&
             type.shape.back() == graph_.values[other].type.shape.back();
    };
    return a.node.op == b.node.op && std::ranges::equal(a.weight, b.weight, rows_agree) &&
           (a.node.op.name == ops::Linear::name || a.node.inputs[2] == b.node.inputs[2]);
  }

  const FlatGraph& graph_;
  std::vector<std::vector<const FlatNode*>> readers_;
  std::map<ValueId, FlatNode> views_;                  ///< Those of constants.
  std::map<ValueId, std::vector<ValueId>> quantised_;  ///< The operands of each `dequantize`.
};

void merge(Editor& editor, const SiblingFinder& finder, const std::vector<Sibling>& siblings) {
  const FlatNode& first = siblings.front().node;
  const bool biased =
      std::ranges::any_of(siblings, [](const Sibling& own) { return own.bias != no_value; });
  std::vector<const FlatNode*> nodes;
  std::vector<std::vector<ValueId>> pieces(siblings.front().weight.size());
  std::vector<ValueId> biases;
  for (const auto& [node, weight, bias] : siblings) {
    nodes.push_back(&node);
    for (std::size_t i = 0; i < weight.size(); ++i)
      pieces[i].push_back(finder.made_now(editor, weight[i]));
    biases.push_back(finder.made_now(editor, bias));
    if (!biased || biases.back() != no_value) continue;
    const ops::Full zeros{{editor.shape(weight[0])[0]}, 0, editor.dtype(node.outputs[0])};
    biases.back() = editor.add(node.path + ":no_bias", zeros, {});
  }
  constexpr std::array names{":weights", ":scales", ":zero_points"};
  std::vector<ValueId> weight(pieces.size());
  for (std::size_t i = 0; i < pieces.size(); ++i)
    weight[i] = editor.add(first.path + names.at(i), ops::Concat{}, pieces[i]);
  const ValueId bias =
      biased ? editor.add(first.path + ":biases", ops::Concat{}, biases) : no_value;
  std::vector operands{first.inputs[0], weight[0], bias};
  if (first.op.name == ops::ScaledLinear::name) {
    operands.insert(operands.begin() + 2, {first.inputs[2], weight[1]});
  } else if (weight.size() > 1) {
    operands[1] = editor.add(first.path + ":dequantize", ops::Dequantize{}, weight);
  }
  const ValueId all = editor.add(first.path, first.op, operands);
  editor.merge_paths(all, nodes);
  Dim start = 0;
  for (const FlatNode* node : nodes) {
    const Dim columns = editor.shape(node->inputs[1])[0];
    editor.replace(node->outputs[0],
                   editor.add(node->path, ops::Narrow{-1, start, columns}, {all}));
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
