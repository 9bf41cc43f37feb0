// A linear or a matmul takes in a bias, an activation and a sum with a residual, in that order.
#include "runner/ops.h"
#include "runner/ops/quantized.h"
#include "src/passes/fuse/steps.h"
#include "src/passes/matcher/rule.h"

namespace runner::rewrite {
namespace {

using ops::At;

/// A GEMM whose epilogue has room for a residual.
bool is_open(Match& match, const FlatNode& node) {
  if (!is_gemm(node) || (is_matmul(node) && match.graph.rank(node.inputs[1]) < 2)) return false;
  return !node.op.as<ops::FusedLinear>().gate && operand(node, At::residual) == no_value;
}

bool lacks_activation(Match& match, const FlatNode& node) {
  return is_open(match, node) && node.op.as<ops::FusedLinear>().activation == Activation::none;
}

/// The matched GEMM with the root as one more step of its epilogue.
Fused extended(Match& match, const ops::FusedLinear& parameters) {
  const FlatNode& gemm = match.node("gemm");
  Fused fused{.op = fused_gemm_op(gemm, parameters), .inputs = gemm.inputs, .extends = true};
  fused.inputs.resize(std::max<std::size_t>(fused.inputs.size(), At::residual + 1), no_value);
  return fused;
}

std::optional<Fused> with_sum(Match& match) {
  if (match.root.op != ops::Add{}) return {};
  Editor& graph = match.graph;
  const FlatNode& gemm = match.node("gemm");
  const ValueId other = match["other"];
  // Of two GEMMs that are summed, the earlier one takes the sum.
  const FlatNode* rival = graph.producer(other);
  if (rival != nullptr && is_open(match, *rival) && graph.uses(other) == 1 &&
      graph.precedes(other, match["gemm"]) && are_alike(graph, match["gemm"], other)) {
    return {};
  }
  const ValueType result = graph.type(match["gemm"]);
  const bool is_bias = lacks_activation(match, gemm) && operand(gemm, At::bias) == no_value &&
                       graph.type(other) == ValueType{result.dtype, {result.shape.back()}};
  if (!is_bias && !are_alike(graph, match["gemm"], other)) return {};
  Fused fused = extended(match, gemm.op.as<ops::FusedLinear>());
  fused.inputs[is_bias ? At::bias : At::residual] = other;
  return fused;
}

std::optional<Fused> with_activation(Match& match) {
  return extended(match, {activation_of(match.root.op)});
}

/// So that an fp8 GEMM gets the same fusions, and with few rows need not quantise its input.
std::optional<Fused> with_unrounded_input(Match& match) {
  const FlatNode& gemm = match.root;
  const FlatNode* quantize = match.graph.producer(gemm.inputs[0], ops::Quantize::name);
  if (quantize == nullptr || quantize->outputs[1] != gemm.inputs[2] ||
      match.graph.dtype(quantize->inputs[0]) != match.graph.dtype(match.result())) {
    return {};
  }
  match.claim(*quantize);
  return Fused{
      .op = ops::FusedLinear{},
      .inputs = {quantize->inputs[0], gemm.inputs[1], operand(gemm, 4), no_value, gemm.inputs[3]},
      .path = gemm.path};
}

const RuleSet rules([] {
  return Rules{
      {.stage = Stage::epilogues, .roots = {ops::ScaledLinear::name}, .fuse = with_unrounded_input},
      {.stage = Stage::epilogues,
       .roots = {ops::Add::name},
       .pattern = root_with({result_of("gemm", is_open), any("other")}),
       .fuse = with_sum},
      {.stage = Stage::epilogues,
       .roots = activation_ops(),
       .pattern = root_with({result_of("gemm", lacks_activation)}),
       .fuse = with_activation},
  };
});

}  // namespace
}  // namespace runner::rewrite
