#include "runner/ops.h"
#include "src/ops/fused/private_ops.h"
#include "src/passes/fuse/fuser.h"
#include "src/passes/passes.h"

namespace runner {

FlatGraph fuse_gated_activations(FlatGraph graph) {
  Fuser fuser(std::move(graph));
  const std::vector<FlatNode>& nodes = fuser.graph().nodes;
  for (std::size_t gate = 0; gate < nodes.size(); ++gate) {
    const auto activation = fuser.activation(gate);
    const auto product = activation ? fuser.only_reader(gate) : std::nullopt;
    if (!activation || !product || !fuser.is(*product, ops::Mul::name)) continue;
    if (const auto value = fuser.equal_partner(gate, *product)) {
      fuser.fuse({gate, *product}, ops::Gated{*activation}, {nodes[gate].inputs[0], *value});
    }
  }
  return std::move(fuser).finish();
}

}  // namespace runner
