#pragma once

#include "src/kernels/cuda/primitives/cluster.cuh"
#include "src/kernels/cuda/primitives/wgmma.cuh"

// The copy engine, and the ring of stages through which one thread feeds a block's tensor cores.
namespace runner::cuda::sm90 {

inline constexpr int warpgroup_threads = 4 * warp_size;
inline constexpr int wgmma_rows = 64;
/// A tile in shared memory has rows of 64 elements, in the copy engine's 128-byte swizzle.
inline constexpr int tile_k = 64;
inline constexpr int row_bytes = 128;
inline constexpr int max_stages = 16;

/// A place in the ring.
struct PipelineState {
  int stage = 0;
  unsigned phase = 0;  ///< Only whether it is odd.

  __device__ void advance(int stages) {
    if (++stage < stages) return;
    stage = 0;
    phase ^= 1U;
  }
};

/// The stages' barriers, in the block's shared memory.
class TmaPipeline {
 public:
  __device__ TmaPipeline() {
    __shared__ std::uint64_t barriers[2 * max_stages];
    // Hidden from the compiler, which would otherwise work the address out again at each use.
    asm volatile("mov.u32 %0, %1;" : "=r"(first_) : "r"(shared_address(barriers)));
  }

  /// By one thread, before a barrier. A stage is full once the bytes of all `writers` have come,
  /// and free once all `readers` have released it.
  __device__ void init(int stages, int writers, int readers) const {
    for (int stage = 0; stage < stages; ++stage) {
      mbarrier::init(full(stage), writers);
      mbarrier::init(empty(stage), readers);
    }
    fence_mbarrier_init();
  }

  __device__ void wait_until_empty(PipelineState state) const {
    mbarrier::wait(empty(state.stage), state.phase ^ 1U);
  }
  /// Says how much a writer will have copied into the stage.
  __device__ void arrive_expect_tx(int stage, int bytes) const {
    mbarrier::arrive_expect_tx(full(stage), bytes);
  }

  /// The barrier that copies into the stage report to.
  [[nodiscard]] __device__ unsigned full(int stage) const { return first_ + 8 * stage; }
  __device__ void wait_until_full(PipelineState state) const {
    mbarrier::wait(full(state.stage), state.phase);
  }

  __device__ void release(int stage) const { mbarrier::arrive(empty(stage)); }
  /// In the cluster's block `rank`.
  __device__ void release(int stage, int rank) const {
    asm volatile(
        "mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(dsmem_address(empty(stage), rank))
        : "memory");
  }

 private:
  [[nodiscard]] __device__ unsigned empty(int stage) const { return full(max_stages + stage); }

  unsigned first_;
};

/// Through a shuffle, by which the compiler knows that it is the same in the whole warp. What
/// follows from it then stays in the registers that the tensor cores and the copy engine read.
__device__ inline int uniform_warp() {
  return __shfl_sync(all_lanes, static_cast<int>(threadIdx.x) / warp_size, 0);
}

/// True in one lane of the warp.
__device__ inline bool elect_one() {
  int elected = 0;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p;}" : "=r"(elected));
  return elected != 0;
}

/// Starts copying a box of a matrix. What lies outside the matrix arrives as zeros.
__device__ inline void tma_load(unsigned to, unsigned barrier, const CUtensorMap& map, int k,
                                int row) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%3, %4}], [%2];" ::"r"(to),
      "l"(&map), "r"(barrier), "r"(k), "r"(row)
      : "memory");
}

/// The same for a shuffled map, from a stretch of 32 rows on, and into both blocks of a cluster if
/// `to_both`.
__device__ inline void copy_shuffled_box(unsigned to, unsigned barrier, const CUtensorMap& map,
                                         int k, int shuffle_rows, bool to_both) {
  if (to_both) {
    asm volatile(
        "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
        ".multicast::cluster [%0], [%1, {%3, 0, 0, 0, %4}], [%2], %5;" ::"r"(to),
        "l"(&map), "r"(barrier), "r"(k), "r"(shuffle_rows), "h"(std::uint16_t{3})
        : "memory");
  } else {
    asm volatile(
        "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes "
        "[%0], [%1, {%3, 0, 0, 0, %4}], [%2];" ::"r"(to),
        "l"(&map), "r"(barrier), "r"(k), "r"(shuffle_rows)
        : "memory");
  }
}

/// Named barriers, beside the 0 of __syncthreads.
__device__ inline void named_barrier_sync(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}
__device__ inline void named_barrier_arrive(int barrier, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

/// Where tiles may start in the block's dynamic shared memory.
__device__ inline unsigned first_tile(const void* shared) {
  return (shared_address(shared) + swizzle_bytes - 1) & ~(swizzle_bytes - 1U);
}

}  // namespace runner::cuda::sm90
