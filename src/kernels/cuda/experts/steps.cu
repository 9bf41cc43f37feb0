#include "src/kernels/cuda/experts/steps.cuh"

#include "src/kernels/common/portable/expert_linear.h"
#include "src/kernels/cuda/primitives/any_dtype.cuh"

namespace runner::cuda::experts {
namespace {

constexpr int sort_threads = max_experts + 1;
constexpr int threads = 256;

/// The sums of both members over the threads before this one, and over all.
__device__ int2 exclusive_sums(int2 own, int2& total) {
  __shared__ int2 of_warps[warp_size];
  const auto lane = static_cast<int>(threadIdx.x % warp_size);
  const auto in_warp = [&](int2 sums) {
#pragma unroll
    for (int distance = 1; distance < warp_size; distance *= 2) {
      const int x = __shfl_up_sync(all_lanes, sums.x, distance);
      const int y = __shfl_up_sync(all_lanes, sums.y, distance);
      if (lane >= distance) sums = {sums.x + x, sums.y + y};
    }
    return sums;
  };
  const auto from_lane = [](int2 sums, int source) {
    return int2{__shfl_sync(all_lanes, sums.x, source), __shfl_sync(all_lanes, sums.y, source)};
  };
  const int2 inclusive = in_warp(own);
  const auto warp = static_cast<int>(threadIdx.x / warp_size);
  if (lane == warp_size - 1) of_warps[warp] = inclusive;
  __syncthreads();
  const int2 through_warps = in_warp(of_warps[lane]);
  total = from_lane(through_warps, warp_size - 1);
  const int2 through_own = from_lane(through_warps, warp);
  return {through_own.x - of_warps[warp].x + inclusive.x - own.x,
          through_own.y - of_warps[warp].y + inclusive.y - own.y};
}

/// A counting sort in one block, with a thread for each expert and one for the ids that name none.
/// The order within an expert varies from run to run, but no result depends on it.
__global__ void __launch_bounds__(sort_threads) sort_pairs(const __grid_constant__ SortParams p) {
  __shared__ int cursors[sort_threads];
  const auto thread = static_cast<int>(threadIdx.x);
  cursors[thread] = 0;
  __syncthreads();
  begin_kernel();
  const auto for_each_pair = [&](const auto& visit) {
    constexpr int at_once = 8;
    for (int first = thread; first < p.pairs; first += at_once * sort_threads) {
      int64_t ids[at_once];
#pragma unroll
      for (int i = 0; i < at_once; ++i) ids[i] = p.ids[min(first + i * sort_threads, p.pairs - 1)];
#pragma unroll
      for (int i = 0; i < at_once; ++i) {
        const int bin = ids[i] >= 0 && ids[i] < p.experts ? static_cast<int>(ids[i]) : p.experts;
        if (first + i * sort_threads < p.pairs) visit(first + i * sort_threads, bin);
      }
    }
  };
  for_each_pair([&](int /*pair*/, int bin) { atomicAdd(&cursors[bin], 1); });
  __syncthreads();
  const int count = cursors[thread];
  const int tiles = p.tile_rows.divide(count + p.tile_rows - 1);
  int2 total{};
  const auto [first, first_tile] = exclusive_sums({count, tiles}, total);
  cursors[thread] = first;
  __syncthreads();
  for (int i = 0; i < tiles; ++i) {
    p.tiles[first_tile + i] = {thread < p.experts ? thread : -1, first + i * p.tile_rows,
                               min(count - i * p.tile_rows, p.tile_rows)};
  }
  for (int i = total.y + thread; i < p.tile_count; i += sort_threads) p.tiles[i] = {};
  for_each_pair([&](int pair, int bin) {
    p.order[atomicAdd(&cursors[bin], 1)] = pair;
    if (bin == p.experts) p.fault.report(p.ids[pair]);
  });
}

__global__ void __launch_bounds__(threads) permute(const __grid_constant__ PermuteParams p) {
  begin_kernel();
  const int64_t pair = blockIdx.x;
  const int64_t expert = p.ids[pair];
  if (expert < 0 || expert >= p.experts) return;
  const std::uint16_t* input = p.input + pair / p.pairs_per_input * p.input_stride;
  for (auto i = static_cast<int>(threadIdx.x); i < p.k; i += threads) {
    const int64_t source = p.permutation[expert * p.k + i];
    const bool exists = source >= 0 && source < p.k;
    if (!exists) p.fault.report(source, portable::ExpertLinear::bad_column);
    p.output[pair * p.k + i] = exists ? input[source] : 0;
  }
}

template <class T, int N>
__global__ void __launch_bounds__(threads) sum_shares(const __grid_constant__ SumParams p) {
  const int64_t at = global_thread() * N;
  const int64_t token = at / p.columns;
  begin_kernel();
  if (at >= p.count) return;
  const T* input = static_cast<const T*>(p.input) + at + token * (p.choices - 1) * p.columns;
  float sums[N]{};
  const auto add = [&](const T* from, float share) {
    const auto own = RawVector<T, N>::load(from);
#pragma unroll
    for (int i = 0; i < N; ++i) sums[i] += share * own[i];
  };
  if (p.residual != nullptr) add(static_cast<const T*>(p.residual) + at, 1);
#pragma unroll 4
  for (int choice = 0; choice < p.choices; ++choice) {
    add(input + choice * p.columns,
        load_any<float>(p.shares, p.share_type, token * p.choices + choice));
  }
  RawVector<T, N>::of(sums).store(static_cast<T*>(p.output) + at);
}

template <class Params>
Launcher<Params> loaded(const Launcher<Params>& launcher) {
  launcher.load();
  return launcher;
}

}  // namespace

Launcher<SortParams> sorting(int pairs, int experts, int tile_rows) {
  // Each expert, and the ids that name none, may have one partial tile.
  const int tiles = std::min(pairs, pairs / tile_rows + experts + 1);
  return loaded<SortParams>(
      {sort_pairs, 1, sort_threads, 0, {pairs, experts, Divisor(tile_rows), tiles}});
}

Launcher<PermuteParams> permuting(int pairs, const PermuteParams& params) {
  return loaded<PermuteParams>({permute, static_cast<unsigned>(pairs), threads, 0, params});
}

Launcher<SumParams> summing(DType dtype, const SumParams& params) {
  const int width = params.columns % 8 == 0 ? 8 : 1;
  const auto kernel = with_half_type(
      dtype, [&]<class T>(T) { return width > 1 ? &sum_shares<T, 8> : &sum_shares<T, 1>; });
  return loaded<SumParams>({kernel, blocks_for(params.count, threads * width), threads, 0, params});
}

}  // namespace runner::cuda::experts
