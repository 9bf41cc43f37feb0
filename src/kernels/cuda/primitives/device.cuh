#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>

#include "runner/dtype.h"

// Device-side basics for all our kernels: programmatic dependent launch (PDL), vectorised accesses
// and warp reductions.
namespace runner::cuda {

using std::int64_t;

inline constexpr int warp_size = 32;
inline constexpr int vector_bytes = 16;
inline constexpr unsigned all_lanes = 0xffffffffU;

template <class T>
inline constexpr int vector_width = vector_bytes / sizeof(T);

/// PDL: lets the next kernel start. That kernel still waits for this one before it reads or writes.
__device__ inline void allow_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// PDL: waits until the previous kernel has ended and its writes are visible. Only constants may be
/// accessed earlier. Pointers to other data must not be __restrict__ or read through __ldg, which
/// would let the compiler hoist a load above this wait.
__device__ inline void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// The first statement of a kernel that has nothing to prefetch. Waiting before releasing the next
/// kernel keeps at most two kernels on the GPU. A third would crowd onto the few free SMs, which
/// slows Llama-8B's decoding by a fifth. Only a norm of a few rows releases its successor earlier.
__device__ inline void begin_kernel() {
  wait_for_previous_kernel();
  allow_next_kernel();
}

/// N elements that are loaded or stored as a vector.
template <class T, int N>
struct alignas(sizeof(T) * N < vector_bytes ? sizeof(T) * N : vector_bytes) Pack {
  T values[N];

  __device__ float operator[](int i) const { return static_cast<float>(values[i]); }
  __device__ void set(int i, float value) { values[i] = static_cast<T>(value); }

  static __device__ Pack filled(float value) {
    Pack pack;
#pragma unroll
    for (int i = 0; i < N; ++i) pack.set(i, value);
    return pack;
  }
};

/// Copies through uint4, since the compiler would copy an array of __half element by element.
template <class T, int N>
__device__ void move_pack(void* to, const void* from) {
  if constexpr (sizeof(T) * N >= vector_bytes) {
#pragma unroll
    for (int i = 0; i < N / vector_width<T>; ++i) {
      static_cast<uint4*>(to)[i] = static_cast<const uint4*>(from)[i];
    }
  } else {
    *static_cast<Pack<T, N>*>(to) = *static_cast<const Pack<T, N>*>(from);
  }
}

template <int N, class T>
__device__ Pack<T, N> load_pack(const T* address) {
  Pack<T, N> pack;
  move_pack<T, N>(&pack, address);
  return pack;
}

template <int N, class T>
__device__ void store_pack(T* address, const Pack<T, N>& pack) {
  move_pack<T, N>(address, &pack);
}

__device__ inline int64_t global_thread() {
  return static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
}

__device__ inline int64_t grid_threads() { return static_cast<int64_t>(gridDim.x) * blockDim.x; }

/// An optional input of i32 or i64 values.
struct Indices {
  const void* data = nullptr;
  bool is_i64 = false;

  __device__ int64_t operator[](int64_t offset) const {
    return is_i64 ? static_cast<const int64_t*>(data)[offset]
                  : static_cast<const std::int32_t*>(data)[offset];
  }
};

struct Sum {
  __device__ float operator()(float a, float b) const { return a + b; }
};

struct Max {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

/// A butterfly all-reduce within each group of `lanes` adjacent lanes. Every lane gets the result.
template <int lanes = warp_size, class Combine>
__device__ float warp_reduce(float value, Combine combine) {
#pragma unroll
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(all_lanes, value, distance));
  }
  return value;
}

}  // namespace runner::cuda
