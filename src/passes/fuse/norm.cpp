#include "runner/ops/elementwise.h"
#include "runner/ops/nn.h"
#include "src/ops/fused/linear.h"
#include "src/passes/fuse/fuser.h"
#include "src/passes/passes.h"

namespace runner {

FlatGraph fuse_residual_norms(FlatGraph graph) {
  Fuser fuser(std::move(graph));
  for (std::size_t node = 0; node < fuser.size(); ++node) {
    const bool centred = fuser.is(node, ops::LayerNorm::name);
    if (!centred && !fuser.is(node, ops::RmsNorm::name)) continue;
    const FlatNode& norm = fuser.node(node);
    const auto sum = fuser.producer(norm.inputs[0]);
    if (!sum || !fuser.is(*sum, ops::Add::name) || norm.dynamic_params) continue;
    const FlatNode& add = fuser.node(*sum);
    const ValueType type = fuser.type(add.outputs[0]);
    // The second may be broadcast, as a table of positions is.
    const std::size_t first = fuser.type(add.inputs[0]) == type ? 0 : 1;
    const ValueType other = fuser.type(add.inputs[1 - first]);
    if (add.op.as<ops::Add>().alpha != 1 || !(fuser.type(add.inputs[first]) == type) ||
        other.dtype != type.dtype || other.shape.empty() ||
        std::count(norm.inputs.begin(), norm.inputs.end(), add.outputs[0]) != 1) {
      continue;
    }
    std::vector<ValueId> outputs = norm.outputs;
    if (!fuser.only_reader(*sum)) outputs.push_back(add.outputs[0]);
    std::vector<std::size_t> chain{*sum, node};
    if (!fuser.close(chain, outputs)) continue;
    std::vector<ValueId> inputs = norm.inputs;
    inputs.resize(3, no_value);
    inputs[0] = add.inputs[first];
    inputs.push_back(add.inputs[1 - first]);
    fuser.fuse(chain,
               ops::with_params(centred ? Op(ops::AddLayerNorm{}) : ops::AddRmsNorm{}, norm.op),
               std::move(inputs), std::move(outputs));
  }
  return std::move(fuser).finish();
}

}  // namespace runner
