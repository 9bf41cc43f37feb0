#pragma once

#include "src/kernels/cuda/primitives/cluster.cuh"
#include "src/kernels/cuda/primitives/prefetch.cuh"
#include "src/kernels/cuda/primitives/tensor_map.h"

// The Tensor Memory Accelerator (TMA) of sm_90, and the pipeline of shared-memory stages through
// which producer threads feed consumer warps. Coordinates are innermost first.
namespace runner::cuda {

__device__ inline void prefetch_tensor_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

/// Starts loading the box at `corner`, whose bytes count towards `barrier`. Elements outside the
/// tensor arrive as zeros.
template <int rank>
__device__ void tma_load(void* to, Mbarrier& barrier, const CUtensorMap& map,
                         const int (&corner)[rank]) {
  ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, to, &map, corner,
                            &barrier.state);
}

/// The same in a matrix, under an `l2_policy`.
__device__ inline void tma_load(void* to, Mbarrier& barrier, const CUtensorMap& map,
                                const int (&corner)[2], std::uint64_t policy) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%3, %4}], [%2], %5;" ::"r"(shared_address(to)),
      "l"(&map), "r"(shared_address(&barrier)), "r"(corner[0]), "r"(corner[1]), "l"(policy)
      : "memory");
}

/// The same for contiguous bytes, which need no tensor map. They must be whole, aligned vectors.
__device__ inline void bulk_load(void* to, Mbarrier& barrier, const void* from, int bytes) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(shared_address(to)),
      "l"(from), "r"(bytes), "r"(shared_address(&barrier))
      : "memory");
}

/// A `tma_load` into every block of the cluster that has its bit in `blocks`.
template <int rank>
__device__ void tma_load_multicast(void* to, Mbarrier& barrier, const CUtensorMap& map,
                                   const int (&corner)[rank], std::uint16_t blocks) {
  ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, to, &map, corner, &barrier.state,
                            blocks);
}

/// Starts loading one tap of successive windows of an image. `first` is the first window's corner,
/// as (channel, x, y, image), and the tap lies `across` and `down` from each corner.
__device__ inline void tma_load_im2col(void* to, Mbarrier& barrier, const CUtensorMap& map,
                                       int4 first, int across, int down) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(shared_address(to)),
      "l"(&map), "r"(shared_address(&barrier)), "r"(first.x), "r"(first.y), "r"(first.z),
      "r"(first.w), "h"(static_cast<std::uint16_t>(across)), "h"(static_cast<std::uint16_t>(down))
      : "memory");
}

/// Starts storing the box at `corner`. Elements outside the tensor are dropped.
template <int rank>
__device__ void tma_store(const CUtensorMap& map, const void* from, const int (&corner)[rank]) {
  ptx::cp_async_bulk_tensor(ptx::space_global, ptx::space_shared, &map, corner, from);
  ptx::cp_async_bulk_commit_group();
}

/// Waits until all but the latest `pending` of this thread's TMA stores have read their shared
/// memory, which may then be reused.
template <int pending = 0>
__device__ void tma_store_wait() {
  ptx::cp_async_bulk_wait_group_read(ptx::n32_t<pending>{});
}

/// A producer's or a consumer's position in a TmaPipeline.
struct PipelineState {
  int stage = 0;
  unsigned phase = 0;  ///< Flips on each pass over the stages.

  __device__ void advance(int stages) {
    if (++stage < stages) return;
    stage = 0;
    phase ^= 1U;
  }
  /// Passes over `count` stages that another consumer takes.
  __device__ void skip(int count, int stages) {
    phase ^= (stage + count) / stages % 2;
    stage = (stage + count) % stages;
  }
};

/// The mbarriers of a TmaPipeline, as they lie in shared memory.
template <int max_stages>
struct StageBarriers {
  Mbarrier all[2][max_stages];

  __device__ Mbarrier& full(int stage) { return all[0][stage]; }
  __device__ Mbarrier& empty(int stage) { return all[1][stage]; }
};

/// A ring of stages, each with a "full" and an "empty" mbarrier. A producer waits until a stage is
/// empty, announces its bytes, and starts its loads. A consumer waits until the stage is full,
/// reads it, and releases it. `Barriers` is a reference to StageBarriers, or a handle that acts
/// like one.
template <class Barriers>
class TmaPipeline {
 public:
  __device__ explicit TmaPipeline(Barriers barriers) : barriers_(barriers) {}

  /// One thread calls this for each stage, before a fence and a barrier. A stage is full once the
  /// bytes of all `producers` have arrived, and empty after `consumers` releases.
  __device__ void init(int stage, int producers, int consumers) const {
    full(stage).init(producers);
    empty(stage).init(consumers);
  }

  __device__ void wait_until_empty(PipelineState state) const {
    empty(state.stage).wait(state.phase ^ 1U);
  }
  /// Announces how many bytes one producer's loads will bring to the stage.
  __device__ void arrive_expect_tx(int stage, int bytes) const {
    full(stage).arrive_expect_tx(bytes);
  }
  /// The barrier that loads into the stage must signal.
  [[nodiscard]] __device__ Mbarrier& full(int stage) const { return barriers_.full(stage); }

  __device__ void wait_until_full(PipelineState state) const {
    full(state.stage).wait(state.phase);
  }
  __device__ void release(int stage) const { empty(stage).arrive(); }
  /// Releases the stage in the cluster's block `rank`.
  __device__ void release(int stage, int rank) const {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(
                     dsmem_address(shared_address(&empty(stage)), rank))
                 : "memory");
  }

 private:
  [[nodiscard]] __device__ Mbarrier& empty(int stage) const { return barriers_.empty(stage); }

  Barriers barriers_;
};

}  // namespace runner::cuda
