#include "src/kernels/common/rotary.h"

#include "src/kernels/cpu/cpu.h"

namespace runner::cpu {
namespace {

Prepared prepare(const Case& problem, const Choice& /*choice*/) {
  const RotaryShape shape(problem);
  return Prepared::of(shape, worker_scratch(3 * shape.size));
}

void launch(const Arguments& arguments, Stream /*stream*/) {
  const auto& shape = arguments.data<RotaryShape>();
  const TensorDesc& output = arguments.problem.outputs[0];
  for_each(arguments, shape.rows.count, 8 * shape.size, [&](std::int64_t row, int worker) {
    const auto at = shape.rows.offsets(row);
    float* x = worker_part(arguments.scratch, 3 * shape.size, worker);
    for (std::size_t i = 0; i < 3; ++i) {
      const TensorDesc& input = arguments.problem.inputs[i];
      load_elements(arguments.inputs[i], input.dtype, at[i], input.strides.back(),
                    input.shape.back(), x + i * shape.size);
    }
    const float* cos = x + shape.size;
    const float* sin = cos + shape.size;
    for (std::int64_t pair = 0; pair < shape.pairs; ++pair) {
      const std::int64_t a = shape.interleaved ? 2 * pair : pair;
      const std::int64_t b = a + (shape.interleaved ? 1 : shape.pairs);
      const std::int64_t of_a = shape.shares_entries ? pair : a;
      const std::int64_t of_b = shape.shares_entries ? pair : b;
      const float rotated = x[a] * cos[of_a] - x[b] * sin[of_a];
      x[b] = x[b] * cos[of_b] + x[a] * sin[of_b];
      x[a] = rotated;
    }
    store_elements(arguments.outputs[0], output.dtype, at[3], output.strides.back(), shape.size, x);
  });
}

}  // namespace

void add_rotary_kernel(KernelDefs& defs) {
  defs.push_back(reference(ops::RotaryEmbedding::name, {.prepare = prepare, .launch = launch}));
}

}  // namespace runner::cpu
