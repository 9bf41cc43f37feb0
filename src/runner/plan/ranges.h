#pragma once

#include <cstddef>
#include <vector>

#include "runner/ops_runner.h"
#include "src/graph/flat_graph.h"

namespace runner {

/// The shapes that `prepare` plans, the greatest first: the ends of the ranges, and both sides of
/// the powers of two, where kernels change their tilings. `every_bucket` adds sixteen values for
/// each doubling.
std::vector<DimValues> sample_points(const DimRanges& ranges, bool every_bucket);

/// The most bytes that those values can take together which may shrink as a dimension grows, or
/// be copied at some shapes alone. All others are largest at the greatest shape.
std::size_t bytes_that_samples_may_miss(const FlatGraph& graph, const DimRanges& ranges);

/// Such as "batch=1, tokens=128".
std::string to_string(const DimValues& dims);

bool contains(const DimRanges& ranges, const DimValues& dims);

}  // namespace runner
