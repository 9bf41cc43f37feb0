// What a product can do to its results before it writes them.
#include "src/ops/fused/linear.h"
#include "runner/ops/elementwise.h"
#include "runner/ops/nn.h"
#include "src/ops/fused/private_ops.h"
#include "src/passes/fuse/view_trace.h"
#include "src/passes/passes.h"

namespace runner {
namespace {

using ops::At;

bool is_sum(const Fuser& fuser, std::optional<std::size_t> node) {
  return node && fuser.is(*node, ops::Add::name) && fuser.node(*node).op.as<ops::Add>().alpha == 1;
}

/// The vector that `sum` adds to each row of the product's result.
std::optional<ValueId> bias_in(const Fuser& fuser, std::size_t product, std::size_t sum) {
  const ValueId own = fuser.node(product).outputs[0];
  const std::vector<ValueId>& operands = fuser.node(sum).inputs;
  const ValueId other = operands[operands[0] == own ? 1 : 0];
  const ValueType result = fuser.type(own);
  const bool fits = fuser.type(other) == ValueType{result.dtype, {result.shape.back()}};
  return fits ? std::optional(other) : std::nullopt;
}

void fuse_epilogue(Fuser& fuser, std::size_t product, std::string_view name) {
  std::vector<std::size_t> chain{product};
  std::vector<ValueId> inputs = fuser.node(product).inputs;
  inputs.resize(At::residual + 1, no_value);
  ops::FusedLinear fused;
  std::optional<std::size_t> next = fuser.only_reader(product);
  const auto take = [&] {
    chain.push_back(*next);
    next = fuser.only_reader(*next);
  };
  if (inputs[At::bias] == no_value && is_sum(fuser, next)) {
    inputs[At::bias] = bias_in(fuser, product, *next).value_or(no_value);
    if (inputs[At::bias] != no_value) take();
  }
  if (const auto activation = next ? fuser.activation(*next) : std::nullopt) {
    fused.activation = *activation;
    take();
  }
  if (is_sum(fuser, next)) {
    inputs[At::residual] = fuser.equal_partner(chain.back(), *next).value_or(no_value);
    if (inputs[At::residual] != no_value) take();
  }
  if (chain.size() == 1) return;
  fuser.fuse(chain, ops::with_params(Op(std::string(name)), fused), std::move(inputs));
}

}  // namespace

bool is_plain_linear(const Fuser& fuser, std::size_t node) {
  if (fuser.is(node, ops::Linear::name)) return true;
  return fuser.is(node, ops::FusedLinear::name) && fuser.node(node).op == Op(ops::FusedLinear{}) &&
         fuser.node(node).inputs[At::residual] == no_value;
}

FlatGraph fuse_linear_epilogues(FlatGraph graph) {
  Fuser fuser(std::move(graph));
  for (std::size_t node = 0; node < fuser.size(); ++node) {
    if (fuser.is(node, ops::Linear::name)) {
      fuse_epilogue(fuser, node, ops::FusedLinear::name);
    } else if (fuser.is(node, ops::Matmul::name) &&
               fuser.type(fuser.node(node).inputs[1]).shape.size() > 1) {
      fuse_epilogue(fuser, node, ops::FusedMatmul::name);
    }
  }
  return std::move(fuser).finish();
}

FlatGraph fuse_gated_linears(FlatGraph graph) {
  Fuser fuser(std::move(graph));
  for (std::size_t node = 0; node < fuser.size(); ++node) {
    if (!fuser.is(node, ops::Gated::name)) continue;
    const FlatNode& gated = fuser.node(node);
    const auto gate = trace_views(fuser, gated.inputs[0]);
    const auto value = trace_views(fuser, gated.inputs[1]);
    if (!gate || !value || gate->source != value->source || !is_plain_linear(fuser, gate->source))
      continue;
    const FlatNode& product = fuser.node(gate->source);
    ValueType half = fuser.type(product.outputs[0]);
    if (!half.shape.back().is_static() || !gate->is_columns() || !value->is_columns()) continue;
    const std::int64_t columns = half.shape.back().value();
    half.shape.back() = columns / 2;
    std::vector<std::size_t> chain{gate->source, node};
    for (const auto* views : {&gate->views, &value->views})
      chain.insert(chain.end(), views->begin(), views->end());
    if (!(fuser.type(gated.outputs[0]) == half) || 2 * (gate->offset + value->offset) != columns ||
        (gate->offset != 0 && value->offset != 0) || !fuser.close(chain, gated.outputs)) {
      continue;
    }
    fuser.fuse(chain, ops::FusedLinear{gated.op.as<ops::Gated>().activation, gate->offset != 0},
               product.inputs);
  }
  return std::move(fuser).finish();
}

}  // namespace runner
