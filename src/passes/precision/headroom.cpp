#include "src/passes/precision/headroom.h"

#include <algorithm>
#include <cmath>

#include "runner/ops.h"

namespace runner::precision {
namespace {

constexpr double least_gain = 10;

bool is_alias(const FlatNode& node) {
  return node.entry != nullptr && node.entry->traits.role == Role::alias;
}

/// Who reads each value, looking through the views that keep all its elements.
struct Readers {
  explicit Readers(const FlatGraph& graph)
      : origins(graph.values.size()), is_accumulated(graph.values.size()) {
    for (ValueId id = 0; id < std::ssize(origins); ++id) origins[id] = id;
    for (const FlatNode& node : graph.nodes) {
      if (is_alias(node)) {
        origins[node.outputs[0]] = origins[node.inputs[0]];
        continue;
      }
      bool reads_constant = false;
      for (const ValueId id : node.inputs) {
        if (id == no_value || graph.values[origins[id]].kind != GraphData::Kind::constant) continue;
        reads_constant = true;
        ++of_memory[graph.values[origins[id]].tensor.data()];
      }
      if (node.op.name != ops::Add::name || reads_constant) continue;
      for (const ValueId id : node.inputs) is_accumulated[origins[id]] = true;
    }
  }

  std::vector<ValueId> origins;
  std::vector<bool> is_accumulated;      ///< It is added to another activation.
  std::map<const void*, int> of_memory;  ///< How many operands are the constant at an address.
};

}  // namespace

Headroom make_headroom(const FlatGraph& graph, Weights& weights, DType target) {
  Headroom headroom;
  if (target != DType::f16) return headroom;
  const Readers readers(graph);
  for (const FlatNode& node : graph.nodes) {
    const bool is_gemm = node.op.name == ops::Linear::name || node.op.name == ops::Matmul::name;
    if (!is_gemm || !readers.is_accumulated[node.outputs[0]]) continue;
    std::vector<const FlatValue*> terms;
    for (std::size_t i = 1; i < node.inputs.size(); ++i) {
      terms.push_back(&graph.values[readers.origins[node.inputs[i]]]);
    }
    const auto is_own_weight = [&](const FlatValue* term) {
      return term->kind == GraphData::Kind::constant &&
             readers.of_memory.at(term->tensor.data()) == 1;
    };
    const Dim& k = graph.values[node.inputs[0]].type.shape.back();
    if (!k.is_static() || !std::ranges::all_of(terms, is_own_weight)) continue;
    const double gain = weights.root_mean_square(terms[0]->tensor) * std::sqrt(k.value());
    if (!(gain > least_gain) || !std::isfinite(gain)) continue;
    const double factor = std::exp2(std::ceil(std::log2(gain)) + 1);
    for (const FlatValue* term : terms) weights.divide(term->tensor, factor);
    headroom[node.outputs[0]] = factor;
  }
  return headroom;
}

}  // namespace runner::precision
