// Takes a scale of the queries or the keys, and the repetition of keys and values for grouped
// heads, into attention, and pads heads of odd sizes.
#include <cmath>

#include "runner/ops.h"
#include "src/passes/matcher/rule.h"
#include "src/passes/matcher/views.h"

namespace runner::rewrite {
namespace {

/// The queries or the keys may be scaled before they are split into heads.
ValueId with_scale(Match& match, std::size_t operand, const Rearranged& heads) {
  auto op = match.root.op.as<ops::Attention>();
  std::vector<ValueId> inputs = match.root.inputs;
  const double factor = match.number("factor").value_or(1);
  const Dim size = match.graph.shape(inputs[0]).back();
  if (factor == 1 || !(factor > 0) || !size.is_static() ||
      match.graph.type(match["plain"]) != match.graph.type(heads.source) || !match.is_exclusive()) {
    return no_value;
  }
  op.scale = factor * op.scale.value_or(1 / std::sqrt(size.value()));
  if (!std::isnormal(static_cast<float>(*op.scale))) return no_value;
  inputs[operand] = heads.repeat(match, match["plain"]);
  return match.add_main(op, inputs);
}

Rule scale_rule(std::size_t operand) {
  const auto replace = [operand, scaled = product({value("plain")}, "factor")](Match& match) {
    match.claim(match.root);
    const Rearranged heads(match, match.root.inputs[operand]);
    ValueId result = no_value;
    scaled.fits(match, heads.source,
                [&] { return (result = with_scale(match, operand, heads)) != no_value; });
    return result;
  };
  return {.roots = {ops::Attention::name}, .replace = replace};
}

/// Keys or values before each head was repeated for its group of queries.
ValueId unrepeated(Match& match, ValueId id) {
  const Dims whole = match.graph.shape(id);
  const FlatNode* reshape = match.graph.producer(id, ops::Reshape::name);
  const FlatNode* expand =
      match.graph.producer(reshape != nullptr ? reshape->inputs[0] : id, ops::Expand::name);
  if (expand == nullptr) return no_value;
  const Dims once = match.graph.shape(expand->inputs[0]);
  const Dims many = match.graph.shape(expand->outputs[0]);
  if (reshape == nullptr) {
    return once == Dims{whole[0], 1, whole[2], whole[3]} ? expand->inputs[0] : no_value;
  }
  if (many.size() != 5 || once != Dims{whole[0], many[1], 1, whole[2], whole[3]} ||
      many != Dims{whole[0], many[1], many[2], whole[2], whole[3]} ||
      many[1] * many[2] != whole[1]) {
    return no_value;
  }
  return match.reshape(expand->inputs[0], {whole[0], many[1], whole[2], whole[3]});
}

ValueId with_grouped_heads(Match& match) {
  std::vector<ValueId> inputs = match.root.inputs;
  const Dim heads = match.graph.shape(inputs[1])[1];
  for (const std::size_t i : {1, 2}) {
    inputs[i] = unrepeated(match, inputs[i]);
    if (inputs[i] == no_value) return no_value;
  }
  const Dim fewer = match.graph.shape(inputs[1])[1];
  if (fewer == heads || fewer != match.graph.shape(inputs[2])[1]) return no_value;
  return match.add_main(match.root.op, inputs);
}

/// The GPU's quick kernels take heads of whole 16-byte vectors. Zeros change no score.
ValueId with_padded_heads(Match& match) {
  Editor& graph = match.graph;
  std::vector<ValueId> inputs = match.root.inputs;
  const Dim size = graph.shape(inputs[0]).back();
  const Dim value_size = graph.shape(inputs[2]).back();
  if (graph.backend() == Backend::cpu || !size.is_static() || !value_size.is_static() || size == 0)
    return no_value;
  const auto width = static_cast<std::int64_t>(max_alignment / size_of(graph.dtype(inputs[0])));
  for (const std::size_t i : {0, 1, 2}) {
    const std::int64_t own = (i == 2 ? value_size : size).value();
    if (own % width != 0) inputs[i] = match.add(ops::Pad{{0, width - own % width}}, {inputs[i]});
  }
  if (inputs == match.root.inputs) return no_value;
  auto op = match.root.op.as<ops::Attention>();
  op.scale = op.scale.value_or(1 / std::sqrt(size.value()));
  return match.add(ops::Slice{-1, 0, value_size}, {match.add_main(op, inputs)});
}

const RuleSet rules([] {
  return Rules{
      scale_rule(0),
      scale_rule(1),
      {.roots = {ops::Attention::name}, .replace = with_grouped_heads},
      {.roots = {ops::Attention::name}, .replace = with_padded_heads},
  };
});

}  // namespace
}  // namespace runner::rewrite
