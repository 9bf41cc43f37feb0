#pragma once

#include <map>

#include "src/graph/flat_graph.h"
#include "src/passes/precision/weights.h"

namespace runner::precision {

/// For the results of some linears, the power of two by which they must be multiplied in f32.
using Headroom = std::map<ValueId, double>;

/// A linear that amplifies its input tenfold and adds to a residual stream overflows f16 on
/// outliers, as those of T5 do. Its weight and bias are divided by a power of two, which is exact
/// and keeps the GEMM in f16. This finds such linears, and has `weights` divide their constants.
Headroom make_headroom(const FlatGraph& graph, Weights& weights, DType target);

}  // namespace runner::precision
