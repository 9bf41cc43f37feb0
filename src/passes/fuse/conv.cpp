// A convolution takes in a sum with a residual, and then an activation or a clamp. If that residual
// is a convolution too, both become one GEMM with a longer K.
#include <utility>

#include "runner/ops.h"
#include "src/ops/fused/convolution.h"
#include "src/passes/fuse/steps.h"
#include "src/passes/matcher/rule.h"

namespace runner::rewrite {
namespace {

constexpr std::size_t residual = 3;

bool is_bare(Match& /*match*/, const FlatNode& node) { return node.entry->traits.is_convolution; }

bool lacks_activation(Match& match, const FlatNode& node) {
  return is_bare(match, node) || (node.op.name == ops::FusedConv::name &&
                                  node.op.as<ops::FusedConv>().activation == Activation::none);
}

std::optional<Fused> with_residual(Match& match) {
  const ValueId other = match["other"];
  if (match.root.op != ops::Add{} || !are_alike(match.graph, match["conv"], other)) return {};
  // Of two convolutions that are summed, the later one takes the sum.
  const FlatNode* rival = match.graph.producer(other);
  if (rival != nullptr && is_bare(match, *rival) && match.graph.uses(other) == 1 &&
      match.graph.precedes(match["conv"], other)) {
    return {};
  }
  std::vector<ValueId> inputs = match.node("conv").inputs;
  inputs.resize(residual, no_value);
  inputs.push_back(other);
  return Fused{ops::fused_conv_of(match.node("conv").op), std::move(inputs)};
}

std::optional<Fused> with_activation(Match& match) {
  ops::FusedConv fused = ops::fused_conv_of(match.node("conv").op);
  fused.activation =
      match.root.op == ops::Hardswish{} ? Activation::hardswish : activation_of(match.root.op);
  return Fused{.op = fused, .inputs = match.node("conv").inputs, .extends = true};
}

/// A clamp between numbers, as in ReLU6.
std::optional<Fused> with_clamp(Match& match) {
  ops::FusedConv fused = ops::fused_conv_of(match.node("conv").op);
  std::vector<ValueId> inputs = match.node("conv").inputs;
  inputs.resize(residual + 1, no_value);
  for (const auto& [id, bound] :
       {std::pair(match["min"], &fused.low), std::pair(match["max"], &fused.high)}) {
    inputs.push_back(id);
    if (id == no_value) continue;
    if (!match.graph.is_literal(id)) return {};
    *bound = static_cast<float>(match.graph.number(id).value_or(0));
  }
  if (!(fused.low <= fused.high)) return {};
  fused.activation = Activation::clamp;
  return Fused{.op = fused, .inputs = std::move(inputs), .extends = true};
}

std::optional<Fused> with_shortcut(Match& match) {
  const FlatNode& root = match.root;
  const FlatNode* other = match.graph.producer(operand(root, residual));
  if (root.op.region || other == nullptr || !other->entry->is_builtin() ||
      !is_bare(match, *other) || match.graph.dtype(match.result()) == DType::f32 ||
      match.graph.rank(other->inputs[1]) != match.graph.rank(root.inputs[1])) {
    return {};
  }
  const ops::ConvSum sum{ops::fused_conv_of(root.op), ops::fused_conv_of(other->op)};
  for (const ops::FusedConv& own : {sum.first, sum.second}) {
    if (own.groups != 1 || own.transposed) return {};
  }
  match.claim(*other);
  std::vector<ValueId> inputs = root.inputs;
  inputs[residual] = no_value;
  inputs.resize(ops::ConvSum::second_operands, no_value);
  inputs.insert(inputs.end(), other->inputs.begin(), other->inputs.end());
  return Fused{.op = sum, .inputs = std::move(inputs), .path = root.path};
}

const RuleSet rules([] {
  const Pattern conv = result_of("conv", lacks_activation);
  std::vector<std::string_view> activations = activation_ops();
  activations.push_back(ops::Hardswish::name);
  return Rules{
      {.stage = Stage::epilogues,
       .roots = {ops::Add::name},
       .pattern = root_with({result_of("conv", is_bare), any("other")}),
       .fuse = with_residual},
      {.stage = Stage::epilogues,
       .roots = activations,
       .pattern = root_with({conv}),
       .fuse = with_activation},
      {.stage = Stage::epilogues,
       .roots = {ops::Clamp::name},
       .pattern = root_with({conv, any("min"), any("max")}),
       .fuse = with_clamp},
      {.stage = Stage::shortcuts, .roots = {ops::FusedConv::name}, .fuse = with_shortcut},
  };
});

}  // namespace
}  // namespace runner::rewrite
