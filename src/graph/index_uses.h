#pragma once

#include <optional>
#include <vector>

#include "src/graph/flat_graph.h"

namespace runner {

/// For each value, the strictest way in which an op reads it, or a view or cast of it, as indices.
std::vector<std::optional<IndexUse>> index_uses(const FlatGraph& graph, const DimValues& dims);

}  // namespace runner
