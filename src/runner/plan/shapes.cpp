#include "runner/plan/shapes.h"

#include <algorithm>

#include "runner/inference.h"
#include "runner/op_params.h"

namespace runner {

Shapes::Shapes(const FlatGraph& graph, const Signature& signature)
    : graph_(&graph),
      dims_(&signature.dims),
      latest_(graph.kinds),
      ops_(graph.kinds),
      types_(graph.values.size()),
      descs_(graph.values.size()) {
  for (const auto& [actual, declared, place] : graph.checks) {
    const Dim found = actual.substitute(signature.dims);
    const Dim wanted = declared.substitute(signature.dims);
    if (found != wanted) fail(Code::shape, "{} must have size {}, not {}", place, wanted, found);
  }
  const auto take = [&](const std::vector<ValueId>& ids, const std::vector<NamedDesc>& descs) {
    for (std::size_t i = 0; i < ids.size(); ++i) {
      types_[ids[i]] =
          &port_types_.emplace_back(ValueType{descs[i].dtype, to_dims(descs[i].shape)});
    }
  };
  take(graph.inputs, signature.inputs);
  take(graph.states, signature.states);
  for (const FlatNode& node : graph.nodes) {
    for (const FlatNode& part : node.parts) infer(part);
    if (node.entry != nullptr && node.parts.empty()) infer(node);
  }
}

void Shapes::infer(const FlatNode& node) {
  // Only constants have no type here, and theirs is static already.
  graph_->operands(
      node,
      [&](ValueId id) { return types_[id] != nullptr ? types_[id] : &graph_->values[id].type; },
      operands_);
  const auto same = [](const Inference::Operand& own, const ValueType* known) {
    return own.type == known || *own.type == *known;
  };
  const Inferred*& inferred = latest_[node.kind];
  if (inferred == nullptr ||
      !std::equal(operands_.begin(), operands_.end(), inferred->operands.begin(), same)) {
    inferred = at_place([&]() -> const std::string& { return node.path; },
                        [&] { return &run_rule(node); });
  }
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    types_[node.outputs[i]] = &inferred->types[i];
    descs_[node.outputs[i]] = &inferred->descs[i];
  }
}

const Shapes::Inferred& Shapes::run_rule(const FlatNode& node) {
  if (node.dynamic_params) ops_[node.kind] = bind_params(node.op, *dims_);
  Inferred& result = inferred_.emplace_back();
  result.types = infer_types(node.entry->def, op_of(node), operands_);
  if (result.types.size() != node.outputs.size()) {
    fail(Code::graph, "the number of outputs of {} depends on the sizes", node.op.name);
  }
  for (const Inference::Operand& operand : operands_) result.operands.push_back(operand.type);
  for (const ValueType& type : result.types)
    result.descs.emplace_back(type.dtype, to_shape(type.shape));
  return result;
}

}  // namespace runner
