#include "kernels/linear_ops.h"
#include "runner/ops.h"
#include "runner/passes/fuser.h"
#include "runner/passes/passes.h"

namespace runner {

FlatGraph fuse_linear_epilogues(FlatGraph graph) {
  Fuser fuser(std::move(graph));
  const std::vector<FlatNode>& nodes = fuser.graph().nodes;
  for (std::size_t first = 0; first < nodes.size(); ++first) {
    if (!fuser.is(first, ops::Linear::name)) continue;
    std::vector<std::size_t> chain{first};
    std::vector<ValueId> inputs = nodes[first].inputs;
    ops::FusedLinear fused;

    std::optional<std::size_t> next = fuser.only_reader(first);
    if (const auto activation = next ? fuser.activation(*next) : std::nullopt; next && activation) {
      fused.activation = *activation;
      chain.push_back(*next);
      next = fuser.only_reader(*next);
    }
    if (next && fuser.is(*next, ops::Add::name) && nodes[*next].op.as<ops::Add>().alpha == 1) {
      if (const auto residual = fuser.equal_partner(chain.back(), *next)) {
        inputs.resize(3, no_value);
        inputs.push_back(*residual);
        chain.push_back(*next);
      }
    }
    if (chain.size() > 1) fuser.fuse(chain, fused, std::move(inputs));
  }
  return std::move(fuser).finish();
}

}  // namespace runner
