#include "runner/ops/integer_matmul.h"
#include "src/kernels/builtin.h"
#include "src/kernels/common/integer_matmul.h"
#include "src/kernels/cpu/cpu.h"

namespace runner::cpu {
namespace {

using std::int64_t;

/// It wraps, as the GPU's sum does.
template <class A, class B>
std::uint32_t integer_dot(const A* a, const B* b, int64_t count) {
  std::uint32_t sum = 0;
  for (int64_t k = 0; k < count; ++k) sum += static_cast<std::uint32_t>(a[k] * b[k]);
  return sum;
}

template <class A, class B>
void multiply(const Arguments& arguments) {
  const auto& shape = arguments.data<MatmulShape>();
  for_each(arguments, shape.batch.count * shape.rows, shape.columns * shape.k, [&](int64_t i, int) {
    const auto [out, a, b] = shape.batch.offsets(i / shape.rows);
    const int64_t row = i % shape.rows;
    for (int64_t column = 0; column < shape.columns; ++column) {
      arguments.output<std::uint32_t>(0)[out + row * shape.columns + column] =
          shape.k == 0 ? 0
                       : integer_dot(arguments.input<A>(0) + a + row * shape.a_row,
                                     arguments.input<B>(1) + b + column * shape.b_column, shape.k);
    }
  });
}

void launch(const Arguments& arguments, Stream /*stream*/) {
  using std::int8_t, std::uint8_t;
  const bool is_b_signed = arguments.problem.inputs[1].dtype == DType::i8;
  if (arguments.problem.inputs[0].dtype == DType::i8)
    return is_b_signed ? multiply<int8_t, int8_t>(arguments) : multiply<int8_t, uint8_t>(arguments);
  is_b_signed ? multiply<uint8_t, int8_t>(arguments) : multiply<uint8_t, uint8_t>(arguments);
}

}  // namespace

void add_integer_matmul_kernel(KernelDefs& defs) {
  const auto prepare = [](const Case& problem, const Choice&) {
    return Prepared::of(MatmulShape(problem));
  };
  defs.push_back(reference(ops::IntegerMatmul::name, {.prepare = prepare, .launch = launch}));
  defs.back().supports = with_k_innermost;
}

}  // namespace runner::cpu
