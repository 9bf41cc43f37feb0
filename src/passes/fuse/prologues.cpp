// What a product with few rows can do to its operands as it reads them. Each fused op wraps the one
// before it, which still serves where there are more rows.
#include <limits>

#include "runner/ops/nn.h"
#include "runner/ops/quantized.h"
#include "src/ops/fused/linear.h"
#include "src/passes/fuse/fuser.h"
#include "src/passes/passes.h"

namespace runner {
namespace {

using ops::At;

/// Calls `absorb(the node that makes the operand, op, inputs)` for each product that alone reads
/// the result of an op `name` as this operand, and fuses the two if that returns true.
template <class Absorb>
FlatGraph wrap_products(FlatGraph graph, std::size_t operand, std::string_view name,
                        const Absorb& absorb) {
  Fuser fuser(std::move(graph));
  for (std::size_t node = 0; node < fuser.size(); ++node) {
    const bool is_plain = fuser.is_op(node, ops::Linear::name);
    if (!is_plain && !fuser.is_op(node, ops::FusedLinear::name) &&
        !fuser.is_op(node, ops::FusedQkv::name)) {
      continue;
    }
    std::vector<ValueId> inputs = fuser.node(node).inputs;
    const auto before = fuser.producer(inputs[operand]);
    if (!before || !fuser.is(*before, name) || !fuser.only_reader(*before)) continue;
    inputs.resize(std::max<std::size_t>(inputs.size(), At::norm_weight + 1), no_value);
    Op op = is_plain ? ops::FusedLinear{} : fuser.node(node).op;
    FlatNode first = fuser.node(*before);
    first.inputs.resize(3, no_value);
    inputs[operand] = first.inputs[0];
    if (!absorb(fuser, first, op, inputs)) continue;
    const std::string path = fuser.node(node).path;
    fuser.fuse({*before, node}, std::move(op), std::move(inputs)).path = path;
  }
  return std::move(fuser).finish();
}

}  // namespace

FlatGraph fuse_quantised_weights(FlatGraph graph) {
  return wrap_products(std::move(graph), At::weight, ops::Dequantize::name,
                       [](const Fuser&, const FlatNode& node, Op&, std::vector<ValueId>& inputs) {
                         inputs[At::scales] = node.inputs[1];
                         inputs[At::zero_points] = node.inputs[2];
                         return true;
                       });
}

FlatGraph fuse_norm_prologues(FlatGraph graph) {
  return wrap_products(
      std::move(graph), At::input, ops::RmsNorm::name,
      [](const Fuser& fuser, const FlatNode& node, Op& op, std::vector<ValueId>& inputs) {
        const auto [eps, shape] = node.op.as<ops::RmsNorm>();
        const ValueId weight = inputs[At::norm_weight] = node.inputs[1];
        const double value = eps.value_or(std::numeric_limits<float>::epsilon());
        op = ops::with_params(std::move(op), Op("", {{"norm_eps", value}}));
        return (!shape || shape->size() == 1) &&
               (weight == no_value || fuser.type(weight).shape.size() == 1);
      });
}

}  // namespace runner
