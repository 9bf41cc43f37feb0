#pragma once

#include "runner/context.h"
#include "runner/graph.h"

namespace runner {

/// Throws unless `convert_precision` takes this target, so that a reader can refuse it early.
void require_precision(DType target);

/// The graph with floating inputs, states and outputs of type `target`, which is f32, f16 or bf16.
/// With a 16-bit type it computes in mixed precision, as in docs/guides/precision.md. Nodes and
/// values keep their names and their nesting. The floating constants of `graph` may have any of
/// the three types, whatever their readers take.
Graph convert_precision(const Context& context, const Graph& graph, DType target);

}  // namespace runner
