#pragma once

#include "runner/kernel.h"
#include "src/kernels/common/math_functions.h"
#include "src/kernels/cuda/primitives/any_dtype.cuh"
#include "src/ops/fused/group_norm.h"

// What the norms over channels share.
namespace runner::cuda {

/// An optional operand with a value for each channel.
struct PerChannel {
  const void* data = nullptr;
  DType dtype = DType::f32;
  int64_t stride = 0;

  static PerChannel of(const Case& problem, std::size_t input) {
    if (!problem.has(input)) return {};
    return {nullptr, problem.inputs[input].dtype, problem.inputs[input].strides[0]};
  }

  [[nodiscard]] __device__ float at(int64_t channel, float absent) const {
    return data == nullptr ? absent : load_any<float>(data, dtype, channel * stride);
  }
};

/// Applies the activation of a fused group norm to N values, and stores them. NaN stays NaN.
template <class T, int N>
__device__ void store_activated(Activation activation, float (&values)[N], T* output) {
  const auto apply = [&](const auto& function) {
#pragma unroll
    for (float& value : values) value = function(value, value);
  };
  if (activation == Activation::relu) apply([](float x, float) { return x < 0 ? 0 : x; });
  if (activation == Activation::silu) apply(math::Silu{});
  if (activation == Activation::gelu) apply(math::Gelu{});
  if (activation == Activation::gelu_tanh) apply(math::GeluTanh{});
  Pack<T, N> pack;
#pragma unroll
  for (int e = 0; e < N; ++e) pack.set(e, values[e]);
  store_pack(output, pack);
}

}  // namespace runner::cuda
