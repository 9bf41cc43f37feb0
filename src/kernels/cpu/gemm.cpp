#include "src/kernels/common/matmul_shape.h"
#include "src/kernels/cpu/cpu.h"

namespace runner::cpu {
namespace {

/// This many rows of `a` stay in the cache while they are multiplied by all columns of `b`.
constexpr std::int64_t block_rows = 32;

/// The scratch holds a block of rows, and then one column for each worker.
Prepared prepare(const Case& problem, const Choice& /*choice*/) {
  const MatmulShape shape(problem);
  const std::size_t block = std::min(shape.rows, block_rows) * shape.k * sizeof(float);
  return Prepared::of(shape, block + worker_scratch(shape.k));
}

void multiply(const Arguments& arguments, Stream /*stream*/) {
  const auto& shape = arguments.data<MatmulShape>();
  const Case& problem = arguments.problem;
  const DType dtype = problem.outputs[0].dtype;
  auto* block = static_cast<float*>(arguments.scratch);
  float* columns = block + std::min(shape.rows, block_rows) * shape.k;

  for (std::int64_t item = 0; item < shape.batch.count; ++item) {
    const auto start = shape.batch.offsets(item);
    for (std::int64_t first = 0; first < shape.rows; first += block_rows) {
      const std::int64_t rows = std::min(block_rows, shape.rows - first);
      for (std::int64_t row = 0; row < rows; ++row) {
        load_elements(arguments.inputs[0], dtype, start[1] + (first + row) * shape.a_row, shape.a_k,
                      shape.k, block + row * shape.k);
      }
      for_each(arguments, shape.columns, rows * shape.k, [&](std::int64_t column, int worker) {
        const float* b = floats(arguments, 1, start[2] + column * shape.b_column, shape.b_k,
                                shape.k, worker_part(columns, shape.k, worker));
        const float bias = problem.has(2)
                               ? load_element<float>(arguments.inputs[2], dtype,
                                                     column * problem.inputs[2].strides[0])
                               : 0;
        std::array<float, block_rows> sums;
        for (std::int64_t row = 0; row < rows; ++row) {
          sums[row] = dot(block + row * shape.k, b, shape.k) + bias;
        }
        store_elements(arguments.outputs[0], dtype, start[0] + first * shape.columns + column,
                       shape.columns, rows, sums.data());
      });
    }
  }
}

}  // namespace

void add_gemm_kernels(KernelDefs& defs) {
  defs.push_back(reference(ops::Linear::name, {.prepare = prepare, .launch = multiply}));
  defs.push_back(reference(ops::Matmul::name, {.prepare = prepare, .launch = multiply}));
}

}  // namespace runner::cpu
