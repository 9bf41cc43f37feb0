#pragma once

#include "src/graph/flat_graph.h"

namespace runner {

/// Throws unless each node follows those that it reads, and has the types that its op gives.
void verify_graph(const FlatGraph& graph);

}  // namespace runner
