// Folds a batch norm into the convolution or the linear before it, which gets the weight `w *
// scale` and the bias `(b - mean) * scale + shift`. Any other becomes elementwise steps, which can
// join a chain. The terms are computed in f32, once, when the constants are folded.
#include <algorithm>

#include "runner/ops.h"
#include "src/passes/matcher/rule.h"
#include "src/passes/simplify/scaled_weights.h"

namespace runner::rewrite {
namespace {

bool has_constant_terms(const Editor& graph, const FlatNode& node) {
  return std::all_of(node.inputs.begin() + 1, node.inputs.end(),
                     [&](ValueId id) { return id == no_value || graph.is_constant(id); });
}

/// The convolution or the linear whose filters are the norm's channels, if its terms are constant.
const FlatNode* layer_before(Match& match) {
  const Editor& graph = match.graph;
  const ValueId input = match.root.inputs[0];
  const FlatNode* reshape = graph.producer(input, ops::Reshape::name);
  const FlatNode* node = graph.producer(reshape != nullptr ? reshape->inputs[0] : input);
  if (node == nullptr || !has_constant_terms(graph, *node) || graph.uses(input) > 1 ||
      graph.uses(node->outputs[0]) > 1) {
    return nullptr;
  }
  const bool is_linear = node->op.name == ops::Linear::name;
  if (!is_linear && (reshape != nullptr || !node->entry->traits.is_convolution)) return nullptr;
  const Dims weight = graph.shape(node->inputs[1]);
  // Without a batch axis, the norm's channels are not the convolution's.
  const bool channels_agree =
      std::ssize(weight) == graph.rank(input) && (!is_linear || graph.shape(input)[1] == weight[0]);
  if (!channels_agree || weight[0] == 0 || weight[1] == 0) return nullptr;
  if (reshape != nullptr) match.claim(*reshape);
  match.claim(*node);
  return node;
}

ValueId scaled_weight(Match& match, const FlatNode& conv, ValueId scale) {
  const Dims shape = match.graph.shape(conv.inputs[1]);
  Dims split{shape[0], -1};
  Dims per_channel{shape[0], 1};
  if (conv.op.name == ops::ConvTranspose2d::name) {
    const std::int64_t groups = conv.op.as<ops::ConvTranspose2d>().groups;
    split = {groups, shape[0] / groups, shape[1], -1};
    per_channel = {groups, 1, shape[1], 1};
  }
  const ValueId filters = match.reshape(match.cast(conv.inputs[1], DType::f32), split);
  return match.reshape(match.add(ops::Mul{}, {filters, match.reshape(scale, per_channel)}), shape);
}

/// Whether the new weight and bias fit their type.
bool fits_type(Match& match, ValueId weight, ValueId bias) {
  const std::size_t channels = match.graph.shape(match["mean"])[0].value();
  const auto read = [&](ValueId id, float otherwise) -> std::optional<std::vector<float>> {
    return id == no_value ? std::vector(channels, otherwise) : match.graph.elements(id);
  };
  const auto mean = read(match["mean"], 0);
  const auto variance = read(match["variance"], 1);
  const auto shift = read(match["shift"], 0);
  auto scales = read(match["gain"], 1);
  auto biases = read(bias, 0);
  if (!mean || !variance || !shift || !scales || !biases) return false;
  const auto eps = static_cast<float>(match.root.op.as<ops::BatchNorm>().eps);
  for (std::size_t i = 0; i < channels; ++i) {
    scales->at(i) /= std::sqrt(variance->at(i) + eps);
    biases->at(i) = (biases->at(i) - mean->at(i)) * scales->at(i) + shift->at(i);
  }
  return largest_of(*biases) <= greatest_finite(match.graph.dtype(weight)) &&
         may_scale(match.graph, weight, largest_of(*scales));
}

/// The scale and the shift that the norm applies to a sum without `old_bias`.
std::pair<ValueId, ValueId> terms_of(Match& match, ValueId old_bias) {
  const auto wide = [&](ValueId id, double otherwise = 0) {
    return id == no_value ? match.graph.literal(otherwise) : match.cast(id, DType::f32);
  };
  const ValueId eps = match.graph.literal(match.root.op.as<ops::BatchNorm>().eps);
  const ValueId variance = match.add(ops::Add{}, {wide(match["variance"]), eps});
  const ValueId scale =
      match.add(ops::Div{}, {wide(match["gain"], 1), match.add(ops::Sqrt{}, {variance})});

  ValueId bias = match.add(ops::Sub{}, {wide(old_bias), wide(match["mean"])});
  bias = match.add(ops::Mul{}, {bias, scale});
  if (match["shift"] != no_value) bias = match.add(ops::Add{}, {bias, wide(match["shift"])});
  return {scale, bias};
}

ValueId folded(Match& match, const FlatNode& layer) {
  const ValueId old_bias = layer.inputs.size() > 2 ? layer.inputs[2] : no_value;
  if (!fits_type(match, layer.inputs[1], old_bias)) return no_value;
  const auto [scale, bias] = terms_of(match, old_bias);
  const DType dtype = match.graph.dtype(layer.inputs[1]);
  const ValueId weight = match.cast(scaled_weight(match, layer, scale), dtype);
  return match.reshape(
      match.add_main(layer.op, {layer.inputs[0], weight, match.cast(bias, dtype)}, &layer),
      match.graph.shape(match.result()));
}

ValueId as_steps(Match& match) {
  const ValueId x = match["x"];
  const DType dtype = match.graph.dtype(x);
  Dims by_channel(match.graph.rank(x) - 1, 1);
  by_channel[0] = match.graph.shape(match["mean"])[0];
  const auto [scale, shift] = terms_of(match, no_value);
  const std::vector terms{match.add(ops::Mul{}, {x, match.reshape(scale, by_channel)}),
                          match.reshape(shift, by_channel)};
  if (dtype == DType::f32) return match.add_main(ops::Add{}, terms);
  return match.add_main(ops::Cast{dtype}, {match.add(ops::Add{}, terms)});
}

ValueId rewritten(Match& match) {
  if (!has_constant_terms(match.graph, match.root)) return no_value;
  const FlatNode* layer = layer_before(match);
  return layer != nullptr ? folded(match, *layer) : as_steps(match);
}

const RuleSet rules([] {
  return Rules{
      {.roots = {ops::BatchNorm::name},
       .pattern = root_with({any("x"), any("mean"), any("variance"), any("gain"), any("shift")}),
       .replace = rewritten}};
});

}  // namespace
}  // namespace runner::rewrite
