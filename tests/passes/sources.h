#pragma once

#include "passes/flat.h"
#include "src/kernels/cuda/jit/source.h"
#include "src/ops/fused/private_ops.h"

namespace runner::test {

/// The source for each generated kernel of the graph, with every dynamic size at `size`.
inline std::vector<std::string> sources_of(const Graph& graph, std::int64_t size) {
  const FlatGraph flat = after_passes(Context({.device = Device::cpu()}), graph);
  DimValues dims;
  for (const std::string& name : flat.dim_names) dims.emplace(name, size);
  const auto desc = [&](ValueId id) {
    return TensorDesc(flat.values[id].type.dtype, to_shape(flat.values[id].type.shape, dims));
  };
  std::vector<std::string> sources;
  for (const FlatNode& node : flat.nodes) {
    if (node.op.name != ops::Chain::name && node.op.name != ops::RowRegion::name) continue;
    Case problem{node.op, {}, {desc(node.outputs[0])}};
    for (const ValueId id : node.inputs) problem.inputs.push_back({desc(id), true});
    sources.push_back(jit::source_of(problem).whole());
  }
  return sources;
}

}  // namespace runner::test
