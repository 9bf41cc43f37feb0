#pragma once

#include <cstdint>

// Hints to the caches.
namespace runner::cuda {

/// This may precede the PDL wait, since the L2 cache is never stale.
__device__ inline void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

/// This must follow that wait, unless the address is a constant's.
__device__ inline void prefetch_to_l1(const void* address) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

/// The cache policy for a load's `.L2::cache_hint`. What is `read_once`, such as the weights of a
/// step of decoding, is evicted first, so that it does not push out what is read again.
__device__ inline std::uint64_t l2_policy(bool read_once = true) {
  std::uint64_t first = 0;
  std::uint64_t normal = 0;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(first));
  asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(normal));
  return read_once ? first : normal;
}

}  // namespace runner::cuda
