#pragma once

#include "src/kernels/common/matmul_shape.h"

namespace runner {

/// Asks for copies of a matmul's operands until K is the innermost axis of both.
inline Support with_k_innermost(const Case& problem) {
  const MatmulShape shape(problem);
  if (shape.k <= 1) return Support::yes();
  if (shape.a_k != 1) return Support::after_copy_of(0);
  if (shape.b_k == 1) return Support::yes();
  Shape order;
  for (std::int64_t axis = 0; axis < std::ssize(problem.inputs[1].shape); ++axis)
    order.push_back(axis);
  std::swap(order[order.size() - 1], order[order.size() - 2]);
  return Support::after_copy_of(1, order);
}

}  // namespace runner
