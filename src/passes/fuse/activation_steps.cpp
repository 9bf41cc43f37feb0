// A GEMM or a convolution takes in a chain, or one elementwise op, that reads nothing but its
// result and numbers. The fused op wraps both, which run where no kernel interprets the steps.
#include "src/ops/fused/activation_steps.h"

#include "runner/ops.h"
#include "src/ops/fused/convolution.h"
#include "src/ops/fused/private_ops.h"
#include "src/ops/fused/region.h"
#include "src/passes/fuse/steps.h"
#include "src/passes/matcher/rule.h"

namespace runner::rewrite {
namespace {

/// The root as a region whose only load is `input`, and whose numbers are steps.
Region function_of(Match& match, ValueId input) {
  const FlatNode& root = match.root;
  Region region{1};
  std::vector<std::int64_t> renumbered;
  for (const ValueId id : root.inputs) {
    if (id != input && id != no_value)
      region.steps.push_back({ops::Full{{}, *match.graph.number(id), DType::f32}, {}, DType::f32});
    renumbered.push_back(id == no_value ? Region::left_out
                         : id == input  ? 0
                                        : std::ssize(region.steps));
  }
  if (root.op.region == nullptr) {
    region.steps.push_back({root.op, renumbered, match.graph.dtype(match.result())});
    return region;
  }
  for (Region::Step step : root.op.region->steps) {
    for (std::int64_t& operand : step.operands) {
      if (operand != Region::left_out) operand = renumbered[operand];
    }
    region.steps.push_back(std::move(step));
    renumbered.push_back(std::ssize(region.steps));
  }
  return region;
}

/// The fused op that does what `node` does, and the index after that op's own operands.
std::optional<std::pair<Op, std::size_t>> as_fused(const FlatNode& node) {
  if (node.entry->traits.is_convolution || node.op.name == ops::FusedConv::name)
    return std::pair(Op(ops::fused_conv_of(node.op)), ops::FusedConv::operands);
  const auto linear = node.op.as<ops::FusedLinear>();
  if (!is_gemm(node) || linear.gate || linear.norm_eps ||
      operand(node, ops::At::scales) != no_value)
    return std::nullopt;
  return std::pair(fused_gemm_op(node, linear), std::size_t{ops::At::value} + 1);
}

std::optional<Fused> with_steps(Match& match) {
  std::vector<ValueId> numbers;
  ValueId input = no_value;
  for (const ValueId id : match.root.inputs) {
    if (id == no_value || id == input) continue;
    if (match.graph.number(id)) {
      numbers.push_back(id);
    } else if (std::exchange(input, id) != no_value) {
      return {};
    }
  }
  const FlatNode* source = match.graph.producer(input);
  if (source == nullptr || source->op.region || !are_alike(match.graph, input, match.result()))
    return {};
  auto fused = as_fused(*source);
  if (!fused) return {};
  auto& [op, operands] = *fused;
  op.region = std::make_shared<const Region>(function_of(match, input));
  if (!ActivationSteps::of(*op.region)) return {};
  std::vector<ValueId> inputs = source->inputs;
  inputs.resize(operands, no_value);
  inputs.insert(inputs.end(), numbers.begin(), numbers.end());
  match.claim(*source);
  return Fused{std::move(op), std::move(inputs)};
}

const RuleSet rules([] {
  return Rules{{.stage = Stage::activations,
                .roots = {ops::Chain::name},
                .roots_with = is_elementwise,
                .fuse = with_steps}};
});

}  // namespace
}  // namespace runner::rewrite
