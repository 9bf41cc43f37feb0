#include <algorithm>
#include <cmath>

#include "runner/ops.h"
#include "src/ops/fused/convolution.h"
#include "src/passes/fuse/fuser.h"
#include "src/passes/passes.h"

namespace runner {
namespace {

/// Takes a clamp between numbers, as in ReLU6, into `fused` and its operands.
bool take_clamp(const Fuser& fuser, std::size_t node, ops::FusedConv& fused,
                std::vector<ValueId>& inputs) {
  if (!fuser.is(node, ops::Clamp::name)) return false;
  std::vector<ValueId> operands = fuser.node(node).inputs;
  operands.resize(3, no_value);
  std::array bounds{fused.low, fused.high};
  for (const std::size_t i : {0, 1}) {
    if (operands[i + 1] == no_value) continue;
    const FlatValue& bound = fuser.graph().values[operands[i + 1]];
    if (!bound.is_number) return false;
    bounds.at(i) = bound.tensor.to_vector<float>()[0];
  }
  if (!(bounds[0] <= bounds[1])) return false;
  fused.activation = "clamp";
  fused.low = bounds[0];
  fused.high = bounds[1];
  inputs.resize(4, no_value);
  inputs.insert(inputs.end(), {operands[1], operands[2]});
  return true;
}

}  // namespace

FlatGraph fuse_conv_epilogues(FlatGraph graph) {
  Fuser fuser(std::move(graph));
  // From the end, so that of two convolutions that are summed, the later one takes the sum.
  for (std::size_t first = fuser.size(); first-- > 0;) {
    if (std::ranges::none_of(convolution_ops, [&](auto op) { return fuser.is(first, op); })) {
      continue;
    }
    std::vector<std::size_t> chain{first};
    std::vector<ValueId> inputs = fuser.node(first).inputs;
    auto fused = fuser.node(first).op.as<ops::FusedConv>();
    fused.transposed = fuser.is(first, ops::ConvTranspose2d::name);

    std::optional<std::size_t> next = fuser.only_reader(first);
    if (next && fuser.is(*next, ops::Add::name) && fuser.node(*next).op.as<ops::Add>().alpha == 1) {
      if (const auto residual = fuser.equal_partner(first, *next)) {
        inputs.resize(3, no_value);
        inputs.push_back(*residual);
        chain.push_back(*next);
        next = fuser.only_reader(*next);
      }
    }
    if (const auto activation = next ? fuser.activation(*next) : std::nullopt; next && activation) {
      fused.activation = *activation;
      chain.push_back(*next);
    } else if (next && take_clamp(fuser, *next, fused, inputs)) {
      chain.push_back(*next);
    }
    if (chain.size() > 1) fuser.fuse(chain, fused, std::move(inputs));
  }
  return std::move(fuser).finish();
}

}  // namespace runner
