#pragma once

#include "runner/context.h"
#include "src/graph/flat_graph.h"

namespace runner {

/// Runs a graph that has no inputs, and returns its one output. Constant folding uses it. The
/// probes do not see the run.
Tensor evaluate(const Context& context, FlatGraph graph);

}  // namespace runner
