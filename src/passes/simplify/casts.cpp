// Removes casts that change nothing, and those around an op that computes in f32 anyway.
#include "runner/ops.h"
#include "src/base/finite_range.h"
#include "src/passes/matcher/rule.h"

namespace runner::rewrite {
namespace {

ValueId without_widening(Match& match) {
  const ValueId source = match.graph.unwidened(match.root.inputs[0]);
  if (match.graph.dtype(source) == match.graph.dtype(match.result())) return source;
  return source == match.root.inputs[0] ? no_value : match.add_main(match.root.op, {source});
}

/// Behind a view, a cast to f32 hides from its readers' patterns and cannot join their chains.
ValueId widened_after_view(Match& match) {
  const ValueId source = match.graph.unwidened(match.root.inputs[0]);
  if (source == match.root.inputs[0] || match.graph.is_constant(source)) return no_value;
  return match.add_main(ops::Cast{DType::f32}, {match.add(match.root.op, {source})},
                        match.graph.producer(match.root.inputs[0]));
}

ValueId floating_range(Match& match) {
  auto range = match.node("range").op.as<ops::Arange>();
  const ValueType wanted = match.graph.type(match.result());
  if (range.dtype != DType::i64 || wanted.dtype != DType::f32) return no_value;
  range.dtype = wanted.dtype;
  return match.reshape(match.add_main(range, {}), wanted.shape);
}

/// cast(op(cast(x, f32)), type of x) is op(x), but for the rounding of a norm's weights.
ValueId in_16_bits(Match& match) {
  const FlatNode* node = match.graph.producer(match.root.inputs[0]);
  const DType dtype = match.graph.dtype(match.result());
  if (node == nullptr || node->inputs.empty() || match.graph.uses(node->outputs[0]) > 1) {
    return no_value;
  }
  const bool is_norm = node->entry->traits.role == Role::norm;
  std::vector<ValueId> inputs = node->inputs;
  inputs[0] = match.graph.unwidened(inputs[0]);
  if (!node->entry->traits.rounds_once || inputs[0] == node->inputs[0] ||
      match.graph.dtype(inputs[0]) != dtype) {
    return no_value;
  }
  for (std::size_t i = 1; is_norm && i < inputs.size(); ++i) {
    if (inputs[i] == no_value) continue;
    inputs[i] = match.graph.unwidened(inputs[i]);
    if (match.graph.dtype(inputs[i]) == dtype) continue;
    if (!(match.graph.largest(inputs[i]) <= greatest_finite(dtype))) return no_value;
    inputs[i] = match.cast(inputs[i], dtype);
  }
  match.claim(*node);
  return match.add_main(node->op, inputs, node);
}

const RuleSet rules([] {
  const Pattern cast = exactly(ops::Cast::name, {any("x")});
  const Pattern range = named("range", exactly(ops::Arange::name, {}));
  const auto view_of_cast = [&](std::string_view view) {
    return Rule{.roots = {view}, .pattern = exactly(view, {cast}), .replace = widened_after_view};
  };
  return Rules{
      {.roots = {ops::Cast::name}, .pattern = cast, .replace = without_widening},
      {.roots = {ops::Cast::name}, .pattern = cast, .replace = in_16_bits},
      {.roots = {ops::Cast::name},
       .pattern = exactly(ops::Cast::name, {either({range, exactly(ops::Reshape::name, {range})})}),
       .replace = floating_range,
       .shares = true},
      view_of_cast(ops::Permute::name),
      view_of_cast(ops::Transpose::name),
  };
});

}  // namespace
}  // namespace runner::rewrite
