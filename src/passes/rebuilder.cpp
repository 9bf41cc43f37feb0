#include "src/passes/rebuilder.h"

namespace runner {

Rebuilder::Rebuilder(const Context& context, const GraphData& source, std::span<const DType> dtypes)
    : old(source), graph(source.name, context), values(source.values.size()) {
  for (std::size_t i = 0; i < old.inputs.size() + old.states.size(); ++i) {
    const bool is_input = i < old.inputs.size();
    const ValueId id = is_input ? old.inputs[i] : old.states[i - old.inputs.size()];
    const auto& [name, kind, type, tensor] = old.values[id];
    const DType dtype = dtypes.empty() ? type.dtype : dtypes[i];
    values[id] =
        is_input ? graph.input(name, dtype, type.shape) : graph.state(name, dtype, type.shape);
  }
  for (const auto& [condition, message] : old.requirements) graph.require(condition, message);
}

Value Rebuilder::value(ValueId id) {
  if (id == no_value) return {};
  if (!values[id]) values[id] = graph.constant(old.values[id].name, old.values[id].tensor);
  return values[id];
}

Operand Rebuilder::operand(const GraphData::Input& input) {
  return as_operand(input, [&](ValueId id) { return value(id); });
}

std::vector<std::string> Rebuilder::output_names(const GraphData::Node& node) const {
  std::vector<std::string> names;
  names.reserve(node.outputs.size());
  for (const ValueId id : node.outputs) names.push_back(old.values[id].name);
  return names;
}

void Rebuilder::bind(const GraphData::Node& node, const std::vector<Value>& results) {
  for (std::size_t i = 0; i < results.size(); ++i) values[node.outputs[i]] = results[i];
}

}  // namespace runner
