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

// clang-format off
#define RUNNER_GROUP(c, n) "+f"(c[n][0]), "+f"(c[n][1]), "+f"(c[n][2]), "+f"(c[n][3])
#define RUNNER_WGMMA_64(type, operands, c, add, ...)                                                \
  asm volatile("{.reg .pred p; setp.ne.b32 p, %32, 0;"                                             \
               "wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type                         \
               " {%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,"   \
               "%22,%23,%24,%25,%26,%27,%28,%29,%30,%31}," operands ";}"                           \
               : RUNNER_GROUP(c, 0), RUNNER_GROUP(c, 1), RUNNER_GROUP(c, 2), RUNNER_GROUP(c, 3),   \
                 RUNNER_GROUP(c, 4), RUNNER_GROUP(c, 5), RUNNER_GROUP(c, 6), RUNNER_GROUP(c, 7)    \
               : "r"(add), __VA_ARGS__)
#define RUNNER_TYPED_WGMMA(...)                                                                  \
  if constexpr (std::is_same_v<T, __half>) RUNNER_WGMMA_64("f16", __VA_ARGS__);                     \
  else RUNNER_WGMMA_64("bf16", __VA_ARGS__)
// clang-format on

/// Keeps the compiler from moving accesses to `acc` across an asynchronous wgmma.
__device__ inline void fence_registers(Accumulators& acc) {
#pragma unroll
  for (auto& group : acc) asm volatile("" : RUNNER_GROUP((&group), 0)::"memory");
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
    RUNNER_TYPED_WGMMA("%33, %34, p, 1, 1, 0, 0", scores, k, "l"(a + k / 4 * rows * 8 + k % 4 * 2),
                       "l"(b + k / 4 * tile_keys * 8 + k % 4 * 2));
  }
  wgmma_commit();
  meanwhile();
  wgmma_wait<0>();
  fence_registers(scores);
}

template <class T, int panels>
__device__ void pv_mma(Accumulators (&acc)[panels], uint4 (&probabilities)[4],
                       Panels<tile_keys> values) {
  const std::uint64_t b = wgmma_descriptor(values.first);
#pragma unroll
  for (Accumulators& own : acc) fence_registers(own);
#pragma unroll
  for (uint4& a : probabilities)
    asm volatile("" : "+r"(a.x), "+r"(a.y), "+r"(a.z), "+r"(a.w)::"memory");
  wgmma_fence();
#pragma unroll
  for (int i = 0; i < 4 * panels; ++i) {
    const uint4& a = probabilities[i % 4];
    RUNNER_TYPED_WGMMA("{%33,%34,%35,%36}, %37, p, 1, 1, 1", acc[i / 4], 1, "r"(a.x), "r"(a.y),
                       "r"(a.z), "r"(a.w), "l"(b + i * 16 * 8));
  }
  wgmma_commit();
  wgmma_wait<0>();
#pragma unroll
  for (Accumulators& own : acc) fence_registers(own);
}

#undef RUNNER_TYPED_WGMMA
#undef RUNNER_WGMMA_64
#undef RUNNER_GROUP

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
