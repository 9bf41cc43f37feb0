// cuda.routing: topk of short rows, with the softmax and the normalisation that a mixture of experts
// puts around it. A warp holds a row in registers, and takes out its largest entry k times.
#include "runner/ops/reductions.h"
#include "src/kernels/common/addressing.h"
#include "src/kernels/cuda/primitives/any_dtype.cuh"
#include "src/kernels/cuda/primitives/launch.cuh"
#include "src/kernels/kernel_defs.h"
#include "src/ops/fused/experts.h"

namespace runner::cuda {
namespace {

constexpr int warps = 4;
constexpr int most_per_lane = 32;

struct Params {
  int64_t rows = 0;
  int length = 0;
  int k = 0;
  ops::Routing steps{};
  DType value_type{};
  const void* input = nullptr;
  void* values = nullptr;
  int64_t* indices = nullptr;

  void bind(const Arguments& arguments) {
    input = arguments.inputs[0];
    values = arguments.outputs[0];
    indices = arguments.output<int64_t>(1);
  }
};

/// Over the whole warp. Entries of minus infinity stand for none.
template <int N>
__device__ void softmax(float (&x)[N]) {
  float most = -INFINITY;
#pragma unroll
  for (const float own : x) most = fmaxf(most, own);
  most = warp_reduce(most, Max{});
  float sum = 0;
#pragma unroll
  for (float& own : x) sum += own = expf(own - most);
  sum = warp_reduce(sum, Sum{});
#pragma unroll
  for (float& own : x) own /= sum;
}

template <class T, int N>
__global__ void __launch_bounds__(warps* warp_size) route(const __grid_constant__ Params p) {
  const int64_t row = global_thread() / warp_size;
  const auto lane = static_cast<int>(threadIdx.x % warp_size);
  begin_kernel();
  if (row >= p.rows) return;
  const T* input = static_cast<const T*>(p.input) + row * p.length + lane;
  const auto exists = [&](int i) { return i * warp_size + lane < p.length; };
  float x[N];
#pragma unroll
  for (int i = 0; i < N; ++i) x[i] = exists(i) ? static_cast<float>(input[i * warp_size]) : -INFINITY;
  if (p.steps.softmax_before) softmax(x);
  // The key of any float is above 0, which marks what is taken or absent.
  unsigned keys[N];
#pragma unroll
  for (int i = 0; i < N; ++i)
    keys[i] = exists(i) ? static_cast<unsigned>(sort_key(x[i])) ^ 0x80000000U : 0;

  float value[1]{-INFINITY};
  unsigned index = 0;
  for (int place = 0; place < p.k; ++place) {
    unsigned best = keys[0];
    unsigned at = lane;
    float own = x[0];
#pragma unroll
    for (int i = 1; i < N; ++i) {
      if (keys[i] <= best) continue;
      best = keys[i];
      at = i * warp_size + lane;
      own = x[i];
    }
    at = __reduce_min_sync(all_lanes, best == __reduce_max_sync(all_lanes, best) ? at : ~0U);
    own = __shfl_sync(all_lanes, own, static_cast<int>(at % warp_size));
#pragma unroll
    for (int i = 0; i < N; ++i) keys[i] = i * warp_size + lane == static_cast<int>(at) ? 0 : keys[i];
    if (lane != place) continue;
    value[0] = own;
    index = at;
  }
  if (p.steps.softmax_after) softmax(value);
  if (p.steps.normalises) value[0] /= warp_reduce(lane < p.k ? value[0] : 0, Sum{});
  if (lane >= p.k) return;
  store_any(p.values, p.value_type, row * p.k + lane, value[0]);
  p.indices[row * p.k + lane] = index;
}

Support supports(const Case& problem) {
  const TensorDesc& input = problem.inputs[0];
  const auto topk = problem.op.as<ops::Topk>();
  const auto rank = std::ssize(input.shape);
  if (!is_floating(input.dtype) || input.dtype == DType::f8e4m3 || !topk.largest || rank == 0 ||
      (topk.dim != -1 && topk.dim != rank - 1) || !problem.outputs[0].is_contiguous()) {
    return Support::no("it takes the largest floats along the last axis");
  }
  if (input.shape.back() > most_per_lane * warp_size || topk.k.value() > warp_size)
    return Support::no(text("it takes up to {} of {}", warp_size, most_per_lane * warp_size));
  return input.is_contiguous() ? Support::yes() : Support::after_copy_of(0);
}

Prepared prepare(const Case& problem, const Choice& /*choice*/) {
  const TensorDesc& input = problem.inputs[0];
  const auto length = static_cast<int>(input.shape.back());
  const Params params{input.numel() / length, length,
                      static_cast<int>(problem.outputs[0].shape.back()),
                      problem.op.as<ops::Routing>(), problem.outputs[0].dtype};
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
