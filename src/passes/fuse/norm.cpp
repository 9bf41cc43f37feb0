// A norm takes in the sum before it, and also writes that sum if other nodes read it.
#include "runner/ops.h"
#include "src/ops/fused/linear.h"
#include "src/passes/matcher/rule.h"

namespace runner::rewrite {
namespace {

std::optional<Fused> with_sum(Match& match) {
  const FlatNode& norm = match.root;
  const ValueId sum = norm.inputs[0];
  const ValueType type = match.graph.type(sum);
  // The second term may be broadcast, as a table of positions is.
  const ValueType other = match.graph.type(match["other"]);
  if (norm.dynamic_params || match.graph.type(match["whole"]) != type ||
      other.dtype != type.dtype || other.shape.empty()) {
    return {};
  }
  const bool centres = norm.op.name == ops::LayerNorm::name;
  Fused fused{ops::with_params(centres ? Op(ops::AddLayerNorm{}) : ops::AddRmsNorm{}, norm.op),
              {match["whole"], match["weight"], match["bias"], match["other"]},
              norm.outputs};
  if (match.graph.uses(sum) == 1) return fused;
  // The sum's other readers would wait for the weights, which may in turn wait for those readers.
  for (const ValueId id : {match["weight"], match["bias"]}) {
    if (match.graph.is_result(id) && !match.graph.is_constant(id)) return {};
  }
  fused.outputs.push_back(sum);
  return fused;
}

const RuleSet rules([] {
  const Pattern sum = exactly(ops::Add::name, {any("whole"), any("other")},
                              [](Match&, const FlatNode& node) { return node.op == ops::Add{}; });
  return Rules{{.stage = Stage::prologues,
                .roots = {ops::RmsNorm::name, ops::LayerNorm::name},
                .pattern = root_with({sum, any("weight"), any("bias")}),
                .fuse = with_sum}};
});

}  // namespace
}  // namespace runner::rewrite
