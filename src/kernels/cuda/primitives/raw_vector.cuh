#pragma once

#include "src/kernels/cuda/primitives/mma.cuh"

namespace runner::cuda {

/// N elements held as raw 32-bit words. Unlike a Pack, it is not unpacked until an element is used,
/// so several loads can be in flight.
template <class T, int N>
struct RawVector {
  static constexpr int count = (sizeof(T) * N + 3) / 4;
  alignas(count * sizeof(Word)) Word words[count];

  static __device__ RawVector load(const T* address) {
    RawVector vector;
    if constexpr (count == 4) {
      *reinterpret_cast<uint4*>(vector.words) = *reinterpret_cast<const uint4*>(address);
    } else if constexpr (count == 2) {
      *reinterpret_cast<uint2*>(vector.words) = *reinterpret_cast<const uint2*>(address);
    } else if constexpr (sizeof(T) * N == 4) {
      vector.words[0] = *reinterpret_cast<const Word*>(address);
    } else {
      vector.words[0] = *reinterpret_cast<const std::uint16_t*>(address);
    }
    return vector;
  }

  __device__ float operator[](int i) const {
    if constexpr (std::is_same_v<T, float>) {
      return __uint_as_float(words[i]);
    } else if constexpr (std::is_same_v<T, __half>) {
      return __half2float(__ushort_as_half(words[i / 2] >> (i % 2 * 16)));
    } else {
      return __uint_as_float(i % 2 == 0 ? words[i / 2] << 16U : words[i / 2] & 0xFFFF0000U);
    }
  }

  static __device__ RawVector of(const float (&x)[N]) {
    RawVector vector;
#pragma unroll
    for (int i = 0; i < count; ++i) {
      if constexpr (std::is_same_v<T, float>) {
        vector.words[i] = __float_as_uint(x[i]);
      } else {
        vector.words[i] = pack_pair<T>(x[2 * i], x[(2 * i + 1) % N]);
      }
    }
    return vector;
  }

  __device__ void store(T* address) const {
    if constexpr (count == 4) {
      *reinterpret_cast<uint4*>(address) = {words[0], words[1], words[2], words[3]};
    } else if constexpr (count == 2) {
      *reinterpret_cast<uint2*>(address) = {words[0], words[1]};
    } else if constexpr (sizeof(T) * N == 4) {
      *reinterpret_cast<Word*>(address) = words[0];
    } else {
      *reinterpret_cast<std::uint16_t*>(address) = static_cast<std::uint16_t>(words[0]);
    }
  }
};

template <class T>
__device__ RawVector<T, vector_width<T>> elements_of(const uint4& v) {
  return {{v.x, v.y, v.z, v.w}};
}

}  // namespace runner::cuda
