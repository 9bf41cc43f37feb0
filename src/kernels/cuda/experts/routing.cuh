#pragma once

#include "runner/ops/reductions.h"
#include "src/kernels/common/addressing.h"
#include "src/kernels/cuda/primitives/any_dtype.cuh"
#include "src/kernels/cuda/primitives/launch.cuh"
#include "src/ops/fused/experts.h"

// The top-k of a short row, with the softmax and the normalisation that a mixture of experts puts
// around it. A warp holds the row in registers, and takes out its largest entry k times.
namespace runner::cuda::experts {

struct Selection {
  Selection() = default;
  Selection(const Case& problem, int64_t scores)
      : length(static_cast<int>(scores)),
        k(static_cast<int>(problem.outputs[0].shape.back())),
        steps(problem.op.as<ops::Routing>()),
        value_type(problem.outputs[0].dtype) {}

  void bind(const Arguments& arguments) {
    values = arguments.outputs[0];
    indices = arguments.output<int64_t>(1);
  }

  static Support supports(const Case& problem, int64_t scores, int64_t most) {
    const auto topk = problem.op.as<ops::Topk>();
    const auto rank = std::ssize(problem.outputs[0].shape);
    if (!topk.largest || rank == 0 || (topk.dim != -1 && topk.dim != rank - 1) ||
        !problem.outputs[0].is_contiguous() || topk.k.value() > warp_size || scores > most) {
      return Support::no(
          text("it takes up to the {} largest of {}, along the last axis", warp_size, most));
    }
    return Support::yes();
  }

  int length = 0;
  int k = 0;
  ops::Routing steps{};
  DType value_type{};
  void* values = nullptr;
  int64_t* indices = nullptr;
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
  const float scale = __fdividef(1, warp_reduce(sum, Sum{}));
#pragma unroll
  for (float& own : x) own *= scale;
}

/// For up to N scores in each lane.
template <int N, class Score>
__device__ void select_largest(const Selection& p, const Score* scores, int64_t row) {
  const auto lane = static_cast<int>(threadIdx.x % warp_size);
  const auto exists = [&](int i) { return i * warp_size + lane < p.length; };
  float x[N];
#pragma unroll
  for (int i = 0; i < N; ++i)
    x[i] = exists(i) ? static_cast<float>(scores[i * warp_size + lane]) : -INFINITY;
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
    for (int i = 0; i < N; ++i)
      keys[i] = i * warp_size + lane == static_cast<int>(at) ? 0 : keys[i];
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

}  // namespace runner::cuda::experts
