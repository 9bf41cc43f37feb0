// Recognises activations that are written out.
#include <numbers>

#include "runner/ops.h"
#include "src/passes/matcher/rule.h"

namespace runner::rewrite {
namespace {

/// The replacement of an activation of "x".
std::function<ValueId(Match&)> by(const Op& activation) {
  return [activation](Match& match) {
    const DType wanted = match.graph.dtype(match.result());
    const ValueId x = match.cast(match["x"], promote(match.graph.dtype(match["x"]), wanted));
    return match.cast(match.add_main(activation, {x}), wanted);
  };
}

const RuleSet rules([] {
  const Pattern x = value("x");
  const std::vector<std::string_view> products{ops::Mul::name, ops::Div::name};
  const auto gelu = [&](std::string_view curve, const Pattern& argument) {
    const Pattern rising = op(curve, {argument});
    return either({product({x, plus(near(1), rising)}, 0.5),
                   product({x, plus(near(0.5), product({rising}, 0.5))})});
  };
  constexpr double cubic = 0.044715;
  constexpr double slope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Pattern polynomial = either({product({plus(x, product({{x, 3}}, cubic))}, slope),
                                     product({x, plus(near(1), product({{x, 2}}, cubic))}, slope)});
  const Pattern logistic = plus(near(1), op(ops::Exp::name, {product({x}, -1)}));
  const Pattern shifted = plus(x, near(3));
  const Pattern absent{
      [](Match&, ValueId id, const Rest& rest) { return id == no_value && rest(); }};
  const Pattern relu6 =
      either({op(ops::Clamp::name, {shifted, near(0), near(6)}),
              op(ops::Clamp::name, {op(ops::Relu::name, {shifted}), absent, near(6)})});
  return Rules{
      {.roots = products,
       .needs = ops::Clamp::name,
       .pattern = product({x, relu6}, 1. / 6),
       .replace = by(ops::Hardswish{})},
      {.roots = products,
       .needs = ops::Erf::name,
       .pattern = gelu(ops::Erf::name, product({x}, 1 / std::numbers::sqrt2)),
       .replace = by(ops::Gelu{})},
      {.roots = products,
       .needs = ops::Tanh::name,
       .pattern = gelu(ops::Tanh::name, polynomial),
       .replace = by(ops::Gelu{"tanh"})},
      {.roots = products,
       .needs = ops::Sigmoid::name,
       .pattern = product({x, op(ops::Sigmoid::name, {x})}),
       .replace = by(ops::Silu{})},
      {.roots = products,
       .needs = ops::Exp::name,
       .pattern = product({x, {logistic, -1}}),
       .replace = by(ops::Silu{})},
      {.roots = {ops::Mul::name, ops::Div::name, ops::Reciprocal::name},
       .needs = ops::Exp::name,
       .pattern = product({{logistic, -1}}),
       .replace = by(ops::Sigmoid{})},
      {.roots = {ops::Maximum::name, ops::Clamp::name},
       .pattern =
           either({op(ops::Maximum::name, {x, near(0)}), op(ops::Clamp::name, {x, near(0)})}),
       .replace = by(ops::Relu{})},
  };
});

}  // namespace
}  // namespace runner::rewrite
