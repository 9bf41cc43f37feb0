#pragma once

#include "src/kernels/common/quantization.h"
#include "src/kernels/cuda/primitives/raw_vector.cuh"

// Quantised weights into pairs of f16 or bf16, without the slow conversion instructions: an integer
// that is put into the low bits of a power of two is a float already, and too large by that power.
namespace runner::cuda {

enum class WeightFormat : std::uint8_t {
  plain,
  int8,
  int4,
  small_int4,  ///< In groups of under 128, so that the lanes of one product have different scales.
};

/// The power of two whose last bit counts 1, twice.
template <class T>
inline constexpr Word unit_steps = std::is_same_v<T, __half> ? 0x64006400 : 0x43004300;

template <class T>
using TwoOf = std::conditional_t<std::is_same_v<T, __half>, __half2, __nv_bfloat162>;

template <class T>
__device__ Word subtract(Word a, Word b) {
  const TwoOf<T> result = __hsub2(reinterpret_cast<TwoOf<T>&>(a), reinterpret_cast<TwoOf<T>&>(b));
  return reinterpret_cast<const Word&>(result);
}

/// For each element of the two words.
template <class T>
__device__ Word times(Word a, Word b) {
  if constexpr (std::is_same_v<T, float>) {
    return __float_as_uint(__uint_as_float(a) * __uint_as_float(b));
  } else {
    const TwoOf<T> result = __hmul2(reinterpret_cast<TwoOf<T>&>(a), reinterpret_cast<TwoOf<T>&>(b));
    return reinterpret_cast<const Word&>(result);
  }
}

template <class T>
__device__ uint4 times(const uint4& a, const uint4& b) {
  return {times<T>(a.x, b.x), times<T>(a.y, b.y), times<T>(a.z, b.z), times<T>(a.w, b.w)};
}

/// (bits & mask) | fixed, as one instruction.
__device__ inline Word insert_bits(Word bits, Word mask, Word fixed) {
  Word result = 0;
  asm("lop3.b32 %0, %1, %2, %3, 0xEA;" : "=r"(result) : "r"(bits), "r"(mask), "r"(fixed));
  return result;
}

/// Eight values, in order. The low seven bits count up, and the sign bit counts −128 in both types.
template <class T>
__device__ uint4 unpack_int8(Word first, Word second) {
  const auto pair = [](Word bytes, Word selector) {
    const Word spread = __byte_perm(bytes, 0, selector);
    return subtract<T>(insert_bits(spread, 0x007F007F, unit_steps<T>),
                       insert_bits(spread, 0x00800080, unit_steps<T>));
  };
  return {pair(first, 0x4140), pair(first, 0x4342), pair(second, 0x4140), pair(second, 0x4342)};
}

/// A group's scale and zero point in one word.
__device__ inline Word int4_group(Word scale_bits, Word zero_point) {
  return scale_bits | zero_point % 16 << 16U;
}

/// Eight values as `dequantize` gives them, in the order 0, 4, 2, 6, 1, 5, 3, 7.
template <class T>
__device__ uint4 unpack_int4(Word nibbles, Word group) {
  const Word scale = __byte_perm(group, 0, 0x1010);
  const Word zero = __byte_perm(group, 0, 0x3232) | unit_steps<T>;
  const auto pair = [&](int i) {
    return times<T>(subtract<T>(insert_bits(nibbles >> (4 * i), 0x000F000F, unit_steps<T>), zero),
                    scale);
  };
  return {pair(0), pair(2), pair(1), pair(3)};
}

/// What the sums of `multiply_int4` are too small by.
template <class T>
inline constexpr float int4_sum_scale = std::is_same_v<T, __half> ? 0x1p24F : 0x1p69F;

/// A vector of the input as the products with such weights want it.
template <class T, WeightFormat format>
__device__ uint4 for_weights(uint4 x) {
  if (format == WeightFormat::plain || format == WeightFormat::int8) return x;
  // By 2^64, which keeps its products with the least bf16 numbers within the range of f32.
  constexpr Word larger = 0x5F805F80;
  if (format == WeightFormat::int4 && std::is_same_v<T, __nv_bfloat16>)
    x = times<T>(x, uint4{larger, larger, larger, larger});
  return {__byte_perm(x.x, x.z, 0x5410), __byte_perm(x.y, x.w, 0x5410),
          __byte_perm(x.x, x.z, 0x7632), __byte_perm(x.y, x.w, 0x7632)};
}

/// Adds the products of 32 values of each of two rows, where all lanes of a row are in one group.
/// Unpacking would take most of the time, so it is cut to a mask: a byte in the low bits of a zero
/// is that many times the type's least number. The zero points are a product of their own, and the
/// scales are applied to the sums.
template <class T>
__device__ void multiply_int4(float (&sums)[4], const uint4 (&w)[2], const uint4* x,
                              const Word (&groups)[2]) {
  const Word upper[4]{w[0].x, w[0].y, w[0].z, w[0].w};
  const Word lower[4]{w[1].x, w[1].y, w[1].z, w[1].w};
  constexpr Word negative = 0x80008000;
  const Word zeros[2]{__byte_perm(groups[0], 0, 0x3232) | negative,
                      __byte_perm(groups[1], 0, 0x3232) | negative};
  const uint4 zero_points{zeros[0], zeros[1], zeros[0], zeros[1]};
  float low[4]{};
  float high[4]{};
  float offsets[4]{};
#pragma unroll
  for (int j = 0; j < 4; ++j) {
    const auto masked = [&](Word mask) {
      return uint4{upper[j] & mask, lower[j] & mask, upper[j] >> 8U & mask, lower[j] >> 8U & mask};
    };
    const uint4 own = x[4 * j];
    mma<T>(low, masked(0x000F000F), own.x, own.y);
    mma<T>(offsets, zero_points, own.x, own.y);
    mma<T>(high, masked(0x00F000F0), own.z, own.w);
    mma<T>(j % 2 == 0 ? low : offsets, zero_points, own.z, own.w);
  }
#pragma unroll
  for (int i = 0; i < 4; ++i)
    sums[i] += Words<T, 1>{{groups[i / 2]}}[0] * (low[i] + offsets[i] + high[i] * 0.0625F);
}

}  // namespace runner::cuda
