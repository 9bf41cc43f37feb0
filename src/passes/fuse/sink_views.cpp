#include <algorithm>

#include "src/passes/passes.h"

namespace runner {

FlatGraph sink_views(FlatGraph graph) {
  std::vector<FlatNode*> waiting(graph.values.size());
  std::vector<FlatNode> nodes;
  for (FlatNode& node : graph.nodes) {
    if (node.entry != nullptr && node.entry->def.view) {
      for (const ValueId id : node.outputs) waiting[id] = &node;
      continue;
    }
    for (std::vector<FlatNode*> stack{&node}; !stack.empty();) {
      FlatNode& top = *stack.back();
      const auto input = std::find_if(top.inputs.begin(), top.inputs.end(), [&](ValueId id) {
        return id != no_value && waiting[id] != nullptr;
      });
      if (input != top.inputs.end()) {
        stack.push_back(waiting[*input]);
        continue;
      }
      for (const ValueId id : top.outputs) waiting[id] = nullptr;
      nodes.push_back(std::move(top));
      stack.pop_back();
    }
  }
  graph.nodes = std::move(nodes);
  return graph;
}

}  // namespace runner
