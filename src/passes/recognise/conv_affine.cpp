// Folds a scale or a shift for each channel, as in a frozen batch norm, into the convolution before
// it. The new weight and bias are computed in f32, once, when the constants are folded.
#include "runner/ops.h"
#include "src/passes/matcher/rule.h"
#include "src/passes/simplify/scaled_weights.h"

namespace runner::rewrite {
namespace {

/// Whether "term" is a constant that varies along the filters alone.
bool is_by_filter(Match& match) {
  const Dims filters = match.graph.shape(match["weight"]);
  Dims own = match.graph.shape(match["term"]);
  if (!match.graph.is_constant(match["term"]) || own.size() > filters.size() || filters[0] == 0) {
    return false;
  }
  own.insert(own.begin(), filters.size() - own.size(), 1);
  Dims wanted(filters.size(), 1);
  wanted[1] = filters[0];
  return own == wanted && match.graph.rank(match["x"]) == std::ssize(filters);
}

/// Whether the new weight and bias fit their type.
bool fits_type(Match& match, bool scales) {
  Editor& graph = match.graph;
  std::optional<std::vector<float>> terms = graph.elements(match["term"]);
  if (!terms) return false;
  if (match.root.op.name == ops::Div::name) {
    for (float& term : *terms) term = 1 / term;
  }
  double largest = largest_of(*terms);
  if (scales && !may_scale(graph, match["weight"], largest)) return false;
  if (graph.dtype(match["weight"]) != DType::f16) return std::isfinite(largest);
  const double bias = match["bias"] == no_value ? 0 : graph.largest(match["bias"]);
  largest = scales ? bias * largest : bias + largest * std::abs(match.root.op.as<ops::Add>().alpha);
  return largest <= greatest_finite(DType::f16);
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
  const Op& step = match.root.op;
  const bool scales = step.name == ops::Mul::name || step.name == ops::Div::name;
  if (!is_by_filter(match) || !fits_type(match, scales)) return no_value;
  const ValueId term = match.reshape(match.cast(match["term"], DType::f32), {-1});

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
