#pragma once

#include "src/kernels/cuda/primitives/cluster.cuh"
#include "src/kernels/cuda/primitives/wgmma.cuh"

// The copy engine, and the ring of stages through which one thread feeds a block's tensor cores.
namespace runner::cuda::hopper {

inline constexpr int group_threads = 4 * warp_size;
inline constexpr int group_rows = 64;
/// A tile in shared memory has rows of 64 elements, in the copy engine's 128-byte swizzle.
inline constexpr int tile_depth = 64;
inline constexpr int row_bytes = 128;
inline constexpr int most_stages = 16;

/// A place in the ring.
struct Turn {
  int stage = 0;
  unsigned lap = 0;  ///< Only whether it is odd.

  __device__ void advance(int stages) {
    if (++stage < stages) return;
    stage = 0;
    lap ^= 1U;
  }
};

/// The stages' barriers, in the block's shared memory.
class Ring {
 public:
  __device__ Ring() {
    __shared__ std::uint64_t barriers[2 * most_stages];
    // Hidden from the compiler, which would otherwise work the address out again at each use.
    asm volatile("mov.u32 %0, %1;" : "=r"(first_) : "r"(shared_address(barriers)));
  }

  /// By one thread, before a barrier. A stage is full once the bytes of all `writers` have come,
  /// and free once all `readers` have released it.
  __device__ void open(int stages, int writers, int readers) const {
    for (int stage = 0; stage < stages; ++stage) {
      barrier_at::start(full(stage), writers);
      barrier_at::start(free(stage), readers);
    }
    publish_barriers();
  }

  __device__ void wait_until_free(Turn turn) const {
    barrier_at::wait(free(turn.stage), turn.lap ^ 1U);
  }
  /// Says how much a writer will have copied into the stage.
  __device__ void expect(int stage, int bytes) const { barrier_at::expect(full(stage), bytes); }

  /// The barrier that copies into the stage report to.
  [[nodiscard]] __device__ unsigned full(int stage) const { return first_ + 8 * stage; }
  __device__ void wait_until_full(Turn turn) const { barrier_at::wait(full(turn.stage), turn.lap); }

  __device__ void release(int stage) const { barrier_at::arrive(free(stage)); }
  /// In the cluster's block `rank`.
  __device__ void release(int stage, int rank) const {
    asm volatile(
        "mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(address_in_block(free(stage), rank))
        : "memory");
  }

 private:
  [[nodiscard]] __device__ unsigned free(int stage) const { return full(most_stages + stage); }

  unsigned first_;
};

/// Through a shuffle, by which the compiler knows that it is the same in the whole warp. What
/// follows from it then stays in the registers that the tensor cores and the copy engine read.
__device__ inline int uniform_warp() {
  return __shfl_sync(all_lanes, static_cast<int>(threadIdx.x) / warp_size, 0);
}

/// True in one lane of the warp.
__device__ inline bool is_elected() {
  int elected = 0;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p;}" : "=r"(elected));
  return elected != 0;
}

/// Starts copying a box of a matrix. What lies outside the matrix arrives as zeros.
__device__ inline void copy_box(unsigned to, unsigned barrier, const CUtensorMap& map, int depth,
                                int row) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%3, %4}], [%2];" ::"r"(to),
      "l"(&map), "r"(barrier), "r"(depth), "r"(row)
      : "memory");
}

/// The same for a shuffled map, from a stretch of 32 rows on, and into both blocks of a cluster if
/// `to_both`.
__device__ inline void copy_shuffled_box(unsigned to, unsigned barrier, const CUtensorMap& map,
                                         int depth, int stretch, bool to_both) {
  if (to_both) {
    asm volatile(
        "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
        ".multicast::cluster [%0], [%1, {%3, 0, 0, 0, %4}], [%2], %5;" ::"r"(to),
        "l"(&map), "r"(barrier), "r"(depth), "r"(stretch), "h"(std::uint16_t{3})
        : "memory");
  } else {
    asm volatile(
        "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes "
        "[%0], [%1, {%3, 0, 0, 0, %4}], [%2];" ::"r"(to),
        "l"(&map), "r"(barrier), "r"(depth), "r"(stretch)
        : "memory");
  }
}

/// Named barriers, beside the 0 of __syncthreads.
__device__ inline void meet(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}
__device__ inline void pass(int barrier, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

/// Where tiles may start in the block's dynamic shared memory.
__device__ inline unsigned first_tile(const void* shared) {
  return (shared_address(shared) + swizzle_bytes - 1) & ~(swizzle_bytes - 1U);
}

}  // namespace runner::cuda::hopper
