#pragma once

namespace runner::cuda {

/// This may precede the PDL wait, since the L2 cache is never stale.
__device__ inline void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

}  // namespace runner::cuda
