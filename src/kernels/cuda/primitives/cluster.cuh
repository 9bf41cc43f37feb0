#pragma once

#include "src/kernels/cuda/primitives/launch.cuh"
#include "src/kernels/cuda/primitives/mbarrier.cuh"

// Thread-block clusters and their distributed shared memory (DSMEM). Before sm_90, a cluster is a
// single block.
namespace runner::cuda {

/// Lets device code drop the branches that an older GPU could not assemble. False in host code.
#if __CUDA_ARCH__ >= 900
constexpr bool from_sm90 = true;
#else
constexpr bool from_sm90 = false;
#endif

/// A cluster-wide barrier, which also orders the threads' memory accesses.
__device__ inline void sync_cluster() {
#if __CUDA_ARCH__ >= 900
  ptx::barrier_cluster_arrive();
  ptx::barrier_cluster_wait();
#else
  __syncthreads();
#endif
}

/// The same for sm_90 without that order, which takes a slow fence. It is enough after
/// `fence_mbarrier_init`, and before a block exits.
__device__ inline void sync_cluster_relaxed() {
  ptx::barrier_cluster_arrive(ptx::sem_relaxed);
  ptx::barrier_cluster_wait();
}

/// Maps a shared-memory address of this block to the same variable in the cluster's block `rank`.
__device__ inline unsigned dsmem_address(unsigned address, int rank) {
  unsigned mapped = 0;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(mapped) : "r"(address), "r"(rank));
  return mapped;
}

/// Reads the copy of a shared variable that the cluster's block `rank` has.
__device__ inline unsigned load_dsmem(const unsigned& local, int rank) {
  if (!from_sm90) return local;
  unsigned value = 0;
  asm volatile("ld.shared::cluster.u32 %0, [%1];"
               : "=r"(value)
               : "r"(dsmem_address(shared_address(&local), rank))
               : "memory");
  return value;
}
__device__ inline ulonglong2 load_dsmem(const ulonglong2& local, int rank) {
  if (!from_sm90) return local;
  ulonglong2 value{};
  asm volatile("ld.shared::cluster.v2.u64 {%0, %1}, [%2];"
               : "=l"(value.x), "=l"(value.y)
               : "r"(dsmem_address(shared_address(&local), rank))
               : "memory");
  return value;
}

/// A single-use mbarrier that counts the bytes which the cluster's blocks store into this block's
/// shared memory with st.async (sm_90). Unlike `sync_cluster` it needs no fence, which would take
/// longer than the stores.
struct DsmemBarrier {
  Mbarrier barrier;

  /// Expects `bytes` in all. Every thread of the cluster must call this, or the two functions below
  /// in turn, before any thread stores.
  __device__ void init(int bytes) {
    init_and_arrive(bytes);
    wait_for_cluster_init();
  }

  __device__ void init_and_arrive(int bytes) {
    if (threadIdx.x == 0) barrier.init(1);
    __syncwarp();
    if (threadIdx.x == 0) {
      barrier.arrive_expect_tx(bytes);
      fence_mbarrier_init();
    }
    __syncwarp();
    ptx::barrier_cluster_arrive(ptx::sem_relaxed);
  }

  static __device__ void wait_for_cluster_init() { ptx::barrier_cluster_wait(); }

  /// The DSMEM address of this barrier in the cluster's block `rank`.
  [[nodiscard]] __device__ unsigned in_block(int rank) const {
    return dsmem_address(shared_address(this), rank);
  }

  /// Stores `v` at an offset of `bytes` from the barrier at `remote`, and signals that barrier.
  static __device__ void store_async(unsigned remote, int bytes, float4 v) {
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%2,%3,%4,%5}, "
        "[%1];" ::"r"(remote + bytes),
        "r"(remote), "f"(v.x), "f"(v.y), "f"(v.z), "f"(v.w)
        : "memory");
  }
  static __device__ void store_async(unsigned remote, int bytes, float2 v) {
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 [%0], {%2,%3}, [%1];" ::
            "r"(remote + bytes),
        "r"(remote), "f"(v.x), "f"(v.y)
        : "memory");
  }

  /// Waits until all the expected bytes have arrived.
  __device__ void wait() { barrier.wait(0); }
};

}  // namespace runner::cuda
