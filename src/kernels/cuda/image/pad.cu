#include <numeric>

#include "runner/ops/vision.h"
#include "src/kernels/cuda/image/image_launcher.cuh"

namespace runner::cuda {
namespace {

template <class Element>
__global__ void __launch_bounds__(image_threads)
    pad(const __grid_constant__ ImageParams<Padding> p) {
  const Padding& op = p.op;
  begin_kernel();
  for (int64_t index = global_thread(); index < op.count; index += grid_threads()) {
    const int64_t source =
        op.count <= INT32_MAX ? op.source(static_cast<std::uint32_t>(index)) : op.source(index);
    static_cast<Element*>(p.output)[index] =
        source < 0 ? *reinterpret_cast<const Element*>(op.filling.data())
                   : static_cast<const Element*>(p.input)[source];
  }
}

/// Switches to the widest elements of which the innermost axis and its margins have whole numbers.
void widen(Padding& op, std::size_t alignment) {
  if (op.rank == 0) return;
  Padding::Axis& inner = op.axes[op.rank - 1];
  const bool is_padded = inner.before != 0 || inner.in != inner.out;
  if (inner.stride != 1 || (is_padded && op.mode != Padding::Mode::constant)) return;
  auto width = static_cast<int64_t>(alignment / op.element_bytes);
  for (const int64_t size : {inner.in, inner.out, inner.before}) width = std::gcd(width, size);
  for (int i = 0; i + 1 < op.rank; ++i) width = std::gcd(width, op.axes[i].stride);
  for (int i = 0; i + 1 < op.rank; ++i) op.axes[i].stride /= width;
  for (int64_t* size : {&inner.in, &inner.out, &inner.before, &op.count}) *size /= width;
  op.element_bytes *= width;
}

Prepared prepare_pad(const Case& problem, const Choice& /*choice*/) {
  Padding op(problem);
  widen(op, problem.inputs[0].alignment);
  const std::size_t bytes = op.element_bytes;
  return prepared_launch<ImageParams<Padding>>({.kernel = bytes == 1   ? pad<std::uint8_t>
                                                          : bytes == 2 ? pad<std::uint16_t>
                                                          : bytes == 4 ? pad<std::uint32_t>
                                                          : bytes == 8 ? pad<uint2>
                                                                       : pad<uint4>,
                                                .blocks = blocks_for(op.count, image_threads),
                                                .threads = image_threads,
                                                .params = {op}});
}

}  // namespace

void add_pad_kernel(KernelDefs& defs) {
  defs.push_back(own_kernel<ImageParams<Padding>>(
      "cuda.pad", ops::Pad::name,
      {.priority = 0, .supports = any_strides, .prepare = prepare_pad}));
}

}  // namespace runner::cuda
