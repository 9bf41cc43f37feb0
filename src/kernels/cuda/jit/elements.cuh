#pragma once

#include "src/kernels/common/math_functions.h"

// Elements in generated kernels, without the toolkit's headers. A value is a float or a math::Int,
// and conversions follow the `cast` op, as in primitives/any_dtype.cuh.
namespace runner::jit {

template <int bytes>
struct Unsigned {
  using Type = std::uint64_t;
};
template <>
struct Unsigned<1> {
  using Type = unsigned char;
};
template <>
struct Unsigned<2> {
  using Type = unsigned short;
};
template <>
struct Unsigned<4> {
  using Type = unsigned;
};

template <DType dtype>
using Bits = typename Unsigned<size_of(dtype)>::Type;

__device__ inline float widen_half(unsigned short bits) {
  float value = 0;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

template <DType dtype>
__device__ auto value_of(Bits<dtype> bits) {
  if constexpr (dtype == DType::f32) {
    return __uint_as_float(bits);
  } else if constexpr (dtype == DType::bf16) {
    return __uint_as_float(static_cast<unsigned>(bits) << 16);
  } else if constexpr (dtype == DType::f16) {
    return widen_half(bits);
  } else if constexpr (dtype == DType::f8e4m3) {
    unsigned halves = 0;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(static_cast<unsigned short>(bits)));
    return widen_half(halves);
  } else if constexpr (dtype == DType::i8) {
    return math::Int{static_cast<signed char>(bits)};
  } else if constexpr (dtype == DType::i32) {
    return math::Int{static_cast<int>(bits)};
  } else {
    return static_cast<math::Int>(dtype == DType::boolean ? bits != 0 : bits);
  }
}

/// Two roundings to a 16-bit type in one instruction.
template <DType dtype>
__device__ unsigned pair_of(float low, float high) {
  unsigned pair = 0;
  if constexpr (dtype == DType::f16) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

template <DType dtype>
__device__ Bits<dtype> bits_of(math::Int value) {
  return dtype == DType::boolean ? value != 0 : value;
}

template <DType dtype>
__device__ Bits<dtype> bits_of(float value) {
  if constexpr (dtype == DType::f32) {
    return __float_as_uint(value);
  } else if constexpr (dtype == DType::f8e4m3) {
    unsigned short pair = 0;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(value));
    return pair;
  } else if constexpr (is_floating(dtype)) {
    return pair_of<dtype>(value, 0);
  } else {
    return dtype == DType::boolean ? value != 0 : isnan(value) ? 0 : __float2ll_rz(value);
  }
}

/// What storing a result and loading it again would give.
template <DType dtype, class Number>
__device__ auto settle(Number value) {
  if constexpr (dtype == DType::f32) {
    // Adding -0 changes nothing, but keeps a product and the next step's sum from becoming an FMA.
    asm("add.rn.f32 %0, %0, 0f80000000;" : "+f"(value));
    return value;
  } else if constexpr (dtype == DType::bf16) {
    return __uint_as_float(pair_of<dtype>(0, value));
  } else {
    return value_of<dtype>(bits_of<dtype>(value));
  }
}

}  // namespace runner::jit
