#pragma once

#include "src/kernels/cuda/primitives/wgmma.cuh"

// The two GEMMs of FlashAttention prefill, Q * K^T and P * V. On sm_90a, a warpgroup runs wgmma on
// operands in shared memory, with P in registers. Elsewhere, each warp uses ldmatrix and mma.sync.
namespace runner::cuda::flash {

inline constexpr int tile_keys = 64;

/// A matrix in shared memory, as panels of 64 columns. A panel has 128-byte rows in the 128-byte
/// swizzle: a vector's index is XORed with its row's, which avoids bank conflicts among eight rows.
template <int rows>
struct Panels {
  uint4* first;  ///< Aligned to `swizzle_bytes`.

  [[nodiscard]] __device__ uint4* panel(int index) const { return first + index * rows * 8; }
  [[nodiscard]] __device__ uint4* at(int row, int vector) const {
    return panel(vector / 8) + row * 8 + ((vector ^ row) & 7);
  }
};

using Accumulators = float[8][4];  ///< A warp's 16 rows x 64 columns.

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

using FlatAccumulators = float[32];

__device__ inline FlatAccumulators& flat(Accumulators& acc) {
  return reinterpret_cast<FlatAccumulators&>(acc);
}

/// Call this before the barrier after which wgmma reads what this thread has copied.
__device__ inline void fence_cp_async_for_mma() { fence_proxy_async(); }

/// Computes scores = Q * K^T, and calls `meanwhile` while the tensor cores work.
template <class T, int D, int rows, class Work>
__device__ void qk_mma(Accumulators& scores, Panels<rows> queries, Panels<tile_keys> keys, int warp,
                       const Work& meanwhile) {
  const std::uint64_t a = wgmma_descriptor(queries.at(warp / 4 * 64, 0));
  const std::uint64_t b = wgmma_descriptor(keys.first);
  wgmma_fence();
#pragma unroll
  for (int k = 0; k < D / 16; ++k) {
    wgmma<T>(flat(scores), a + k / 4 * rows * 8 + k % 4 * 2, b + k / 4 * tile_keys * 8 + k % 4 * 2,
             k > 0);
  }
  wgmma_commit();
  meanwhile();
  wgmma_wait<0>();
  fence_registers(flat(scores));
}

template <class T, int panels>
__device__ void pv_mma(Accumulators (&acc)[panels], uint4 (&probabilities)[4],
                       Panels<tile_keys> values) {
  const std::uint64_t b = wgmma_descriptor(values.first);
#pragma unroll
  for (Accumulators& own : acc) fence_registers(flat(own));
#pragma unroll
  for (uint4& a : probabilities) fence_registers(a);
  wgmma_fence();
#pragma unroll
  for (int i = 0; i < 4 * panels; ++i)
    wgmma<T, true>(flat(acc[i / 4]), probabilities[i % 4], b + i * wgmma_k_rows_step);
  wgmma_commit();
  wgmma_wait<0>();
#pragma unroll
  for (Accumulators& own : acc) fence_registers(flat(own));
}

#else

__device__ inline void fence_cp_async_for_mma() {}

template <class T, int D, int rows, class Work>
__device__ void qk_mma(Accumulators& scores, Panels<rows> queries, Panels<tile_keys> keys, int warp,
                       const Work& meanwhile) {
  meanwhile();
  const auto lane = static_cast<int>(threadIdx.x % warp_size);
#pragma unroll
  for (int i = 0; i < 32; ++i) scores[i / 4][i % 4] = 0;
#pragma unroll
  for (int v = 0; v < D / 8; v += 2) {
    const uint4 q = ldmatrix<false>(queries.at(warp * 16 + lane % 16, v + lane / 16));
#pragma unroll
    for (int n = 0; n < 8; n += 2) {
      const uint4 k = ldmatrix<false>(keys.at(n * 8 + lane % 8 + lane / 16 * 8, v + lane / 8 % 2));
      mma<T>(scores[n], q, k.x, k.y);
      mma<T>(scores[n + 1], q, k.z, k.w);
    }
  }
}

template <class T, int panels>
__device__ void pv_mma(Accumulators (&acc)[panels], uint4 (&probabilities)[4],
                       Panels<tile_keys> values) {
  const auto lane = static_cast<int>(threadIdx.x % warp_size);
#pragma unroll
  for (int k = 0; k < 4; ++k) {
#pragma unroll
    for (int n = 0; n < 8 * panels; n += 2) {
      const uint4 v = ldmatrix<true>(values.at(16 * k + lane % 16, n + lane / 16));
      mma<T>(acc[n / 8][n % 8], probabilities[k], v.x, v.y);
      mma<T>(acc[n / 8][n % 8 + 1], probabilities[k], v.z, v.w);
    }
  }
}

#endif

}  // namespace runner::cuda::flash
