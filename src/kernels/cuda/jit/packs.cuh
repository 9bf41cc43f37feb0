#pragma once

#include "src/kernels/cuda/jit/elements.cuh"
#include "src/kernels/cuda/jit/params.h"

// How generated kernels move their operands. Each thread has `width` neighbouring elements of the
// output, and decides as it runs how to fetch each input, so one kernel serves every layout.
namespace runner::jit {

/// Kept as words, so that nothing waits for a load until the arithmetic begins.
template <DType dtype, int width>
struct Pack {
  static constexpr int bits = 8 * size_of(dtype);
  static constexpr int length = width * bits / 32;
  static constexpr int vector_words = length < 4 ? length : 4;

  struct alignas(4 * vector_words) Vector {
    unsigned words[vector_words];
  };

  Vector vectors[length / vector_words];

  __device__ unsigned& word(int i) { return vectors[i / vector_words].words[i % vector_words]; }

  __device__ Bits<dtype> element(int e) {
    if constexpr (bits == 64) {
      return word(2 * e) | std::uint64_t{word(2 * e + 1)} << 32;
    } else {
      return word(e * bits / 32) >> e * bits % 32;
    }
  }

  __device__ auto operator[](int e) { return value_of<dtype>(element(e)); }

  /// Moves the elements down by one, and makes this one the last.
  __device__ void push(Bits<dtype> last) {
    constexpr int shift = bits < 32 ? bits : 32;
#pragma unroll
    for (int done = 0; done < bits; done += shift) {
#pragma unroll
      for (int i = 0; i < length; ++i) {
        const unsigned next = i + 1 < length ? word(i + 1) : static_cast<unsigned>(last >> done);
        word(i) = shift == 32 ? next : word(i) >> shift % 32 | next << (32 - shift);
      }
    }
  }
};

/// Waits for the kernel before, as cuda::begin_kernel does.
__device__ inline void begin_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ inline unsigned advances(const Walk::Axis& axis, unsigned index) {
  return __umul64hi(index, axis.reciprocal);
}

__device__ inline std::int64_t offset_of(const Walk& walk, unsigned index) {
  std::int64_t offset = index * walk.step;
#pragma unroll 1
  for (int i = 0; i < walk.outer_axes; ++i)
    offset += advances(walk.axes[i], index) * walk.axes[i].jump;
  return offset;
}

template <DType dtype>
__device__ auto load_scalar(const Walk& walk) {
  return value_of<dtype>(*static_cast<const Bits<dtype>*>(walk.data));
}

template <DType dtype, int width>
__device__ Pack<dtype, width> load(const Walk& walk, unsigned first, unsigned elements) {
  using Loaded = Pack<dtype, width>;
  const auto* data = static_cast<const Bits<dtype>*>(walk.data);
  const auto* start = data + offset_of(walk, first);
  unsigned left = (advances(walk.axes[0], first) + 1) * walk.row - first;
  const bool in_one_row = left >= width;
  const bool aligned = reinterpret_cast<std::uint64_t>(start) % alignof(Loaded) == 0;
  Loaded pack{};
  if (in_one_row && walk.step == 1 && aligned) {
    pack = *reinterpret_cast<const Loaded*>(start);
  } else if (in_one_row && walk.step == 0) {
    const Bits<dtype> repeated = *start;
#pragma unroll
    for (int e = 0; e < width; ++e) pack.push(repeated);
  } else {
    // Not unrolled, to keep the time to compile down.
#pragma unroll 1
    for (unsigned index = first; index < first + width; ++index, --left, start += walk.step) {
      if (left == 0) {
        start = data + offset_of(walk, index);
        left = walk.row;
      }
      pack.push(index < elements ? *start : 0);
    }
  }
  return pack;
}

/// The output is dense and aligned.
template <DType dtype, int width>
__device__ void store(void* output, unsigned first, unsigned elements, Pack<dtype, width> pack) {
  auto* start = static_cast<Bits<dtype>*>(output) + first;
  if (first + width <= elements) {
    *reinterpret_cast<Pack<dtype, width>*>(start) = pack;
    return;
  }
#pragma unroll 1
  for (unsigned e = 0; first + e < elements; ++e) {
    start[e] = pack.element(0);
    pack.push(0);
  }
}

}  // namespace runner::jit
