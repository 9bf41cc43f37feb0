// quantize, dequantize, and a fallback for scaled_linear where cuBLASLt declines. All their tensors
// are contiguous and aligned.
#include "runner/ops/quantized.h"
#include "src/kernels/common/quantization.h"
#include "src/kernels/cuda/primitives/any_dtype.cuh"
#include "src/kernels/cuda/primitives/row_reduction.cuh"
#include "src/kernels/cuda/quant/quantize.cuh"
#include "src/kernels/kernel_defs.h"

namespace runner::cuda {
namespace {

using Byte = std::uint8_t;

constexpr int threads = 256;
constexpr int max_threads = 1024;

template <int N>
using Bytes = std::conditional_t<
    N == 8, std::uint64_t,
    std::conditional_t<N == 4, std::uint32_t, std::conditional_t<N == 2, std::uint16_t, Byte>>>;

/// A block, or a warp, quantises one group. N is even for int4.
template <class T, int N>
__global__ void __launch_bounds__(max_threads) quantize(const __grid_constant__ QuantizeParams p) {
  begin_kernel();
  for (int64_t group = first_row(); group < p.groups; group += row_step()) {
    const RowFragment<T, N, 0> x(static_cast<const T*>(p.input) + group * p.size, N, p.size / N);
    const bool packed = p.format == DType::u8;
    const float above =
        x.reduce(0, quant::Larger{}, [&](float v) { return packed ? v : fabsf(v); });
    const float below = packed ? x.reduce(0, quant::Larger{}, [](float v) { return -v; }) : 0;
    float scale = quant::scale_for(p.format, above, below);
    if (p.scale_type != DType::f32) scale = static_cast<float>(static_cast<T>(scale));
    const int zero = quant::to_int4(below, scale, 0);
    if (threadIdx.x == 0) {
      store_any(p.scales, p.scale_type, group, scale);
      if (packed) p.zero_points[group] = zero;
    }
    x.for_each([&](const Pack<T, N>& pack, int64_t i) {
      std::uint64_t bits = 0;
#pragma unroll
      for (int e = 0; e < N; ++e) {
        const Byte value = packed ? quant::to_int4(pack[e], scale, zero)
                           : p.format == DType::i8
                               ? quant::to_int8(pack[e], scale)
                               : __nv_fp8_e4m3(quant::ratio(pack[e], scale)).__x;
        bits |= std::uint64_t{value} << (e * (packed ? 4 : 8));
      }
      const int64_t at = group * (p.size / N) + i;
      if (packed) {
        reinterpret_cast<Bytes<N / 2>*>(p.values)[at] = static_cast<Bytes<N / 2>>(bits);
      } else {
        reinterpret_cast<Bytes<N>*>(p.values)[at] = static_cast<Bytes<N>>(bits);
      }
    });
  }
}

Prepared prepare_quantize(const Case& problem, const Choice& /*choice*/) {
  const quant::Groups groups(problem.inputs[0], problem.outputs[1]);
  const DType dtype = problem.inputs[0].dtype;
  if (problem.outputs[0].dtype == DType::f8e4m3 && takes_fp8_rows(dtype, groups.size))
    return prepared_launch(
        fp8_row_quantizer(*problem.gpu, dtype, groups.count, groups.size, false));
  Launcher<QuantizeParams> launcher;
  launcher.params = {groups.count, groups.size, problem.outputs[0].dtype, problem.outputs[1].dtype};
  int64_t width = 1;
  launcher.kernel = with_float_type(dtype, [&]<class T>(T) {
    width = groups.size % vector_width<T> == 0 ? vector_width<T> : 2 - groups.size % 2;
    return width > 2    ? &quantize<T, vector_width<T>>
           : width == 2 ? &quantize<T, 2>
                        : &quantize<T, 1>;
  });
  shape_row_grid(
      launcher, row_thread_choices(*problem.gpu, groups.count, groups.size / width, max_threads)[0],
      groups.count, max_threads);
  return prepared_launch(launcher);
}

struct DequantizeParams {
  int64_t packs = 0;
  int64_t packs_in_group = 1;
  DType format{};
  const Byte* values = nullptr;
  const void* scales = nullptr;
  const Byte* zero_points = nullptr;
  void* output = nullptr;

  void bind(const Arguments& arguments) {
    values = arguments.input<Byte>(0);
    scales = arguments.inputs[1];
    zero_points = arguments.input<Byte>(2);
    output = arguments.outputs[0];
  }
};

template <class T, int N>
__global__ void __launch_bounds__(threads) dequantize(const __grid_constant__ DequantizeParams p) {
  begin_kernel();
  for (int64_t i = global_thread(); i < p.packs; i += grid_threads()) {
    const int64_t group = i / p.packs_in_group;
    const bool packed = p.format == DType::u8;
    const std::uint64_t bits = !packed  ? reinterpret_cast<const Bytes<N>*>(p.values)[i]
                               : N == 1 ? p.values[i / 2] >> (i % 2 * 4)
                                        : reinterpret_cast<const Bytes<N / 2>*>(p.values)[i];
    const auto scale = static_cast<float>(static_cast<const T*>(p.scales)[group]);
    const int zero =
        p.zero_points != nullptr ? p.zero_points[group] % 16 : quant::default_zero_point;
    Pack<T, N> result;
#pragma unroll
    for (int e = 0; e < N; ++e) {
      __nv_fp8_e4m3 byte;
      byte.__x = static_cast<Byte>(bits >> (8 * e));
      const float value = packed ? static_cast<float>(static_cast<int>(bits >> (4 * e) & 15) - zero)
                          : p.format == DType::i8
                              ? static_cast<float>(static_cast<std::int8_t>(byte.__x))
                              : static_cast<float>(byte);
      result.set(e, value * scale);
    }
    store_pack(static_cast<T*>(p.output) + i * N, result);
  }
}

Prepared prepare_dequantize(const Case& problem, const Choice& /*choice*/) {
  const TensorDesc& output = problem.outputs[0];
  const quant::Groups groups(output, problem.inputs[1]);
  const int64_t width = groups.size % 8 == 0 ? 8 : 1;
  const auto kernel = with_float_type(
      output.dtype, [&]<class T>(T) { return width > 1 ? &dequantize<T, 8> : &dequantize<T, 1>; });
  const int64_t packs = output.numel() / width;
  return prepared_launch<DequantizeParams>({kernel,
                                            blocks_for(packs, threads),
                                            threads,
                                            0,
                                            {packs, groups.size / width, problem.inputs[0].dtype}});
}

struct GemmParams {
  int64_t count = 0;
  int64_t columns = 1;
  int64_t gemm_k = 0;
  DType dtype{};
  const __nv_fp8_e4m3* operands[2]{};
  const float* scales[2]{};
  const void* bias = nullptr;
  void* output = nullptr;

  void bind(const Arguments& arguments) {
    for (int i = 0; i < 2; ++i) {
      operands[i] = arguments.input<__nv_fp8_e4m3>(i);
      scales[i] = arguments.input<float>(i + 2);
    }
    bias = arguments.input<void>(4);
    output = arguments.outputs[0];
  }
};

/// One warp computes each output element.
__global__ void __launch_bounds__(threads) scaled_linear(const __grid_constant__ GemmParams p) {
  begin_kernel();
  for (int64_t i = global_thread() / warp_size; i < p.count; i += grid_threads() / warp_size) {
    const int64_t row = i / p.columns;
    const int64_t column = i % p.columns;
    float sum = 0;
    for (int64_t k = threadIdx.x % warp_size; k < p.gemm_k; k += warp_size) {
      sum += static_cast<float>(p.operands[0][row * p.gemm_k + k]) *
             static_cast<float>(p.operands[1][column * p.gemm_k + k]);
    }
    sum = warp_reduce(sum, Sum{}) * (p.scales[0][row] * p.scales[1][column]);
    if (p.bias != nullptr) sum += load_any<float>(p.bias, p.dtype, column);
    if (threadIdx.x % warp_size == 0) store_any(p.output, p.dtype, i, sum);
  }
}

Prepared prepare_gemm(const Case& problem, const Choice& /*choice*/) {
  const TensorDesc& output = problem.outputs[0];
  const Shape& weight = problem.inputs[1].shape;
  return prepared_launch<GemmParams>({scaled_linear,
                                      blocks_for(output.numel(), threads / warp_size),
                                      threads,
                                      0,
                                      {output.numel(), weight[0], weight[1], output.dtype}});
}

}  // namespace

void add_quantised_kernels(KernelDefs& defs) {
  defs.push_back(own_kernel<QuantizeParams>("cuda.quantize", ops::Quantize::name,
                                            {.priority = 0, .prepare = prepare_quantize}));
  defs.push_back(own_kernel<DequantizeParams>("cuda.dequantize", ops::Dequantize::name,
                                              {.priority = 0, .prepare = prepare_dequantize}));
  defs.push_back(own_kernel<GemmParams>("cuda.scaled_linear_plain", ops::ScaledLinear::name,
                                        {.priority = 0, .prepare = prepare_gemm}));
}

}  // namespace runner::cuda
