#include "src/kernels/common/matmul_shape.h"

#include "runner/ops/nn.h"

namespace runner {

bool is_matmul(const Case& problem) { return problem.op.name.ends_with(ops::Matmul::name); }

MatmulShape::MatmulShape(const Case& problem) {
  const TensorDesc& a = problem.inputs[0];
  const TensorDesc& b = problem.inputs[1];
  const TensorDesc& out = problem.outputs[0];
  const bool is_linear = !is_matmul(problem);
  k = a.shape.back();
  a_k = a.strides.back();
  b_k = b.strides.back();
  if (b.rank() > 1) {
    const std::size_t column_axis = b.rank() - (is_linear ? 2 : 1);
    columns = b.shape[column_axis];
    b_column = b.strides[column_axis];
    b_k = b.strides[b.rank() - (is_linear ? 1 : 2)];
  }

  const std::size_t batch_rank = out.rank() - (a.rank() > 1 ? 1 : 0) - (b.rank() > 1 ? 1 : 0);
  batch.push(1, {});
  for (std::size_t axis = 0; axis < batch_rank; ++axis) {
    batch.push(out.shape[axis], {out.strides[axis], broadcast_stride(a, axis, batch_rank + 2),
                                 broadcast_stride(b, axis, batch_rank + 2)});
  }
  if (a.rank() > 1) batch.push(a.shape[a.rank() - 2], {columns, a.strides[a.rank() - 2], 0});
  if (batch.inner_strides()[2] != 0) return;

  rows = batch.inner_size();
  a_row = batch.inner_strides()[1];
  batch.count /= rows;
  batch.sizes[batch.rank - 1] = 1;
  if (batch.rank > 1) --batch.rank;
}

}  // namespace runner
