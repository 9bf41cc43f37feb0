#include "src/graph/index_uses.h"

#include <algorithm>

#include "runner/ops.h"

namespace runner {
namespace {

void tighten(std::optional<IndexUse>& use, IndexUse other) {
  if (use) {
    // Lengths and offsets may equal their limit, which the other kinds may not.
    const auto excess = [](IndexUse::Kind kind) {
      return kind == IndexUse::Kind::length || kind == IndexUse::Kind::offsets ? 1 : 0;
    };
    const IndexUse::Kind kind = std::max(use->kind, other.kind);
    other = {kind,
             min(use->limit + excess(use->kind), other.limit + excess(other.kind)) - excess(kind)};
  }
  use = std::move(other);
}

}  // namespace

std::vector<std::optional<IndexUse>> index_uses(const FlatGraph& graph, const DimValues& dims) {
  std::vector<std::optional<IndexUse>> uses(graph.values.size());
  std::vector<const FlatNode*> nodes;
  for (const FlatNode& node : graph.nodes) {
    for (const FlatNode* leaf : node.leaves()) nodes.push_back(leaf);
  }
  std::reverse(nodes.begin(), nodes.end());
  for (const FlatNode* node : nodes) {
    if (node->entry == nullptr) continue;
    const OpDef& def = node->entry->def;
    for (const ValueId output : node->outputs) {
      const std::optional<IndexUse>& use = uses[output];
      if (use && (def.view || def.name == ops::Cast::name)) tighten(uses[node->inputs[0]], *use);
      // As in where(i < 0, i + size, i), which counts negative indices from the end.
      if (use && def.name == ops::Where::name) tighten(uses[node->inputs[2]], *use);
    }
    if (!def.index_use) continue;
    const auto operands = graph.operands(*node);
    for (std::size_t i = 0; i < node->inputs.size(); ++i) {
      if (node->inputs[i] == no_value) continue;
      if (const auto use = def.index_use({def, node->op, operands}, i)) {
        tighten(uses[node->inputs[i]], {use->kind, use->limit.substitute(dims)});
      }
    }
  }
  return uses;
}

}  // namespace runner
