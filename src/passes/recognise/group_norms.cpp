// Recognises a group norm as ONNX files have it: a norm of reshaped groups, and then a scale and a
// shift for each channel.
#include "runner/ops.h"
#include "src/passes/fuse/steps.h"
#include "src/passes/matcher/rule.h"

namespace runner::rewrite {
namespace {

ValueId on_whole_images(Match& match) {
  const FlatNode& norm = match.node("norm");
  const Dims shape = match.graph.shape(match["x"]);
  const Dims split = match.graph.shape(match["norm"]);
  const Dim groups = norm.op.as<ops::GroupNorm>().num_groups;
  if (shape != match.graph.shape(match.result()) || shape.size() < 2 || shape[0] != split[0] ||
      split[1] != groups || shape[1] % groups != 0) {
    return no_value;
  }
  std::vector inputs{match["x"], match["weight"], match["bias"]};
  for (ValueId& term : std::span(inputs).subspan(1)) {
    if (term == no_value) continue;
    term = match.expand(match.reshape(term, {groups, 1}), {groups, shape[1] / groups});
    term = match.reshape(term, {shape[1]});
  }
  return match.add_main(norm.op, inputs, &norm);
}

ValueId with_term(Match& match) {
  Editor& graph = match.graph;
  const FlatNode& norm = match.node("norm");
  const ValueType type = graph.type(match["norm"]);
  Dims by_channel(type.shape.size(), 1);
  by_channel[1] = type.shape[1];
  Dims own = graph.shape(match["term"]);
  if (own.size() + 1 == by_channel.size()) own.insert(own.begin(), 1);
  const auto is_known = [&](ValueId id) { return id == no_value || graph.is_constant(id); };
  if (own != by_channel || type != graph.type(match.result()) || !is_known(match["term"]) ||
      !is_known(operand(norm, 1)) || !is_known(operand(norm, 2)) ||
      (match.root.op != ops::Add{} && match.root.op != ops::Mul{})) {
    return no_value;
  }
  const ValueId term = match.reshape(match.cast(match["term"], DType::f32), {type.shape[1]});
  std::vector inputs{norm.inputs[0], operand(norm, 1), operand(norm, 2)};
  const bool scales = match.root.op == ops::Mul{};
  for (const std::size_t i : {1, 2}) {
    if (inputs[i] == no_value) {
      if (scales == (i == 1)) inputs[i] = term;
      continue;
    }
    inputs[i] = match.cast(inputs[i], DType::f32);
    if (scales || i == 2) inputs[i] = match.add(match.root.op, {inputs[i], term});
  }
  return match.add_main(norm.op, inputs, &norm);
}

const RuleSet rules([] {
  const auto norm_of = [](const Pattern& x) {
    return named("norm", exactly(ops::GroupNorm::name, {x, any("weight"), any("bias")}));
  };
  Rules all{{.roots = {ops::Reshape::name},
             .needs = ops::GroupNorm::name,
             .pattern = root_with({norm_of(exactly(ops::Reshape::name, {any("x")}))}),
             .replace = on_whole_images}};
  for (const auto step : {ops::Mul::name, ops::Add::name}) {
    all.push_back({.roots = {step},
                   .needs = ops::GroupNorm::name,
                   .pattern = exactly(step, {norm_of(any("x")), value("term")}),
                   .replace = with_term});
  }
  return all;
});

}  // namespace
}  // namespace runner::rewrite
