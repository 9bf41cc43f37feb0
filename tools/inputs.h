#pragma once

#include "runner/ops_runner.h"
#include "tools/model.h"

namespace runner::tools {

/// Each dynamic dimension's range: from --dim, from --inputs, or else a folder's default.
DimRanges dimension_ranges(const Model& model, const Graph& graph);
/// The same, where each must be one size.
DimValues dimensions(const Model& model, const Graph& graph);

struct Inputs {
  TensorMap inputs;
  TensorMap states;
};

/// The graph's tensors on the runner's device: those of --inputs, and under --random the rest.
Inputs gather_inputs(const Model& model, const Graph& graph, const OpsRunner& runner);

/// The graph's one plan. If it depends on data, this runs it, and gives the plan of each stage.
std::vector<Plan> plans_of(const Model& model, const Graph& graph, const OpsRunner& runner);

}  // namespace runner::tools
