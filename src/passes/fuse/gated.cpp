// activation(gate) * value becomes one op, which then joins the linear that makes both operands.
#include "runner/ops.h"
#include "src/ops/fused/experts.h"
#include "src/ops/fused/private_ops.h"
#include "src/passes/fuse/steps.h"
#include "src/passes/fuse/view_trace.h"
#include "src/passes/matcher/rule.h"

namespace runner::rewrite {
namespace {

bool is_activation(Match& /*match*/, const FlatNode& node) {
  return activation_of(node.op) != Activation::none;
}

std::optional<Fused> gated(Match& match) {
  if (!are_alike(match.graph, match["gate"], match["value"])) return {};
  const FlatNode& gate = match.node("gate");
  return Fused{ops::Gated{activation_of(gate.op)}, {gate.inputs[0], match["value"]}};
}

/// One half of a linear's columns gates the other.
std::optional<Fused> gated_linear(Match& match) {
  const auto gate = claim_views(match, match.root.inputs[0]);
  const auto value = claim_views(match, match.root.inputs[1]);
  if (!gate || !value || gate->source != value->source) return {};
  const bool has_experts = gate->source->op.name == ops::ExpertLinear::name;
  if (!has_experts && !is_plain_linear(*gate->source)) return {};
  ValueType half = match.graph.type(gate->source->outputs[0]);
  if (!half.shape.back().is_static() || !gate->is_columns() || !value->is_columns()) return {};
  const std::int64_t columns = half.shape.back().value();
  half.shape.back() = columns / 2;
  if (match.graph.type(match.result()) != half || 2 * (gate->offset + value->offset) != columns ||
      (gate->offset != 0 && value->offset != 0)) {
    return {};
  }
  Op op = ops::FusedLinear{match.root.op.as<ops::Gated>().activation, gate->offset != 0};
  if (has_experts) {
    op = ops::with_params(std::move(op), gate->source->op);
    op.name = ops::FusedExperts::name;
  }
  return Fused{std::move(op), gate->source->inputs};
}

const RuleSet rules([] {
  return Rules{
      {.stage = Stage::epilogues,
       .roots = {ops::Mul::name},
       .pattern = root_with({result_of("gate", is_activation), any("value")}),
       .fuse = gated},
      {.stage = Stage::epilogues, .roots = {ops::Gated::name}, .fuse = gated_linear},
  };
});

}  // namespace
}  // namespace runner::rewrite
