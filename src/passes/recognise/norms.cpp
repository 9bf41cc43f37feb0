// Recognises RMS norms and layer norms over the last axis that are written out. One rule finds the
// division by the root mean square; the others then take in the centring, the weight and the bias.
#include <cmath>

#include "runner/ops.h"
#include "src/passes/matcher/rule.h"
#include "src/passes/matcher/views.h"

namespace runner::rewrite {
namespace {

/// Whether the node's result has one element for each row of "x", in a place that broadcasts to it.
bool has_one_column(const Match& match, ValueId id) {
  Dims rows = match.graph.shape(match["x"]);
  if (rows.empty()) return false;
  rows.back() = 1;
  return match.graph.shape(id) == rows;
}

/// A reduction of the last axis that keeps that axis or gets it back, bound to `name`.
Pattern of_rows(std::string_view name, std::string_view reduction, const Pattern& operand) {
  const Pattern reduced = op(reduction, {operand}, [](Match& match, const FlatNode& node) {
    return is_over_last_axis(match, node) &&
           (node.op.name != ops::Var::name || node.op.as<ops::Var>().correction == 0);
  });
  return named(name, either({reduced, reshaped(reduced)}));
}

/// Emits a norm in a type that holds all its operands, and casts its result to the root's.
ValueId add_norm(Match& match, const Op& norm, std::vector<ValueId> inputs,
                 const FlatNode* namesake = nullptr) {
  const DType wanted = match.graph.dtype(match.result());
  DType dtype = wanted;
  for (const ValueId id : inputs) {
    if (id != no_value) dtype = promote(dtype, match.graph.dtype(id));
  }
  for (ValueId& id : inputs) id = match.cast(id, dtype);
  return match.cast(match.add_main(norm, std::move(inputs), namesake), wanted);
}

/// The value as a weight of the norm of "x", if it varies along the last axis alone.
ValueId as_row(Match& match, ValueId id) {
  const Dims own = match.graph.shape(id);
  const Dims whole = match.graph.shape(match["x"]);
  const bool fits = !own.empty() && own.size() <= whole.size() && own.back() == whole.back() &&
                    std::all_of(own.begin(), own.end() - 1, [](const Dim& n) { return n == 1; });
  return fits ? match.reshape(id, {own.back()}) : no_value;
}

/// Builds the norm "spread" says of "x", with the factor "weight" if there is one.
std::function<ValueId(Match&)> normalised(bool centred) {
  return [centred](Match& match) {
    const double eps = match.number("eps").value_or(0);
    if (!(eps >= 0) || !std::isfinite(eps) || !has_one_column(match, match["spread"]))
      return no_value;
    if (centred && !has_one_column(match, match["mean"])) return no_value;
    if (const auto share = match.number("share")) {
      const Dim columns = match.graph.shape(match["x"]).back();
      if (!columns.is_static() || !is_near(*share * static_cast<double>(columns.value()), 1)) {
        return no_value;
      }
    }
    const ValueId weight = match["weight"] == no_value ? no_value : as_row(match, match["weight"]);
    if (weight == no_value && match["weight"] != no_value) return no_value;
    const Op norm = centred ? Op(ops::LayerNorm{eps}) : ops::RmsNorm{eps};
    return add_norm(match, norm, {match["x"], weight});
  };
}

bool has_one_axis(Match& match, const FlatNode& norm) {
  const auto shape = norm.op.as<ops::RmsNorm>().normalized_shape;
  return shape.value_or(Dims(1)).size() == 1 &&
         std::all_of(norm.inputs.begin() + 1, norm.inputs.end(),
                     [&](ValueId id) { return id == no_value || match.graph.rank(id) == 1; });
}

ValueId centred(Match& match) {
  if (!has_one_column(match, match["mean"])) return no_value;
  const double eps = match.root.op.as<ops::RmsNorm>().eps.value_or(0x1p-23);
  return add_norm(match, ops::LayerNorm{eps}, {match["x"], match["weight"]});
}

ValueId weighted(Match& match) {
  const ValueId weight = as_row(match, match["weight"]);
  if (weight == no_value) return no_value;
  return add_norm(match, match.node("norm").op, {match["x"], weight}, &match.node("norm"));
}

ValueId shifted(Match& match) {
  const ValueId bias = as_row(match, match["bias"]);
  if (bias == no_value) return no_value;
  return add_norm(match, match.node("norm").op, {match["x"], match["weight"], bias},
                  &match.node("norm"));
}

const RuleSet rules([] {
  const Pattern x = value("x");
  const Pattern square = product({{x, 2}});
  const Pattern deviation = minus(x, of_rows("mean", ops::Mean::name, x));
  // The variance as the mean of the squares less the square of the mean.
  const Pattern moments = minus(of_rows("spread", ops::Mean::name, square),
                                product({{of_rows("mean", ops::Mean::name, x), 2}}));
  const auto scaled = [](const Pattern& top, const Pattern& spread) {
    const Factor root{either({plus(spread, number("eps")), spread}), -0.5};
    return either({product({top, root}), product({top, root, value("weight")})});
  };
  const auto rule = [&](std::string_view reduction, const Pattern& pattern, bool is_centred) {
    return Rule{.roots = {ops::Mul::name, ops::Div::name},
                .needs = reduction,
                .pattern = pattern,
                .replace = normalised(is_centred)};
  };
  const Pattern unweighted = named("norm", either({op(ops::RmsNorm::name, {x}, has_one_axis),
                                                   op(ops::LayerNorm::name, {x}, has_one_axis)}));
  return Rules{
      rule(ops::Mean::name, scaled(x, of_rows("spread", ops::Mean::name, square)), false),
      rule(ops::Sum::name, scaled(x, product({of_rows("spread", ops::Sum::name, square)}, "share")),
           false),
      rule(ops::Var::name,
           scaled(deviation, of_rows("spread", ops::Var::name, either({x, deviation}))), true),
      rule(ops::Mean::name, scaled(deviation, either({moments, op(ops::Relu::name, {moments})})),
           true),
      {.roots = {ops::RmsNorm::name},
       .pattern = op(ops::RmsNorm::name, {deviation, any("weight")}, has_one_axis),
       .replace = centred},
      {.roots = {ops::Mul::name},
       .pattern = op(ops::Mul::name, {unweighted, value("weight")}),
       .replace = weighted},
      {.roots = {ops::Add::name},
       .pattern = plus(named("norm", op(ops::LayerNorm::name, {x, any("weight")}, has_one_axis)),
                       value("bias")),
       .replace = shifted},
  };
});

}  // namespace
}  // namespace runner::rewrite
