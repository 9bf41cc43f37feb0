#pragma once

#include "src/kernels/cuda/primitives/mma.cuh"

// f32 products on TF32 tensor cores. Three of those on the high and low parts of the operands
// (3xTF32) are right to about 2^-21, which is close to f32.
namespace runner::cuda {

/// c[16, 8] += a[16, 8] * b[8, 8]. With g = lane / 4 and t = lane % 4, a thread's fragments are:
/// - a: rows {g, g + 8, g, g + 8}, and columns {t, t, t + 4, t + 4};
/// - b: rows t and t + 4, and column g;
/// - c: rows g and g + 8, and columns 2t and 2t + 1.
__device__ inline void mma_tf32(float (&c)[4], const Word (&a)[4], const Word (&b)[2]) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

/// An operand of `mma_tf32`. If `precise`, `low` holds what rounding to TF32 has left over.
template <int count, bool precise>
struct Tf32Fragment {
  Word high[count];
  Word low[count];

  __device__ void set(int i, float value) {
    // The tensor cores ignore the last 13 bits. Rounding may lose a NaN, which `low` then keeps.
    const Word bits = __float_as_uint(value);
    const Word rounded = (bits + 0x1000U) & 0xffffe000U;
    high[i] = precise || !isnan(value) ? rounded : 0x7fffffffU;
    low[i] = __float_as_uint(value - __uint_as_float(rounded));
  }
};

/// Adds a * b to `c + corrections`. The two may be the same array. Tensor cores truncate each sum,
/// so small terms lose less in an accumulator of their own.
template <bool precise>
__device__ void mma_tf32(float (&c)[4], float (&corrections)[4], const Tf32Fragment<4, precise>& a,
                         const Tf32Fragment<2, precise>& b) {
  if constexpr (precise) {
    mma_tf32(corrections, a.low, b.high);
    mma_tf32(corrections, a.high, b.low);
  }
  mma_tf32(c, a.high, b.high);
}

}  // namespace runner::cuda
