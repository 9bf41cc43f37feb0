#pragma once

#include <cstdint>

#include "runner/kernel.h"
#include "src/base/loop.h"

namespace runner {

/// Whether the case is of `matmul`, fused or not, whose second operand is [K, N] and not [N, K].
bool is_matmul(const Case& problem);

/// linear or matmul as a batched GEMM: out[rows, columns] = a[rows, k] * b[k, columns]. Batch axes
/// along which `b` is broadcast are merged into the rows where strides allow.
struct MatmulShape {
  explicit MatmulShape(const Case& problem);

  std::int64_t rows = 1;
  std::int64_t columns = 1;
  std::int64_t k = 0;
  std::int64_t a_row = 0;  ///< This and the next three are strides. The output is row-major.
  std::int64_t a_k = 0;
  std::int64_t b_k = 0;
  std::int64_t b_column = 0;
  Loop<3> batch;  ///< Over the output, a and b.
};

}  // namespace runner
