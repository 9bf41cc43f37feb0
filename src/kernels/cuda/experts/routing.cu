// cuda.routing: one warp for each row of scores; see routing.cuh.
#include "src/kernels/cuda/experts/routing.cuh"
#include "src/kernels/kernel_defs.h"

namespace runner::cuda {
namespace {

constexpr int warps = 4;
constexpr int most_per_lane = 32;

struct Params {
  int64_t rows = 0;
  experts::Selection selection{};
  const void* input = nullptr;

  void bind(const Arguments& arguments) {
    input = arguments.inputs[0];
    selection.bind(arguments);
  }
};

template <class T, int N>
__global__ void __launch_bounds__(warps* warp_size) route(const __grid_constant__ Params p) {
  const int64_t row = global_thread() / warp_size;
  begin_kernel();
  if (row >= p.rows) return;
  experts::select_largest<N>(p.selection, static_cast<const T*>(p.input) + row * p.selection.length,
                             row);
}

Support supports(const Case& problem) {
  const TensorDesc& input = problem.inputs[0];
  if (!is_floating(input.dtype) || input.dtype == DType::f8e4m3 || input.rank() == 0)
    return Support::no("it takes rows of f32, f16 and bf16");
  Support support =
      experts::Selection::supports(problem, input.shape.back(), most_per_lane * warp_size);
  return !support.supported || input.is_contiguous() ? support : Support::after_copy_of(0);
}

Prepared prepare(const Case& problem, const Choice& /*choice*/) {
  const TensorDesc& input = problem.inputs[0];
  const int64_t length = input.shape.back();
  const Params params{input.numel() / length, {problem, length}};
  const auto kernel = with_float_type(input.dtype, [&]<class T>(T) {
    return length <= 4 * warp_size    ? &route<T, 4>
           : length <= 12 * warp_size ? &route<T, 12>
                                      : &route<T, most_per_lane>;
  });
  return prepared_launch<Params>(
      {kernel, blocks_for(params.rows, warps), warps * warp_size, 0, params});
}

}  // namespace

void add_routing_kernel(KernelDefs& defs) {
  for (const auto op : {ops::Topk::name, ops::Routing::name}) {
    defs.push_back(own_kernel<Params>("cuda.routing", op,
                                      {.priority = 10, .supports = supports, .prepare = prepare}));
  }
}

}  // namespace runner::cuda
