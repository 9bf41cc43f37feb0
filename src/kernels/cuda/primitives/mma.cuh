#pragma once

#include <type_traits>

#include "src/kernels/cuda/primitives/device.cuh"

// mma.sync, ldmatrix and cp.async: the tensor-core and asynchronous-copy instructions of sm_80.
namespace runner::cuda {

using Word = std::uint32_t;  ///< A 32-bit register, which usually holds two 16-bit elements.

/// c[16, 8] += a[16, 16] * b[16, 8]. With g = lane / 4 and t = lane % 4, a thread's fragments are:
/// - a: rows {g, g + 8, g, g + 8}, and pairs of columns from {2t, 2t, 2t + 8, 2t + 8};
/// - b: pairs of rows from {2t, 2t + 8}, and column g;
/// - c: rows g and g + 8, and columns 2t and 2t + 1.
template <class T>
__device__ void mma(float (&c)[4], const uint4& a, Word b0, Word b1) {
  if constexpr (std::is_same_v<T, __half>) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
        "{%0,%1,%2,%3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
  } else {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, "
        "{%8,%9}, {%0,%1,%2,%3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
  }
}

/// Rounds two floats to T and packs them into one register.
template <class T>
__device__ Word pack_pair(float low, float high) {
  Word word = 0;
  if constexpr (std::is_same_v<T, __half>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  }
  return word;
}

__device__ inline unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

/// The inverse of `shared_address`.
template <class T = void>
__device__ T* shared_pointer(unsigned address) {
  return static_cast<T*>(__cvta_shared_to_generic(address));
}

/// Loads four 8 x 8 matrices from shared memory. Lanes 8i to 8i + 7 give the rows of matrix i.
template <bool transposed>
__device__ uint4 ldmatrix(const void* row) {
  uint4 m;
  if constexpr (transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                 : "r"(shared_address(row)));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                 : "r"(shared_address(row)));
  }
  return m;
}

/// Starts filling 16 bytes of shared memory, with `bytes` of data and then zeros.
__device__ inline void cp_async_part(void* to, const void* from, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
               "r"(bytes)
               : "memory");
}

/// Starts copying 16 bytes into shared memory. Unless `valid`, it reads nothing and writes zeros.
__device__ inline void cp_async(void* to, const void* from, bool valid) {
  cp_async_part(to, from, valid ? vector_bytes : 0);
}

/// The same for 4 or 8 bytes, which pass through the L1 cache.
template <int bytes>
__device__ void cp_async_small(void* to, const void* from, bool valid) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(shared_address(to)), "l"(from),
               "n"(bytes), "r"(valid ? bytes : 0)
               : "memory");
}

__device__ inline void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits until at most `pending` of this thread's committed groups are unfinished.
template <int pending>
__device__ void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory");
}

}  // namespace runner::cuda
