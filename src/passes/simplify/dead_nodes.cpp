#include <algorithm>

#include "src/passes/passes.h"

namespace runner {

FlatGraph remove_dead_nodes(FlatGraph graph) {
  std::vector<bool> needed(graph.values.size());
  std::vector<FlatNode> kept;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const bool live = node->entry == nullptr || node->entry->has_effect() ||
                      std::any_of(node->outputs.begin(), node->outputs.end(),
                                  [&](ValueId id) -> bool { return needed[id]; });
    if (!live) continue;
    for (const ValueId id : node->inputs) {
      if (id != no_value) needed[id] = true;
    }
    kept.push_back(std::move(*node));
  }
  graph.nodes.assign(std::make_move_iterator(kept.rbegin()), std::make_move_iterator(kept.rend()));
  for (std::size_t id = 0; id < graph.values.size(); ++id) {
    if (!needed[id]) graph.values[id].tensor = {};
  }
  return graph;
}

}  // namespace runner
