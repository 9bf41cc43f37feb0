#pragma once

#include "src/kernels/cuda/primitives/mma.cuh"

// The mbarriers of sm_90: barriers in shared memory that count both arrivals and transferred bytes.
namespace runner::cuda {

/// By address, for those who keep that in a register.
namespace mbarrier {

__device__ inline void init(unsigned address, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
}

__device__ inline void arrive(unsigned address) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
}

/// Arrives, and keeps the current phase open until `bytes` more have been transferred.
__device__ inline void arrive_expect_tx(unsigned address, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
               : "memory");
}

/// Waits until the phase with this parity has completed. On a new barrier, parity 1 does not wait.
__device__ inline void wait(unsigned address, unsigned parity) {
  asm volatile(
      "{.reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;"
      "@!p bra again;}" ::"r"(address),
      "r"(parity)
      : "memory");
}

}  // namespace mbarrier

/// Makes the barriers that this thread has initialised visible to the cluster's other blocks.
__device__ inline void fence_mbarrier_init() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

struct Mbarrier {
  std::uint64_t state;

  __device__ void init(int arrivals) { mbarrier::init(shared_address(this), arrivals); }
  __device__ void arrive() { mbarrier::arrive(shared_address(this)); }
  __device__ void arrive_expect_tx(int bytes) {
    mbarrier::arrive_expect_tx(shared_address(this), bytes);
  }
  __device__ void wait(int parity) { mbarrier::wait(shared_address(this), parity); }
};

}  // namespace runner::cuda
