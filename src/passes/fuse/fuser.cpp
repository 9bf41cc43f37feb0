#include "src/passes/fuse/fuser.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "runner/ops/elementwise.h"
#include "src/ops/inference.h"
#include "src/ops/op_params.h"

namespace runner {

Fuser::Fuser(FlatGraph graph)
    : graph_(std::move(graph)),
      readers_(graph_.values.size()),
      producers_(graph_.values.size()),
      absorbed_(graph_.nodes.size()) {
  for (std::size_t i = 0; i < graph_.nodes.size(); ++i) {
    for (const ValueId id : graph_.nodes[i].inputs) {
      if (id != no_value) readers_[id].push_back(i);
    }
    for (const ValueId id : graph_.nodes[i].outputs) producers_[id] = i;
  }
}

bool Fuser::is_constant(ValueId id) const {
  return id != no_value && graph_.values[graph_.values[id].base].kind == GraphData::Kind::constant;
}

bool Fuser::is_op(std::size_t node, std::string_view op) const {
  const FlatNode& flat = graph_.nodes[node];
  return !absorbed_[node] && flat.entry != nullptr && flat.op.name == op &&
         flat.entry->user_stamp == 0;
}

bool Fuser::is(std::size_t node, std::string_view op) const {
  const std::vector<ValueId>& inputs = graph_.nodes[node].inputs;
  return is_op(node, op) && std::none_of(inputs.begin(), inputs.end(), [&](ValueId id) {
           return id != no_value && graph_.values[graph_.values[id].base].overwritten;
         });
}

std::optional<std::string> Fuser::activation(std::size_t node) const {
  const Op& op = graph_.nodes[node].op;
  if (is(node, ops::Relu::name) || is(node, ops::Silu::name)) return op.name;
  if (!is(node, ops::Gelu::name)) return std::nullopt;
  return op.as<ops::Gelu>().approximate == "tanh" ? "gelu_tanh" : "gelu";
}

std::optional<std::size_t> Fuser::producer(ValueId id) const {
  return id == no_value ? std::nullopt : producers_[id];
}

std::optional<std::size_t> Fuser::only_reader(std::size_t node) const {
  const std::vector<std::size_t>& all = readers_[graph_.nodes[node].outputs[0]];
  return all.size() == 1 ? std::optional(all[0]) : std::nullopt;
}

std::optional<ValueId> Fuser::equal_partner(std::size_t node, std::size_t reader) const {
  const ValueId own = graph_.nodes[node].outputs[0];
  const std::vector<ValueId>& operands = graph_.nodes[reader].inputs;
  const ValueId other = operands[operands[0] == own ? 1 : 0];
  const ValueType& type = graph_.values[own].type;
  const bool equal = is_floating(type.dtype) && graph_.values[other].type == type;
  return equal ? std::optional(other) : std::nullopt;
}

FlatNode& Fuser::fuse(const std::vector<std::size_t>& chain, Op op, std::vector<ValueId> inputs,
                      std::vector<ValueId> outputs) {
  if (outputs.empty()) outputs = graph_.nodes[chain.back()].outputs;
  FlatNode fused{.path = graph_.nodes[chain.front()].path,
                 .entry = &graph_.registry->private_op(op.name),
                 .op = std::move(op),
                 .inputs = std::move(inputs),
                 .outputs = std::move(outputs)};
  for (const std::size_t node : chain) {
    fused.parts.push_back(std::exchange(graph_.nodes[node], {}));
    absorbed_[node] = node != chain.back();
  }
  return graph_.nodes[chain.back()] = std::move(fused);
}

bool Fuser::close(std::vector<std::size_t>& nodes, const std::vector<ValueId>& outputs) const {
  std::sort(nodes.begin(), nodes.end());
  nodes.erase(std::unique(nodes.begin(), nodes.end()), nodes.end());
  for (const std::size_t node : nodes) {
    if (absorbed_[node]) return false;
    for (const ValueId id : graph_.nodes[node].outputs) {
      const bool is_kept = std::find(outputs.begin(), outputs.end(), id) != outputs.end();
      for (const std::size_t reader : readers_[id]) {
        const bool inside = std::binary_search(nodes.begin(), nodes.end(), reader);
        if (!inside && (!is_kept || reader < nodes.back())) return false;
      }
    }
  }
  return true;
}

FlatNode Fuser::make(std::string path, const Op& op, std::vector<ValueId> inputs) const {
  const OpEntry& entry = graph_.registry->public_op(op.name);
  FlatNode made{std::move(path), &entry, complete_params(entry.def, op)};
  made.dynamic_params = has_dynamic_params(made.op);
  made.inputs = std::move(inputs);
  return made;
}

ValueId Fuser::add_value(FlatValue value) {
  const auto id = static_cast<ValueId>(graph_.values.size());
  value.base = id;
  graph_.values.push_back(std::move(value));
  readers_.emplace_back();
  producers_.emplace_back();
  return id;
}

ValueId Fuser::insert(std::size_t node, std::string path, const Op& op,
                      std::vector<ValueId> inputs) {
  FlatNode made = make(std::move(path), op, std::move(inputs));
  ValueType result = infer_types(made.entry->def, made.op, graph_.operands(made)).at(0);
  made.outputs = {add_value({.name = made.path, .type = std::move(result)})};
  return inserted_[node].emplace_back(std::move(made)).outputs[0];
}

void Fuser::replace(std::size_t node, const Op& op, std::vector<ValueId> inputs) {
  FlatNode made = make(graph_.nodes[node].path, op, std::move(inputs));
  made.outputs = graph_.nodes[node].outputs;
  made.merged = graph_.nodes[node].merged;
  graph_.nodes[node] = std::move(made);
}

void Fuser::merge_into_inserted(std::size_t node, std::string path) {
  inserted_.at(node).back().merged.push_back(std::move(path));
}

ValueId Fuser::number(float value) {
  return add_value({text("{}", value),
                    GraphData::Kind::constant,
                    {DType::f32},
                    Tensor::from<float>({}, {value}),
                    true});
}

FlatGraph Fuser::finish() && {
  std::vector<FlatNode> kept;
  for (std::size_t i = 0; i < graph_.nodes.size(); ++i) {
    if (const auto added = inserted_.find(i); added != inserted_.end()) {
      std::move(added->second.begin(), added->second.end(), std::back_inserter(kept));
    }
    if (!absorbed_[i]) kept.push_back(std::move(graph_.nodes[i]));
  }
  // What was added or replaced may be a view, or may have been one.
  for (const FlatNode& node : kept) {
    for (const ValueId id : node.outputs) {
      graph_.values[id].base = node.entry->def.view ? graph_.values[node.inputs[0]].base : id;
    }
  }
  graph_.nodes = std::move(kept);
  return std::move(graph_);
}

}  // namespace runner
