#pragma once

#include "src/kernels/common/quantization.h"
#include "src/kernels/cuda/primitives/raw_vector.cuh"

// Unpacks quantised weights into pairs of f16 or bf16 without the slow conversion instructions. An
// integer that is ORed into the mantissa of a suitable power of two is already a float, from which
// that magic bias is then subtracted.
namespace runner::cuda {

enum class WeightFormat : std::uint8_t {
  dense,
  int8,
  fp8,
  int4,
  int4_small_groups,  ///< Groups of under 128, so the lanes of one MMA row have different scales.
};

/// How many vectors of the input go with one vector of the weight.
__host__ __device__ constexpr int expansion(WeightFormat format) {
  using enum WeightFormat;
  return format == dense ? 1 : format == int8 || format == fp8 ? 2 : 4;
}

/// Two copies of the power of two whose last mantissa bit is worth 1: 1024 in f16, 128 in bf16.
template <class T>
inline constexpr Word magic_bias = std::is_same_v<T, __half> ? 0x64006400 : 0x43004300;

template <class T>
using Half2 = std::conditional_t<std::is_same_v<T, __half>, __half2, __nv_bfloat162>;

template <class T>
__device__ Word subtract(Word a, Word b) {
  const Half2<T> result = __hsub2(reinterpret_cast<Half2<T>&>(a), reinterpret_cast<Half2<T>&>(b));
  return reinterpret_cast<const Word&>(result);
}

template <class T>
__device__ Word multiply_add(Word a, Word b, Word c) {
  const Half2<T> result = __hfma2(reinterpret_cast<Half2<T>&>(a), reinterpret_cast<Half2<T>&>(b),
                                  reinterpret_cast<Half2<T>&>(c));
  return reinterpret_cast<const Word&>(result);
}

/// Multiplies two registers element by element.
template <class T>
__device__ Word times(Word a, Word b) {
  if constexpr (std::is_same_v<T, float>) {
    return __float_as_uint(__uint_as_float(a) * __uint_as_float(b));
  } else {
    const Half2<T> result = __hmul2(reinterpret_cast<Half2<T>&>(a), reinterpret_cast<Half2<T>&>(b));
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

/// Two copies of 2^exponent.
template <class T>
constexpr __device__ Word power_pair(int exponent) {
  return (std::is_same_v<T, __half> ? (exponent + 15) << 10 : (exponent + 127) << 7) * 0x10001U;
}

/// Unlike __byte_perm, a selector's top bit fills the byte with the sign of the one it names.
__device__ inline Word permute_bytes(Word low, Word high, Word selector) {
  Word result = 0;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(selector));
  return result;
}

/// Unpacks two fp8 values, each sign-extended to 16 bits, by way of the lowest exponents of T,
/// where the subnormals match too. NaN comes out as 480, above the largest number.
template <class T>
__device__ Word unpack_fp8_pair(Word extended) {
  if (std::is_same_v<T, __half>) return times<T>(extended << 7U & 0xBF80BF80U, power_pair<T>(8));
  return times<T>(extended << 4U & 0x87F087F0U, power_pair<T>(120));
}

/// Unpacks eight fp8 values, in order. A factor with which only 480 overflows brings NaN back.
template <class T>
__device__ uint4 unpack_fp8(Word first, Word second) {
  const auto pair = [](Word bytes, Word selector) {
    const Word value = unpack_fp8_pair<T>(permute_bytes(bytes, 0, selector));
    const Word large = times<T>(value, std::is_same_v<T, __half> ? 0x58605860 : 0x7B107B10);
    return multiply_add<T>(large, 0, value);
  };
  return {pair(first, 0x9180), pair(first, 0xB3A2), pair(second, 0x9180), pair(second, 0xB3A2)};
}

/// A cheaper way for a row of a GEMM's weight, where one NaN spoils all sums: this watches the
/// results of `unpack_fp8_pair` for 480.
template <class T>
class Fp8NanWatch {
 public:
  __device__ Word unpack_pair(Word extended) {
    const Word value = unpack_fp8_pair<T>(extended);
    largest_ = __hmax2(largest_, __habs2(reinterpret_cast<const Half2<T>&>(value)));
    return value;
  }

  __device__ uint4 unpack(Word first, Word second) {
    const auto pair = [&](Word bytes, Word selector) {
      return unpack_pair(permute_bytes(bytes, 0, selector));
    };
    return {pair(first, 0x9180), pair(first, 0xB3A2), pair(second, 0x9180), pair(second, 0xB3A2)};
  }

  /// NaN if one of the four lanes of an MMA row has met one, and otherwise 0. The whole warp must
  /// call it.
  [[nodiscard]] __device__ float poison() const {
    return warp_reduce<4>(fmaxf(__low2float(largest_), __high2float(largest_)), Max{}) > 448 ? NAN
                                                                                             : 0;
  }

 private:
  Half2<T> largest_{};
};

/// Packs a group's scale and zero point into one word.
__device__ inline Word int4_group(Word scale_bits, Word zero_point) {
  return scale_bits | zero_point % 16 << 16U;
}

/// Unpacks eight int4 values as `dequantize` would, in the order 0, 4, 2, 6, 1, 5, 3, 7.
template <class T>
__device__ uint4 unpack_int4(Word nibbles, Word group) {
  const Word scale = __byte_perm(group, 0, 0x1010);
  const Word zero = __byte_perm(group, 0, 0x3232) | magic_bias<T>;
  const auto pair = [&](int i) {
    return times<T>(subtract<T>(insert_bits(nibbles >> (4 * i), 0x000F000F, magic_bias<T>), zero),
                    scale);
  };
  return {pair(0), pair(2), pair(1), pair(3)};
}

/// An integer in the low byte of a zero is that many times T's smallest number. One exact FMA with
/// this power of two scales it up, and subtracts its zero point.
template <class T>
inline constexpr int largest_exponent = std::is_same_v<T, __half> ? 15 : 127;
/// What 1 is then worth.
template <class T>
inline constexpr float integer_unit = std::is_same_v<T, __half> ? 0x1p-9F : 0x1p-6F;

/// Unpacks eight int8 values, in order, as multiples of `integer_unit`.
template <class T>
__device__ uint4 unpack_int8(Word first, Word second) {
  const auto pair = [](Word bytes, Word selector) {
    constexpr Word minus_128 = std::is_same_v<T, __half> ? 0xB400B400 : 0xC000C000;
    return multiply_add<T>(__byte_perm(bytes ^ 0x80808080U, 0, selector),
                           power_pair<T>(largest_exponent<T>), minus_128);
  };
  return {pair(first, 0x4140), pair(first, 0x4342), pair(second, 0x4140), pair(second, 0x4342)};
}

/// Unpacks eight int4 values in the order of `unpack_int4`, as (value - zero point) * integer_unit.
/// `offsets` holds two copies of -zero point * integer_unit.
template <class T>
__device__ uint4 unpack_int4_unscaled(Word nibbles, Word offsets) {
  const auto low = [&](Word bytes) {
    return multiply_add<T>(bytes & 0x000F000FU, power_pair<T>(largest_exponent<T>), offsets);
  };
  const auto high = [&](Word bytes) {
    return multiply_add<T>(bytes & 0x00F000F0U, power_pair<T>(largest_exponent<T> - 4), offsets);
  };
  return {low(nibbles), low(nibbles >> 8U), high(nibbles), high(nibbles >> 8U)};
}

/// Permutes a vector of the input into the order in which int4 weights are unpacked.
__device__ inline uint4 in_int4_order(const uint4& x) {
  return {__byte_perm(x.x, x.z, 0x5410), __byte_perm(x.y, x.w, 0x5410),
          __byte_perm(x.x, x.z, 0x7632), __byte_perm(x.y, x.w, 0x7632)};
}

/// The factor by which the accumulators of `mma_step_int4` must finally be multiplied.
template <class T>
inline constexpr float int4_acc_scale = std::is_same_v<T, __half> ? 0x1p24F : 0x1p69F;

/// Prepares a vector of the input for the weights of `format`.
template <class T, WeightFormat format>
__device__ uint4 permute_for_weights(uint4 x) {
  if (format != WeightFormat::int4 && format != WeightFormat::int4_small_groups) return x;
  // Scaling by 2^64 keeps the input's products with bf16 subnormals within the range of f32.
  constexpr Word larger = 0x5F805F80;
  if (format == WeightFormat::int4 && std::is_same_v<T, __nv_bfloat16>)
    x = times<T>(x, uint4{larger, larger, larger, larger});
  return in_int4_order(x);
}

/// Accumulates 32 int4 values of each of two rows, where all lanes of a row are in one group. Full
/// unpacking would take most of the time, so it is cut to a mask: an integer in the low bits of a
/// zero is a subnormal, that many times the type's smallest number. The zero points get MMAs of
/// their own, and the scales are applied to the accumulators.
template <class T>
__device__ void mma_step_int4(float (&acc)[4], const uint4 (&w)[2], const uint4* x,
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
    acc[i] += RawVector<T, 1>{{groups[i / 2]}}[0] * (low[i] + offsets[i] + high[i] * 0.0625F);
}

}  // namespace runner::cuda
