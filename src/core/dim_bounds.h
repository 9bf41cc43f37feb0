#pragma once

#include "runner/dim.h"
#include "runner/ops_runner.h"

namespace runner {

/// What can be proved of a size while its names keep within their ranges.
struct DimBounds {
  std::int64_t least = 0;
  std::int64_t greatest = 0;
  bool rising = true;  ///< It never falls when a name grows.
};

DimBounds bounds_of(const Dim& dim, const DimRanges& ranges);

}  // namespace runner
