#pragma once

#include "kernels/conv_shape.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/mma.cuh"
#include "kernels/elementwise_math.h"
#include "kernels/vision.h"

// What our own convolution kernels share.
namespace runner::cuda {

struct ConvAddresses {
  const void* input = nullptr;
  const void* weight = nullptr;
  const void* bias = nullptr;
  const void* residual = nullptr;
  void* output = nullptr;

  void bind(const Arguments& arguments) {
    input = arguments.inputs[0];
    weight = arguments.inputs[1];
    bias = arguments.input<void>(2);
    residual = arguments.input<void>(3);
    output = arguments.outputs[0];
  }
};

/// Whether the weight and the bias may be read before the kernel before has ended.
inline bool has_constant_filters(const Case& problem) {
  return problem.inputs[1].constant && (!problem.has(2) || problem.inputs[2].constant);
}

/// What the kernels on tensor cores all ask of a case.
inline Support suits_tensor_cores(const Case& problem, const ConvShape& shape) {
  if (problem.inputs[0].dtype == DType::f32) return Support::no("it takes f16 and bf16");
  if (shape.transposed || shape.groups != 1) {
    return Support::no("it takes neither groups nor a transposed convolution");
  }
  if (shape.output.channels % 8 != 0 || shape.input.count() == 0 || !fits_32_bits(problem)) {
    return Support::no("it takes a multiple of 8 filters, and from 1 to 2^31 elements");
  }
  return with_packed_operands(problem);
}

/// What one multiprocessor has to do.
struct ConvLoad {
  ConvLoad(const ConvShape& shape, const GpuInfo& gpu)
      : tiles(static_cast<double>(shape.output.count()) / (64 * 64) / gpu.multiprocessors),
        products(tiles * (64 * 64) * static_cast<double>(shape.depth() + 128)) {}

  double tiles;     ///< Of 64 x 64 results.
  double products;  ///< Storing a result counts for 128.
};

/// Calls `visit` with a value of the C++ type for f16 or bf16.
template <class Visitor>
auto with_half_type(DType dtype, const Visitor& visit) {
  return dtype == DType::f16 ? visit(__half{}) : visit(__nv_bfloat16{});
}

/// NaN stays NaN.
__device__ inline float clamped(const ConvActivation& activation, float x) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(activation.low));
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(activation.high));
  return x;
}

/// Not inlined, since an epilogue would hold dozens of copies.
__device__ __noinline__ inline float smooth_activation(ConvActivation::Kind kind, float x) {
  if (kind == ConvActivation::Kind::silu) return math::Silu{}(x, x);
  return kind == ConvActivation::Kind::gelu ? math::Gelu{}(x, x) : math::GeluTanh{}(x, x);
}

template <int N>
__device__ void activate(const ConvActivation& activation, float (&values)[N]) {
  if (activation.kind > ConvActivation::Kind::clamp) {
#pragma unroll
    for (float& value : values) value = smooth_activation(activation.kind, value);
  }
#pragma unroll
  for (float& value : values) value = clamped(activation, value);
}

/// Adds the residual to eight neighbouring channels, activates them and stores them.
template <class T>
__device__ void finish_channels(const ConvActivation& activation, float (&values)[8],
                                const Pack<T, 8>& residual, T* output) {
#pragma unroll
  for (int e = 0; e < 8; ++e) values[e] += residual[e];
  activate(activation, values);
  *reinterpret_cast<uint4*>(output) = {
      pair_of<T>(values[0], values[1]), pair_of<T>(values[2], values[3]),
      pair_of<T>(values[4], values[5]), pair_of<T>(values[6], values[7])};
}

/// Zeros unless `valid`.
template <class T>
__device__ Pack<T, 8> load_channels(const void* data, int offset, bool valid) {
  uint4 bits{};
  if (valid) bits = *reinterpret_cast<const uint4*>(static_cast<const T*>(data) + offset);
  return load_pack<8>(reinterpret_cast<const T*>(&bits));
}

/// The filter that a column of the tensor core's B operand stands for. In this order, a thread's
/// results from four tiles of 8 columns are eight neighbouring channels.
__device__ inline int filter_of_column(int column) {
  return column / 32 * 32 + column % 8 / 2 * 8 + column % 32 / 8 * 2 + column % 2;
}

}  // namespace runner::cuda
