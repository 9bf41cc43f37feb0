#pragma once

#include "src/kernels/cuda/primitives/mma.cuh"
#include "src/kernels/cuda/primitives/ptx.cuh"

// The mbarriers of sm_90: barriers in shared memory that count both arrivals and transferred bytes.
namespace runner::cuda {

struct Mbarrier {
  std::uint64_t state;

  __device__ void init(int arrivals) { ptx::mbarrier_init(&state, arrivals); }
  __device__ void arrive() { ptx::mbarrier_arrive(&state); }

  /// Arrives, and keeps the current phase open until `bytes` more have been transferred.
  __device__ void arrive_expect_tx(int bytes) {
    ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, &state,
                                   bytes);
  }

  /// Waits until the phase with this parity has completed. On a new barrier, parity 1 passes.
  __device__ void wait(unsigned parity) {
    // A C++ loop around ptx::mbarrier_try_wait_parity would keep the callers' loops from unrolling.
    asm volatile(
        "{.reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;"
        "@!p bra again;}" ::"r"(shared_address(&state)),
        "r"(parity)
        : "memory");
  }
};

/// Makes the barriers that this thread has initialised visible to the cluster's other blocks.
__device__ inline void fence_mbarrier_init() {
  ptx::fence_mbarrier_init(ptx::sem_release, ptx::scope_cluster);
}

}  // namespace runner::cuda
