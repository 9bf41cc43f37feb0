// The means for attention's hidden rows, as recognise/masks.cpp writes them, become one op that
// does nothing unless there is such a row.
#include "runner/ops.h"
#include "src/ops/fused/private_ops.h"
#include "src/passes/matcher/rule.h"

namespace runner::rewrite {
namespace {

std::optional<Fused> hidden_rows(Match& match) {
  const Editor& graph = match.graph;
  const ValueType result = graph.type(match.result());
  ValueType values = graph.type(match["values"]);
  if (result.shape.size() != 4 || values.shape.size() != 4) return {};
  values.shape[2] = result.shape[2];
  const Dims sees = graph.shape(match["sees"]);
  if (graph.type(match["input"]) != result || values != result || !graph.is_float(match.result()) ||
      graph.dtype(match["sees"]) != DType::boolean || sees.empty() || sees.back() != 1) {
    return {};
  }
  return Fused{ops::HiddenRows{}, {match["input"], match["sees"], match["values"]}};
}

const RuleSet rules([] {
  const Pattern mean = exactly(ops::Mean::name, {any("values")}, [](Match&, const FlatNode& node) {
    return node.op == ops::Mean{std::vector<std::int64_t>{2}, true};
  });
  return Rules{{.stage = Stage::epilogues,
                .roots = {ops::Where::name},
                .needs = ops::Attention::name,
                .pattern = root_with({any("sees"), any("input"), mean}),
                .fuse = hidden_rows}};
});

}  // namespace
}  // namespace runner::rewrite
