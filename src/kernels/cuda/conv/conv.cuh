#pragma once

#include "src/kernels/common/conv_shape.h"
#include "src/kernels/common/elementwise_math.h"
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

/// The work per SM, by which kernels judge whether a case suits them.
struct ConvWork {
  ConvWork(const ConvShape& shape, const GpuInfo& gpu)
      : tiles(static_cast<double>(shape.output.count()) / (64 * 64) / gpu.multiprocessors),
        multiply_adds(tiles * (64 * 64) * static_cast<double>(shape.gemm_k() + 128)) {}

  double tiles;          ///< Tiles of 64 x 64 results.
  double multiply_adds;  ///< Storing a result counts as 128 multiply-adds.
};

/// Calls `visit` with a value of the C++ type for f16 or bf16.
template <class Visitor>
auto with_half_type(DType dtype, const Visitor& visit) {
  return dtype == DType::f16 ? visit(__half{}) : visit(__nv_bfloat16{});
}

/// Not inlined, since an epilogue would hold dozens of copies.
__device__ __noinline__ inline float smooth_activation(ConvActivation::Kind kind, float x) {
  if (kind == ConvActivation::Kind::silu) return math::Silu{}(x, x);
  if (kind == ConvActivation::Kind::hardswish) return math::Hardswish{}(x, x);
  return kind == ConvActivation::Kind::gelu ? math::Gelu{}(x, x) : math::GeluTanh{}(x, x);
}

/// Applies the activation. NaN stays NaN.
__device__ inline float activated(const ConvActivation& activation, float x) {
  if (activation.kind > ConvActivation::Kind::clamp) return smooth_activation(activation.kind, x);
  return x < activation.low ? activation.low : x > activation.high ? activation.high : x;
}

/// Applies the activation to N values, and rounds them. The short ones are inlined.
template <class T, int N>
__device__ Pack<T, N> activated_pack(const ConvActivation& activation, float (&values)[N]) {
  if (activation.kind == ConvActivation::Kind::silu) {
#pragma unroll
    for (float& value : values) value = math::Silu{}(value, value);
  } else if (activation.kind == ConvActivation::Kind::hardswish) {
#pragma unroll
    for (float& value : values) value = math::Hardswish{}(value, value);
  } else if (activation.kind != ConvActivation::Kind::none) {
#pragma unroll
    for (float& value : values) value = activated(activation, value);
  }
  Pack<T, N> pack;
#pragma unroll
  for (int e = 0; e < N; ++e) pack.set(e, values[e]);
  return pack;
}

/// Rounds two values to T and then clamps them as a pair, which gives the same as clamping first.
template <class T>
class PairClamp {
 public:
  __device__ explicit PairClamp(const ConvActivation& activation)
      : low_(rounded(activation.low, activation.low)),
        high_(rounded(activation.high, activation.high)) {}

  __device__ Word operator()(float first, float second) const {
    const Pair result = __hmin2_nan(__hmax2_nan(rounded(first, second), low_), high_);
    return *reinterpret_cast<const Word*>(&result);
  }

 private:
  using Pair = std::conditional_t<std::is_same_v<T, __half>, __half2, __nv_bfloat162>;

  static __device__ Pair rounded(float first, float second) {
    const Word word = pack_pair<T>(first, second);
    return *reinterpret_cast<const Pair*>(&word);
  }

  Pair low_, high_;
};

/// Applies the activation to eight adjacent channels, and stores them.
template <class T>
__device__ void finish_channels(const ConvActivation& activation, const PairClamp<T>& clamp,
                                float (&values)[8], T* output) {
  if (activation.kind > ConvActivation::Kind::clamp) {
#pragma unroll
    for (float& value : values) value = smooth_activation(activation.kind, value);
  }
  *reinterpret_cast<uint4*>(output) = {clamp(values[0], values[1]), clamp(values[2], values[3]),
                                       clamp(values[4], values[5]), clamp(values[6], values[7])};
}

/// Loads eight adjacent channels, or zeros unless `valid`.
template <class T>
__device__ Pack<T, 8> load_channels(const void* data, int offset, bool valid) {
  uint4 bits{};
  if (valid) bits = *reinterpret_cast<const uint4*>(static_cast<const T*>(data) + offset);
  return load_pack<8>(reinterpret_cast<const T*>(&bits));
}

}  // namespace runner::cuda
