#pragma once

#include <cstdint>
#include <vector>

#include "runner/graph.h"

namespace runner::test {

/// A graph that is rich in what the passes look for, and in near misses. Its values stay near 1 and
/// its results are continuous, so that rounding alone cannot part two runs.
struct RandomGraph {
  /// The most that "tokens" may be.
  static constexpr std::int64_t most_tokens = 40;

  explicit RandomGraph(std::uint64_t seed);

  /// Valid inputs or states on the CPU, the same at each call.
  [[nodiscard]] TensorMap tensors(const std::vector<Port>& ports, const DimValues& dims) const;

  DType dtype;
  Graph graph;  ///< Its dynamic dimensions are "batch" and "tokens".
};

}  // namespace runner::test
