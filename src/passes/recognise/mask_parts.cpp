#include "src/passes/recognise/mask_parts.h"

#include <algorithm>
#include <cmath>

#include "runner/ops.h"
#include "src/passes/matcher/rule.h"
#include "src/passes/recognise/hidden_scores.h"

namespace runner::rewrite {
namespace {

constexpr std::size_t mask_operand = 5;
constexpr int most_depth = 6;

/// The shape with as many axes as the scores have.
Dims score_shape(const Editor& graph, ValueId id) {
  Dims shape = graph.shape(id);
  shape.insert(shape.begin(), 4 - shape.size(), 1);
  return shape;
}

/// Rebuilds a mask for its first period alone.
class Period {
 public:
  explicit Period(Match& match) : match_(match) {}

  /// Whether the value is the same for all sequences, or repeats with the one period of them all.
  bool repeats(ValueId id, int depth = 0) {
    if (id == no_value || score_shape(match_.graph, id)[0] == 1) return true;
    if (const FlatNode* expand = tiling_of(id)) {
      const Dim own = match_.graph.shape(expand->outputs[0])[1];
      return own.is_static() && own.value() > 1 && std::exchange(size, own).value_or(own) == own;
    }
    const FlatNode* node = match_.graph.producer(id);
    return node != nullptr && is_elementwise(*node->entry) && depth < most_depth &&
           std::ranges::all_of(
               node->inputs, [&](ValueId input) { return repeats(input, depth + 1); });
  }

  ValueId first(ValueId id) {
    if (id == no_value || score_shape(match_.graph, id)[0] == 1) return id;
    if (const FlatNode* expand = tiling_of(id)) {
      Dims once = match_.graph.shape(expand->outputs[0]);
      once[0] = 1;
      return match_.reshape(match_.expand(expand->inputs[0], once),
                            Dims(once.begin() + 1, once.end()));
    }
    const FlatNode& node = *match_.graph.producer(id);
    std::vector<ValueId> inputs = node.inputs;
    for (ValueId& input : inputs) input = first(input);
    return match_.add(node.op, inputs);
  }

  std::optional<Dim> size;

 private:
  /// For a reshape of [repeats, period, ...] to [batch, ...], the `expand` that makes the repeats.
  [[nodiscard]] const FlatNode* tiling_of(ValueId id) const {
    const Editor& graph = match_.graph;
    const FlatNode* reshape = graph.producer(id, ops::Reshape::name);
    const FlatNode* expand =
        reshape ? graph.producer(reshape->inputs[0], ops::Expand::name) : nullptr;
    if (expand == nullptr) return nullptr;
    const Dims source = graph.shape(expand->inputs[0]);
    const Dims tiled = graph.shape(expand->outputs[0]);
    const Dims merged = graph.shape(id);
    const bool fits = tiled.size() == 5 && merged.size() == 4 &&
                      (source.size() < 5 || source[0] == 1) &&
                      std::equal(merged.begin() + 1, merged.end(), tiled.begin() + 2);
    return fits ? expand : nullptr;
  }

  Match& match_;
};

/// A bound on the finite values of a bias that is a constant, or is looked up in one.
double largest_of(Editor& graph, ValueId bias) {
  for (int depth = 0; depth < 2 * most_depth; ++depth) {
    const FlatNode* node = graph.producer(bias);
    if (node == nullptr) break;
    const std::string& op = node->op.name;
    if (op == ops::Embedding::name) {
      bias = node->inputs[1];
    } else if (node->entry->def.view || op == ops::Cast::name || op == ops::IndexSelect::name) {
      bias = node->inputs[0];
    } else {
      break;
    }
  }
  return graph.largest(bias);
}

/// The term that hides keys in where(shown, bias, fill), and the bias. Nothing if adding that term
/// would not round the bias away, as where the bias hides keys itself.
std::optional<std::pair<ValueId, ValueId>> terms_of_where(Match& match, const FlatNode& where) {
  Editor& graph = match.graph;
  const DType dtype = graph.dtype(where.outputs[0]);
  for (const std::size_t kept : {1, 2}) {
    const double fill = rounded(dtype, graph.number(where.inputs[3 - kept]).value_or(0));
    if (!(fill <= absorbing_bias) || graph.dtype(where.inputs[kept]) != dtype) continue;
    if (std::isfinite(fill) && largest_of(graph, where.inputs[kept]) >= -most_hidden_score)
      continue;
    std::vector inputs{where.inputs[0], graph.literal(fill), graph.literal(fill)};
    inputs[kept] = graph.literal(0);
    return std::pair(match.add(ops::Where{}, inputs), where.inputs[kept]);
  }
  return std::nullopt;
}

}  // namespace

ValueId with_periodic_mask(Match& match) {
  std::vector<ValueId> inputs = match.root.inputs;
  Period period(match);
  if (inputs.size() <= mask_operand || !period.repeats(inputs[mask_operand]) || !period.size)
    return no_value;
  inputs[mask_operand] = period.first(inputs[mask_operand]);
  return match.add_main(match.root.op, inputs);
}

ValueId with_two_masks(Match& match) {
  Editor& graph = match.graph;
  std::vector<ValueId> inputs = match.root.inputs;
  const FlatNode* node =
      inputs.size() == mask_operand + 1 ? graph.producer(inputs.back()) : nullptr;
  if (node == nullptr) return no_value;
  const Dim batch = graph.shape(inputs[0])[0];
  const auto are_apart = [&](ValueId keys, ValueId shared) {
    const Dims own = score_shape(graph, keys);
    const Dims other = score_shape(graph, shared);
    return own[0] == batch && own[1] == 1 && own[2] == 1 && other[0] == 1 && other[2] != 1;
  };
  std::optional<std::pair<ValueId, ValueId>> parts;
  if (node->op.name == ops::Where::name) {
    if (are_apart(node->inputs[0], node->inputs[1]) || are_apart(node->inputs[0], node->inputs[2]))
      parts = terms_of_where(match, *node);
  } else if (node->op == ops::Add{} || node->op.name == ops::LogicalAnd::name) {
    const DType dtype = graph.dtype(inputs.back());
    const bool adds_truths = node->op == ops::Add{} && dtype == DType::boolean;
    for (const std::size_t keys : {0, 1}) {
      if (!adds_truths && graph.dtype(node->inputs[0]) == dtype &&
          graph.dtype(node->inputs[1]) == dtype &&
          are_apart(node->inputs[keys], node->inputs[1 - keys])) {
        parts = {node->inputs[keys], node->inputs[1 - keys]};
      }
    }
  }
  if (!parts) return no_value;
  inputs.back() = parts->second;
  inputs.push_back(parts->first);
  return match.add_main(match.root.op, inputs);
}

}  // namespace runner::rewrite
