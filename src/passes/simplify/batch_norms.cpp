// Folds a batch norm into the convolution before it, which gets the weight `w * scale` and the bias
// `(b - mean) * scale + shift`. Those are computed in f32, once, when the constants are folded.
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

bool is_foldable_conv(Match& match, const FlatNode& node) {
  if (!node.entry->traits.is_convolution || !has_constant_terms(match.graph, node)) return false;
  // Without a batch axis, the norm's channels are not the convolution's.
  const Dims weight = match.graph.shape(node.inputs[1]);
  return std::ssize(weight) == match.graph.rank(node.inputs[0]) && weight[0] != 0 && weight[1] != 0;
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

ValueId folded(Match& match) {
  const FlatNode& conv = match.node("conv");
  const ValueId old_bias = conv.inputs.size() > 2 ? conv.inputs[2] : no_value;
  if (!has_constant_terms(match.graph, match.root) || !fits_type(match, conv.inputs[1], old_bias)) {
    return no_value;
  }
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

  const DType dtype = match.graph.dtype(conv.inputs[1]);
  const ValueId weight = match.cast(scaled_weight(match, conv, scale), dtype);
  return match.add_main(conv.op, {conv.inputs[0], weight, match.cast(bias, dtype)}, &conv);
}

const RuleSet rules([] {
  return Rules{{.roots = {ops::BatchNorm::name},
                .pattern = root_with({result_of("conv", is_foldable_conv), any("mean"),
                                      any("variance"), any("gain"), any("shift")}),
                .replace = folded}};
});

}  // namespace
}  // namespace runner::rewrite
