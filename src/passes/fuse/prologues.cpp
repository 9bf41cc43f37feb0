// What a GEMM with few rows can do to its operands as it reads them. Each fused op wraps the one
// before it, which still serves where there are more rows.
#include "runner/ops.h"
#include "runner/ops/quantized.h"
#include "src/passes/fuse/steps.h"
#include "src/passes/matcher/rule.h"

namespace runner::rewrite {
namespace {

using ops::At;

/// The root, which reads the first operand of `before` in place of its result.
Fused wrapped(Match& match, const FlatNode& before, std::size_t place) {
  const FlatNode& gemm = match.root;
  match.claim(before);
  Fused fused{.op = gemm.op.name == ops::Linear::name ? ops::FusedLinear{} : gemm.op,
              .inputs = gemm.inputs,
              .path = gemm.path};
  fused.inputs.resize(std::max<std::size_t>(fused.inputs.size(), At::norm_weight + 1), no_value);
  fused.inputs[place] = before.inputs[0];
  return fused;
}

std::optional<Fused> with_quantised_weight(Match& match) {
  const FlatNode* unpack =
      match.graph.producer(match.root.inputs[At::weight], ops::Dequantize::name);
  if (unpack == nullptr) return {};
  Fused fused = wrapped(match, *unpack, At::weight);
  fused.inputs[At::scales] = operand(*unpack, 1);
  fused.inputs[At::zero_points] = operand(*unpack, 2);
  return fused;
}

std::optional<Fused> with_norm(Match& match) {
  const FlatNode* norm = match.graph.producer(match.root.inputs[At::input], ops::RmsNorm::name);
  if (norm == nullptr || match.root.op.as<ops::FusedLinear>().norm_eps) return {};
  const std::optional<double> eps = row_norm_eps(match.graph, *norm);
  if (!eps) return {};
  Fused fused = wrapped(match, *norm, At::input);
  fused.inputs[At::norm_weight] = operand(*norm, 1);
  fused.op = ops::with_params(std::move(fused.op), Op("", {{"norm_eps", *eps}}));
  return fused;
}

const RuleSet rules([] {
  const std::vector linears{ops::Linear::name, ops::FusedLinear::name, ops::FusedQkv::name};
  return Rules{{.stage = Stage::prologues, .roots = linears, .fuse = with_quantised_weight},
               {.stage = Stage::prologues, .roots = linears, .fuse = with_norm}};
});

}  // namespace
}  // namespace runner::rewrite
