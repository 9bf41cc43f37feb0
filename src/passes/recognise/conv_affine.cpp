// Folds a scale or a shift for each channel, as in a frozen batch norm, into the convolution before
// it. The new weight and bias are computed in f32, once, when the constants are folded.
#include "runner/ops.h"
#include "src/passes/matcher/rule.h"

namespace runner::rewrite {
namespace {

/// The constant "term" in f32 with one element for each filter, if it varies along those alone.
ValueId by_filter(Match& match) {
  const ValueId term = match["term"];
  const Dims filters = match.graph.shape(match["weight"]);
  Dims own = match.graph.shape(term);
  if (!match.graph.is_constant(term) || own.size() > filters.size() || filters[0] == 0) {
    return no_value;
  }
  own.insert(own.begin(), filters.size() - own.size(), 1);
  Dims wanted(filters.size(), 1);
  wanted[1] = filters[0];
  return own == wanted ? match.reshape(match.cast(term, DType::f32), {filters[0]}) : no_value;
}

ValueId folded(Match& match) {
  const FlatNode& conv = match.node("conv");
  const DType dtype = match.graph.dtype(match["conv"]);
  ValueId weight = match["weight"];
  ValueId bias = match["bias"];
  const bool is_known =
      match.graph.is_constant(weight) && (bias == no_value || match.graph.is_constant(bias));
  // A result in f32 may be one that the convolution's type cannot hold.
  if (!is_known || match.graph.dtype(match.result()) != dtype) return no_value;
  const ValueId term = by_filter(match);
  if (term == no_value) return no_value;

  const Op& step = match.root.op;
  const bool scales = step.name == ops::Mul::name || step.name == ops::Div::name;
  if (scales) {
    Dims column(match.graph.rank(weight), 1);
    column[0] = match.graph.shape(weight)[0];
    const ValueId wide = match.cast(weight, DType::f32);
    weight = match.cast(match.add(step, {wide, match.reshape(term, column)}), dtype);
  }
  if (bias != no_value || !scales) {
    const ValueId wide = bias == no_value ? match.graph.literal(0) : match.cast(bias, DType::f32);
    bias = match.cast(match.add(step, {wide, term}), dtype);
  }
  return match.add_main(conv.op, {match["x"], weight, bias}, &conv);
}

const RuleSet rules([] {
  Rules all;
  for (const std::string_view name : {ops::Conv1d::name, ops::Conv2d::name}) {
    const Pattern conv = named("conv", exactly(name, {any("x"), any("weight"), any("bias")}));
    for (const auto step : {ops::Mul::name, ops::Div::name, ops::Add::name, ops::Sub::name}) {
      all.push_back({.roots = {step},
                     .needs = name,
                     .pattern = exactly(step, {conv, value("term")}),
                     .replace = folded});
    }
  }
  return all;
});

}  // namespace
}  // namespace runner::rewrite
