#pragma once

#include "src/kernels/cuda/primitives/mma.cuh"

// A thread's part of a 16-row tile in the accumulator layout of `mma`, as a flat array: element
// 4 * n + 2 * half + i is in column 8 * n + 2 * (lane % 4) + i of row lane / 4 + 8 * half.
namespace runner::cuda {

/// Rounds probabilities, and arranges each 16 columns as the A operand of the next MMA.
template <class T, int count>
__device__ void as_operands(const float (&scores)[count], uint4 (&operands)[count / 8]) {
#pragma unroll
  for (int k = 0; k < count / 8; ++k) {
    const float* own = scores + 8 * k;
    operands[k] = {pack_pair<T>(own[0], own[1]), pack_pair<T>(own[2], own[3]),
                   pack_pair<T>(own[4], own[5]), pack_pair<T>(own[6], own[7])};
  }
}

/// Divides one of the thread's two rows by the sum of its weights, and stores its first `columns`.
/// A row without weight gives zeros. Adjacent lanes swap pairs, so that each store fills a sector.
template <class T, int count>
__device__ void store_weighted_row(const float (&sums)[count], int half, float own_weight, T* row,
                                   int columns) {
  const float weight = warp_reduce<4>(own_weight, Sum{});
  const float share = __fdividef(1, weight);
  const bool odd = threadIdx.x % 2 != 0;
  const int first = static_cast<int>(threadIdx.x % 4) / 2 * 4 + (odd ? 8 : 0);
  const auto word = [&](int n) {
    const float* pair = sums + 4 * n + 2 * half;
    return weight == 0 ? 0 : pack_pair<T>(pair[0] * share, pair[1] * share);
  };
#pragma unroll
  for (int n = 0; n < count / 4; n += 2) {
    const Word left = word(n);
    const Word right = word(n + 1);
    const Word other = __shfl_xor_sync(all_lanes, odd ? left : right, 1);
    if (8 * n + first < columns)
      *reinterpret_cast<uint2*>(row + 8 * n + first) = {odd ? other : left, odd ? right : other};
  }
}

}  // namespace runner::cuda
