#include "src/base/fnv.h"
#include "src/base/format.h"
#include "src/ops/fused/ranks_agree.h"
#include "src/ops/op_params.h"
#include "src/passes/passes.h"

namespace runner {

FlatGraph guard_collectives(FlatGraph graph) {
  std::string work;
  ops::RanksAgree agree;
  for (const FlatNode& node : graph.nodes) {
    if (node.entry == nullptr || !node.entry->def.collective) continue;
    work += to_string(node.op);
    for (const Inference::Operand& operand : graph.operands(node)) {
      if (operand.type == nullptr) continue;
      const auto& [dtype, shape] = *operand.type;
      work += to_string(dtype);
      agree.shapes.emplace_back(shape.size());
      agree.shapes.insert(agree.shapes.end(), shape.begin(), shape.end());
    }
  }
  if (work.empty()) return graph;
  if (agree.shapes.empty()) agree.shapes = {0};
  agree.digest = static_cast<std::int64_t>(fnv_hash(work));

  const auto result = static_cast<ValueId>(graph.values.size());
  const std::string name(ops::RanksAgree::name);
  graph.values.push_back({.name = name, .type = {DType::i64}, .base = result});
  graph.nodes.insert(graph.nodes.begin(), {.path = name,
                                           .entry = &graph.registry->private_op(name),
                                           .op = agree,
                                           .dynamic_params = has_dynamic_params(agree),
                                           .outputs = {result}});
  return graph;
}

}  // namespace runner
