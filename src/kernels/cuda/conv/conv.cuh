#pragma once

#include "src/kernels/common/conv_shape.h"
#include "src/kernels/cuda/primitives/activate.cuh"
#include "src/kernels/cuda/primitives/launch.cuh"
#include "src/kernels/cuda/primitives/mma.cuh"
#include "src/kernels/kernel_defs.h"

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

/// Whether the weight and the bias may be read before the previous kernel has ended.
inline bool has_constant_filters(const Case& problem) {
  return problem.inputs[1].constant && (!problem.has(2) || problem.inputs[2].constant);
}

/// The checks that all tensor-core convolution kernels share.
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

/// Applies the activation to eight adjacent channels, and stores and returns them.
template <class T>
__device__ uint4 finish_channels(const EpilogueActivation& activation, const PairClamp<T>& clamp,
                                 float (&values)[8], T* output) {
  if (!activation.only_clamps()) activate(activation, values);
  return *reinterpret_cast<uint4*>(output) = {
             clamp(values[0], values[1]), clamp(values[2], values[3]), clamp(values[4], values[5]),
             clamp(values[6], values[7])};
}

/// Loads eight adjacent channels, or zeros unless `valid`.
template <class T>
__device__ Pack<T, 8> load_channels(const void* data, int offset, bool valid) {
  uint4 bits{};
  if (valid) bits = *reinterpret_cast<const uint4*>(static_cast<const T*>(data) + offset);
  return load_pack<8>(reinterpret_cast<const T*>(&bits));
}

}  // namespace runner::cuda
