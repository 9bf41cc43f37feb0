#include "runner/passes/fuser.h"

#include <algorithm>

#include "runner/ops.h"

namespace runner {

Fuser::Fuser(FlatGraph graph)
    : graph_(std::move(graph)),
      reads_(graph_.values.size()),
      last_reader_(graph_.values.size()),
      absorbed_(graph_.nodes.size()) {
  for (std::size_t i = 0; i < graph_.nodes.size(); ++i) {
    for (const ValueId id : graph_.nodes[i].inputs) {
      if (id == no_value) continue;
      ++reads_[id];
      last_reader_[id] = i;
    }
  }
}

bool Fuser::is(std::size_t node, std::string_view op) const {
  const FlatNode& flat = graph_.nodes[node];
  if (absorbed_[node] || flat.op.name != op || flat.entry->user_stamp != 0) return false;
  return std::none_of(flat.inputs.begin(), flat.inputs.end(), [&](ValueId id) {
    return id != no_value && graph_.values[graph_.values[id].base].overwritten;
  });
}

std::optional<std::string> Fuser::activation(std::size_t node) const {
  const Op& op = graph_.nodes[node].op;
  if (is(node, ops::Relu::name) || is(node, ops::Silu::name)) return op.name;
  if (!is(node, ops::Gelu::name)) return std::nullopt;
  return op.as<ops::Gelu>().approximate == "tanh" ? "gelu_tanh" : "gelu";
}

std::optional<std::size_t> Fuser::only_reader(std::size_t node) const {
  const ValueId id = graph_.nodes[node].outputs[0];
  return reads_[id] == 1 ? std::optional(last_reader_[id]) : std::nullopt;
}

std::optional<ValueId> Fuser::equal_partner(std::size_t node, std::size_t reader) const {
  const ValueId own = graph_.nodes[node].outputs[0];
  const std::vector<ValueId>& operands = graph_.nodes[reader].inputs;
  const ValueId other = operands[operands[0] == own ? 1 : 0];
  const ValueType& type = graph_.values[own].type;
  const bool equal = is_floating(type.dtype) && graph_.values[other].type == type;
  return equal ? std::optional(other) : std::nullopt;
}

void Fuser::fuse(const std::vector<std::size_t>& chain, Op op, std::vector<ValueId> inputs) {
  FlatNode fused{.path = graph_.nodes[chain.front()].path,
                 .entry = &graph_.registry->private_op(op.name),
                 .op = std::move(op),
                 .inputs = std::move(inputs),
                 .outputs = graph_.nodes[chain.back()].outputs};
  for (const std::size_t node : chain) {
    fused.parts.push_back(std::move(graph_.nodes[node]));
    absorbed_[node] = node != chain.back();
  }
  graph_.nodes[chain.back()] = std::move(fused);
}

FlatGraph Fuser::finish() && {
  std::vector<FlatNode> kept;
  for (std::size_t i = 0; i < graph_.nodes.size(); ++i) {
    if (!absorbed_[i]) kept.push_back(std::move(graph_.nodes[i]));
  }
  graph_.nodes = std::move(kept);
  return std::move(graph_);
}

}  // namespace runner
