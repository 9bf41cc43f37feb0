#include <functional>
#include <queue>

#include "src/base/format.h"
#include "src/passes/passes.h"

namespace runner {
namespace {

constexpr std::size_t no_node = SIZE_MAX;
using Edges = std::vector<std::vector<std::size_t>>;

/// For each node, those that must run before it.
Edges predecessors(const FlatGraph& graph) {
  std::vector<std::size_t> producer(graph.values.size(), no_node);
  std::vector<std::size_t> writer(graph.values.size(), no_node);
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    const FlatNode& node = graph.nodes[i];
    for (const ValueId id : node.outputs) producer[id] = i;
    if (node.entry == nullptr) continue;
    for (const std::size_t input : node.entry->def.writes) writer[node.inputs[input]] = i;
  }
  Edges before(graph.nodes.size());
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const ValueId id : graph.nodes[i].inputs) {
      if (id == no_value) continue;
      if (producer[id] != no_node) before[i].push_back(producer[id]);
      const std::size_t overwriter = writer[graph.values[id].base];
      if (overwriter != no_node && overwriter != i) before[overwriter].push_back(i);
    }
  }
  return before;
}

[[noreturn]] void refuse_cycle(const FlatGraph& graph, const Edges& before,
                               const std::vector<std::size_t>& waiting) {
  const auto stuck = [&](std::size_t node) { return waiting[node] != 0; };
  const auto blocker = [&](std::size_t node) {
    return *std::find_if(before[node].begin(), before[node].end(), stuck);
  };
  std::size_t node = 0;
  while (!stuck(node)) ++node;
  for (std::vector<bool> seen(waiting.size()); !seen[node]; node = blocker(node)) seen[node] = true;

  constexpr std::size_t most_named = 12;
  std::vector<std::string> paths{graph.nodes[node].path};
  for (std::size_t at = blocker(node); paths.size() < most_named; at = blocker(at)) {
    paths.push_back(graph.nodes[at].path);
    if (at == node) break;
  }
  fail(Code::graph,
       "a cycle: {}. A tensor's old version is read by a node that also needs its new one",
       join(paths, " waits for "));
}

}  // namespace

FlatGraph order_writes(FlatGraph graph) {
  const Edges before = predecessors(graph);
  Edges after(before.size());
  std::vector<std::size_t> waiting(before.size());
  // The earliest ready node first, which keeps the author's order wherever it is valid.
  std::priority_queue<std::size_t, std::vector<std::size_t>, std::greater<>> ready;
  for (std::size_t i = 0; i < before.size(); ++i) {
    for (const std::size_t earlier : before[i]) after[earlier].push_back(i);
    waiting[i] = before[i].size();
    if (waiting[i] == 0) ready.push(i);
  }
  std::vector<std::size_t> order;
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (const std::size_t later : after[order.back()]) {
      if (--waiting[later] == 0) ready.push(later);
    }
  }
  if (order.size() != before.size()) refuse_cycle(graph, before, waiting);

  std::vector<FlatNode> nodes;
  nodes.reserve(order.size());
  for (const std::size_t i : order) nodes.push_back(std::move(graph.nodes[i]));
  graph.nodes = std::move(nodes);
  return graph;
}

}  // namespace runner
