#pragma once

#include <cuda_fp8.h>

#include <type_traits>

#include "src/kernels/cuda/primitives/device.cuh"

// Loads and stores elements whose dtype is known only at run time, for paths that need not be the
// fastest. `Number` is float or int64_t, and conversions follow the `cast` op.
namespace runner::cuda {

template <class Number>
__device__ Number load_any(const void* data, DType dtype, int64_t offset) {
  const auto as = [&]<class T>(T) { return static_cast<const T*>(data)[offset]; };
  if constexpr (std::is_same_v<Number, float>) {
    if (dtype == DType::f32) return as(float{});
    if (dtype == DType::f16) return static_cast<float>(as(__half{}));
    if (dtype == DType::bf16) return static_cast<float>(as(__nv_bfloat16{}));
    if (dtype == DType::f8e4m3) return static_cast<float>(as(__nv_fp8_e4m3{}));
  }
  if (dtype == DType::i64) return static_cast<Number>(as(int64_t{}));
  if (dtype == DType::i32) return static_cast<Number>(as(std::int32_t{}));
  if (dtype == DType::i8) return static_cast<Number>(as(std::int8_t{}));
  const std::uint8_t byte = as(std::uint8_t{});
  return static_cast<Number>(dtype == DType::u8 || byte == 0 ? byte : 1);
}

template <class Number>
__device__ void store_any(void* data, DType dtype, int64_t offset, Number value) {
  const auto put = [&]<class T>(T element) { static_cast<T*>(data)[offset] = element; };
  int64_t whole = 0;
  if constexpr (std::is_same_v<Number, float>) {
    if (dtype == DType::f32) return put(value);
    if (dtype == DType::f16) return put(__half(value));
    if (dtype == DType::bf16) return put(__nv_bfloat16(value));
    if (dtype == DType::f8e4m3) return put(__nv_fp8_e4m3(value));
    whole = isnan(value) ? 0 : __float2ll_rz(value);
  } else {
    whole = value;
  }
  if (dtype == DType::i64) return put(whole);
  if (dtype == DType::i32) return put(static_cast<std::int32_t>(whole));
  put(static_cast<std::uint8_t>(dtype == DType::boolean ? value != 0 : whole));
}

}  // namespace runner::cuda
