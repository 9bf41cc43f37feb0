#include <unordered_map>

#include "src/cache/key.h"
#include "src/ops/fused/region.h"
#include "src/passes/passes.h"

namespace runner {
namespace {

using Kinds = std::unordered_map<std::string, std::size_t>;

void classify(const FlatGraph& graph, FlatNode& node, Kinds& kinds) {
  std::string bytes;
  KeyWriter key(bytes);
  key.word(node.op.name);
  for (const Param& param : node.op.params) {
    key.number(param.value.index()).word(to_string(param.value));
  }
  if (node.op.region) key.word(node.op.region->text());
  for (const Inference::Operand& operand : graph.operands(node)) {
    key.word(operand.type != nullptr ? to_string(*operand.type) : "")
        .number(operand.is_number ? 1 : 0);
  }
  // A fused op has no shape rule by which these would follow.
  if (!node.parts.empty()) {
    for (const ValueId id : node.outputs) key.word(to_string(graph.values[id].type));
  }
  node.kind = kinds.emplace(std::move(bytes), kinds.size()).first->second;
  for (FlatNode& part : node.parts) classify(graph, part, kinds);
}

}  // namespace

FlatGraph classify_nodes(FlatGraph graph) {
  Kinds kinds;
  for (FlatNode& node : graph.nodes) classify(graph, node, kinds);
  graph.kinds = kinds.size();
  return graph;
}

}  // namespace runner
