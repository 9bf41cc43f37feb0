#pragma once

#include <cstddef>
#include <utility>
#include <vector>

#include "src/graph/flat_graph.h"

// Cuts a graph wherever the host must read a size or a condition. Tensors pass from one part to the
// next in numbered slots.
namespace runner {

/// Ordinary nodes, and then the control nodes that can run once those have.
struct StageGraph {
  FlatGraph graph;
  std::vector<ValueId> inputs;  ///< The slots of its graph's ports.
  std::vector<ValueId> states;
  std::vector<ValueId> outputs;
  std::vector<FlatNode> controls;  ///< Their inputs and outputs are slots.
  std::vector<ValueId> expired;    ///< The slots that no later stage reads.
};

/// A value's slot is its id in the whole graph. The slots of the graph's outputs follow those.
struct Stages {
  std::vector<StageGraph> stages;
  std::vector<std::pair<ValueId, Tensor>> constants;  ///< The slots that hold one.
};

Stages split_into_stages(FlatGraph graph);

}  // namespace runner
