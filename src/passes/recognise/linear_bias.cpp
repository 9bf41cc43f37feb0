// A constant vector that is added to a linear's result is its bias. As such, it does not keep the
// linear from joining its siblings.
#include "runner/ops.h"
#include "src/passes/matcher/rule.h"

namespace runner::rewrite {
namespace {

ValueId with_bias(Match& match) {
  const Editor& graph = match.graph;
  const FlatNode& linear = match.node("linear");
  const ValueType result = graph.type(match["linear"]);
  if (match.root.op != ops::Add{} || match["bias"] != no_value || result.shape.empty() ||
      result != graph.type(match.result()) || !graph.is_constant(match["term"]) ||
      graph.type(match["term"]) != ValueType{result.dtype, {result.shape.back()}}) {
    return no_value;
  }
  return match.add_main(linear.op, {match["x"], match["weight"], match["term"]}, &linear);
}

const RuleSet rules([] {
  const Pattern linear = exactly(ops::Linear::name, {any("x"), any("weight"), any("bias")});
  return Rules{{.roots = {ops::Add::name},
                .needs = ops::Linear::name,
                .pattern = exactly(ops::Add::name, {named("linear", linear), any("term")}),
                .replace = with_bias}};
});

}  // namespace
}  // namespace runner::rewrite
