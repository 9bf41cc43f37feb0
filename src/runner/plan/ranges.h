#pragma once

#include <cstddef>
#include <vector>

#include "runner/flat_graph.h"
#include "runner/ops_runner.h"

namespace runner {

/// The shapes that `prepare` plans, the greatest first: the ends of the ranges, and both sides of
/// the powers of two, where kernels change their tilings. `every_bucket` adds sixteen values for
/// each doubling.
std::vector<DimValues> sample_points(const DimRanges& ranges, bool every_bucket);

/// The most bytes that the values which may shrink as a dimension grows can take together. All
/// others are largest at the greatest shape.
std::size_t bytes_that_may_shrink(const FlatGraph& graph, const DimRanges& ranges);

bool contains(const DimRanges& ranges, const DimValues& dims);

}  // namespace runner
