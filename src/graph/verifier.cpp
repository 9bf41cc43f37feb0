#include "src/graph/verifier.h"

#include "src/ops/inference.h"

namespace runner {
namespace {

void verify_node(const FlatGraph& graph, const FlatNode& node, std::vector<bool>& defined,
                 bool is_part) {
  for (const ValueId id : node.inputs) {
    if (id != no_value && !defined[id]) {
      fail(Code::internal, "it reads '{}', which no node before it makes", graph.values[id].name);
    }
  }
  if (!node.parts.empty()) {
    for (const FlatNode& part : node.parts) verify_node(graph, part, defined, true);
    return;
  }
  if (node.entry == nullptr) {
    if (graph.values[node.inputs.at(0)].type == graph.outputs.at(node.output).type) return;
    fail(Code::internal, "the output has changed its type");
  }
  const OpDef& def = node.entry->def;
  const std::vector<ValueType> types = infer_types(def, node.op, graph.operands(node));
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    const ValueId id = node.outputs[i];
    const FlatValue& value = graph.values[id];
    if (defined[id]) fail(Code::internal, "'{}' is made twice", value.name);
    defined[id] = true;
    if (value.type != types.at(i)) {
      fail(Code::internal, "'{}' is {}, but its op gives {}", value.name, value.type, types[i]);
    }
    // A fused kernel makes its results anew, even those that its parts make as views.
    if (!is_part && value.base != (def.view ? graph.values[node.inputs[0]].base : id)) {
      fail(Code::internal, "'{}' has the wrong base", value.name);
    }
  }
}

}  // namespace

void verify_graph(const FlatGraph& graph) {
  std::vector<bool> defined;
  defined.reserve(graph.values.size());
  for (const FlatValue& value : graph.values)
    defined.push_back(value.kind != GraphData::Kind::result);
  for (const FlatNode& node : graph.nodes) {
    at_place([&] { return node.path; }, [&] { verify_node(graph, node, defined, false); });
  }
}

}  // namespace runner
