// A group norm takes in the activation after it.
#include "src/ops/fused/group_norm.h"

#include "runner/ops/vision.h"
#include "src/passes/fuse/steps.h"
#include "src/passes/matcher/rule.h"

namespace runner::rewrite {
namespace {

bool is_group_norm(Match& /*match*/, const FlatNode& node) {
  return node.op.name == ops::GroupNorm::name;
}

std::optional<Fused> with_activation(Match& match) {
  const FlatNode& norm = match.node("norm");
  return Fused{ops::with_params(ops::FusedGroupNorm{activation_of(match.root.op)}, norm.op),
               norm.inputs};
}

const RuleSet rules([] {
  return Rules{{.stage = Stage::epilogues,
                .roots = activation_ops(),
                .needs = ops::GroupNorm::name,
                .pattern = root_with({result_of("norm", is_group_norm)}),
                .fuse = with_activation}};
});

}  // namespace
}  // namespace runner::rewrite
