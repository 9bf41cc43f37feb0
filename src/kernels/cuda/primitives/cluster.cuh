#pragma once

#include "src/kernels/cuda/primitives/launch.cuh"
#include "src/kernels/cuda/primitives/mbarrier.cuh"

// Clusters of blocks that see each other's shared memory. Before sm_90 a cluster is one block.
namespace runner::cuda {

inline constexpr int most_cluster_blocks = 8;

/// For device code alone, which then loses what an older GPU could not assemble.
#if __CUDA_ARCH__ >= 900
constexpr bool from_sm90 = true;
#else
constexpr bool from_sm90 = false;
#endif

/// Whether the code that `kernel` has for this GPU was compiled with clusters.
inline bool has_clusters(const void* kernel) {
  cudaFuncAttributes attributes{};
  gpu::check(cudaFuncGetAttributes(&attributes, kernel), "loading a kernel");
  return attributes.ptxVersion >= 90;
}

template <class Params>
void launch_clusters(const Launcher<Params>& launcher, int blocks, Params bound, bool dependent,
                     Stream stream) {
  if (blocks == 1) return launcher.launch(bound, dependent, stream);
  cudaLaunchAttribute attributes[2]{};
  attributes[0].id = cudaLaunchAttributeClusterDimension;
  attributes[0].val.clusterDim = {static_cast<unsigned>(blocks), 1, 1};
  attributes[1].id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attributes[1].val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{launcher.blocks, launcher.threads, launcher.shared_bytes,
                                  stream,          attributes,       dependent ? 2U : 1U};
  void* arguments[] = {&bound};
  gpu::check(cudaLaunchKernelExC(&config, launcher.address(), arguments), "launching a kernel");
}

/// A barrier for all threads of the cluster, which orders their accesses.
__device__ inline void sync_cluster() {
#if __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
#else
  __syncthreads();
#endif
}

/// The shared-memory address, in the cluster's block `rank`, of what this block has at `address`.
__device__ inline unsigned address_in_block(unsigned address, int rank) {
  unsigned theirs = 0;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(theirs) : "r"(address), "r"(rank));
  return theirs;
}

/// The value of this shared variable in the cluster's block `rank`.
__device__ inline unsigned read_in_block(const unsigned& own, int rank) {
  if (!from_sm90) return own;
  unsigned value = 0;
  asm volatile("ld.shared::cluster.u32 %0, [%1];"
               : "=r"(value)
               : "r"(address_in_block(shared_address(&own), rank))
               : "memory");
  return value;
}
__device__ inline ulonglong2 read_in_block(const ulonglong2& own, int rank) {
  if (!from_sm90) return own;
  ulonglong2 value{};
  asm volatile("ld.shared::cluster.v2.u64 {%0, %1}, [%2];"
               : "=l"(value.x), "=l"(value.y)
               : "r"(address_in_block(shared_address(&own), rank))
               : "memory");
  return value;
}

/// Counts the bytes that other blocks send to this one, once, on sm_90. Unlike `sync_cluster` it
/// needs no fence, which would take longer than the sending.
struct Inbox {
  Barrier barrier;

  /// All threads of the cluster call this, or its two halves, before any of them sends.
  __device__ void open(int bytes) {
    begin_opening(bytes);
    wait_until_all_are_open();
  }

  __device__ void begin_opening(int bytes) {
    if (threadIdx.x == 0) barrier.start(1);
    __syncwarp();
    if (threadIdx.x == 0) {
      barrier.expect(bytes);
      publish_barriers();
    }
    __syncwarp();
    asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
  }

  static __device__ void wait_until_all_are_open() {
    asm volatile("barrier.cluster.wait;" ::: "memory");
  }

  /// The address of block `rank`'s inbox.
  [[nodiscard]] __device__ unsigned of_block(int rank) const {
    return address_in_block(shared_address(this), rank);
  }

  /// To the shared memory that is `bytes` after `inbox`.
  static __device__ void send(unsigned inbox, int bytes, float4 v) {
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%2,%3,%4,%5}, "
        "[%1];" ::"r"(inbox + bytes),
        "r"(inbox), "f"(v.x), "f"(v.y), "f"(v.z), "f"(v.w)
        : "memory");
  }
  static __device__ void send(unsigned inbox, int bytes, float2 v) {
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 [%0], {%2,%3}, [%1];" ::
            "r"(inbox + bytes),
        "r"(inbox), "f"(v.x), "f"(v.y)
        : "memory");
  }

  /// Until all the bytes are here.
  __device__ void wait() { barrier.wait(0); }
};

}  // namespace runner::cuda
