#pragma once

#include "src/kernels/cuda/primitives/mma.cuh"

// The barriers of sm_90, which lie in shared memory and count arrivals and bytes.
namespace runner::cuda {

/// By address, for those who keep that in a register.
namespace barrier_at {

__device__ inline void start(unsigned address, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
}

__device__ inline void arrive(unsigned address) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
}

/// Arrives, and makes the phase last until this many bytes have come.
__device__ inline void expect(unsigned address, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
               : "memory");
}

/// Until the phase of this parity has ended. A new barrier passes for parity 1.
__device__ inline void wait(unsigned address, unsigned parity) {
  asm volatile(
      "{.reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;"
      "@!p bra again;}" ::"r"(address),
      "r"(parity)
      : "memory");
}

}  // namespace barrier_at

/// Lets the cluster's other blocks see the barriers that this thread has started.
__device__ inline void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

struct Barrier {
  std::uint64_t state;

  __device__ void start(int arrivals) { barrier_at::start(shared_address(this), arrivals); }
  __device__ void arrive() { barrier_at::arrive(shared_address(this)); }
  __device__ void expect(int bytes) { barrier_at::expect(shared_address(this), bytes); }
  __device__ void wait(int parity) { barrier_at::wait(shared_address(this), parity); }
};

}  // namespace runner::cuda
