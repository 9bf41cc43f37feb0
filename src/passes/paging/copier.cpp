#include "src/passes/paging/copier.h"

#include <set>

#include "src/base/format.h"
#include "src/passes/rebuilder.h"

namespace runner::paging {

ValueId operand_of(const GraphData::Node& node, std::size_t index) {
  const ValueId* id =
      index < node.inputs.size() ? std::get_if<ValueId>(&node.inputs[index]) : nullptr;
  return id != nullptr ? *id : no_value;
}

Dims substituted(Dims dims, const DimValues& values) {
  for (Dim& dim : dims) dim = dim.substitute(values);
  return dims;
}

Copier::Copier(const GraphData& old, Graph graph, std::map<ValueId, Value>& constants,
               DimValues sizes, Hook hook, std::string suffix)
    : dims(std::move(sizes)),
      values(old.values.size()),
      old_(old),
      graph_(std::move(graph)),
      constants_(constants),
      hook_(std::move(hook)),
      suffix_(std::move(suffix)),
      producers_(old.values.size()) {
  for (const Node& node : old.nodes) {
    for (const ValueId id : node.outputs) producers_[id] = &node;
  }
}

Value Copier::copy(ValueId id) {
  // The nodes lie in one array, each after those that it reads.
  std::set<const Node*> needed;
  for (std::vector<ValueId> waiting{id}; !waiting.empty();) {
    const ValueId own = waiting.back();
    waiting.pop_back();
    const Node* node = own == no_value || values[own] ? nullptr : producers_[own];
    if (node == nullptr || !needed.insert(node).second) continue;
    for (std::size_t i = 0; i < node->inputs.size(); ++i) waiting.push_back(operand_of(*node, i));
  }
  for (const Node* node : needed) add(*node);
  return known(id);
}

Value Copier::known(ValueId id) {
  if (id == no_value) return {};
  if (values[id]) return values[id];
  const auto& [name, kind, type, tensor] = old_.values[id];
  if (kind != GraphData::Kind::constant) fail(Code::unsupported, "it depends on '{}'", name);
  if (!constants_.contains(id)) constants_[id] = graph_.constant(name, tensor);
  return constants_[id];
}

void Copier::add(const Node& node) {
  std::vector<Operand> operands(node.inputs.size());
  for (std::size_t i = 0; i < operands.size(); ++i)
    operands[i] = as_operand(node.inputs[i], [&](ValueId id) { return known(id); });
  if (const Value result = hook_ ? hook_(node, operands) : Value()) {
    values[node.outputs[0]] = result;
    return;
  }
  Op op = node.op;
  for (Param& param : op.params) {
    if (auto* dim = std::get_if<Dim>(&param.value)) *dim = dim->substitute(dims);
    if (auto* shape = std::get_if<Dims>(&param.value)) *shape = substituted(*shape, dims);
  }
  std::vector<std::string> names(node.outputs.size());
  for (std::size_t i = 0; i < names.size(); ++i)
    names[i] = old_.values[node.outputs[i]].name + suffix_;
  const std::vector<Value> results = graph_.add(op, operands, node.name + suffix_, names);
  for (std::size_t i = 0; i < results.size(); ++i) values[node.outputs[i]] = results[i];
}

}  // namespace runner::paging
