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

/// The plan's tensors on its device: those of --inputs, and under --random the rest.
Inputs gather_inputs(const Model& model, const OpsRunner& runner, const Plan& plan);

}  // namespace runner::tools
