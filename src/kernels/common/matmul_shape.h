#pragma once

#include <cstdint>

#include "runner/kernel.h"
#include "src/base/loop.h"

namespace runner {

/// linear or matmul as a batch of products: out[rows, columns] = a[rows, depth] * b[depth,
/// columns]. Axes along which only `a` and the output move are merged into the rows where strides
/// allow.
struct MatmulShape {
  explicit MatmulShape(const Case& problem);

  std::int64_t rows = 1;
  std::int64_t columns = 1;
  std::int64_t depth = 0;
  std::int64_t a_row = 0;  ///< Strides. The output's matrices are row-major.
  std::int64_t a_depth = 0;
  std::int64_t b_depth = 0;
  std::int64_t b_column = 0;
  Loop<3> batch;  ///< Over the output, a and b.
};

}  // namespace runner
