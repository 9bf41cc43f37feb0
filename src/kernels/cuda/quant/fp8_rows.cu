#include <cuda_fp8.h>

#include "src/kernels/common/quantization.h"
#include "src/kernels/cuda/primitives/row_reduction.cuh"
#include "src/kernels/cuda/quant/quantize.cuh"

namespace runner::cuda {
namespace {

/// The row stays in registers, and a reciprocal with one correction gives the quotients that
/// division would.
template <class T, bool normed, int cached, int N = vector_width<T>>
__global__ void __launch_bounds__(max_row_threads)
    quantize_fp8(const __grid_constant__ QuantizeParams p) {
  const bool is_weighted = normed && p.norm_weight != nullptr;
  // With one pack for each thread, the weight is loaded while the previous kernel runs.
  const RowFragment<T, N, cached == 1 ? 1 : 0> weight(static_cast<const T*>(p.norm_weight), N,
                                                      is_weighted ? p.size / N : 0);
  if (p.launches_next_early) allow_next_kernel();
  begin_kernel();
  for (int64_t group = first_row(); group < p.groups; group += row_step()) {
    RowFragment<T, N, cached> x(static_cast<const T*>(p.input) + group * p.size, N, p.size / N);
    if constexpr (normed) {
      const float squares = x.reduce(0, Sum{}, [](float v) { return v * v; });
      const float factor = rsqrtf(squares / static_cast<float>(p.size) + p.eps);
      is_weighted ? x.update(weight, [&](float v, float own) { return v * factor * own; })
                  : x.update(x, [&](float v, float) { return v * factor; });
    }
    const auto larger = [](float a, float b) {
      asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
      return a;
    };
    const float scale =
        quant::scale_for(DType::f8e4m3, x.reduce(0, larger, [](float v) { return fabsf(v); }), 0);
    if (threadIdx.x == 0) static_cast<float*>(p.scales)[group] = scale;
    const auto store_all = [&](const auto& ratio) {
      x.for_each([&](const Pack<T, N>& pack, int i) {
        Pack<__nv_fp8x2_storage_t, N / 2> bytes;
#pragma unroll
        for (int e = 0; e < N; e += 2)
          bytes.values[e / 2] = __nv_fp8x2_e4m3(float2{ratio(pack[e]), ratio(pack[e + 1])}).__x;
        store_pack(reinterpret_cast<__nv_fp8x2_storage_t*>(p.values + group * p.size + i * N),
                   bytes);
      });
    };
    const float inverse = 1 / scale;
    if (scale > 0x1p-60F && scale < 0x1p60F) {
      store_all([&](float v) { return fmaf(fmaf(v * inverse, scale, -v), -inverse, v * inverse); });
    } else {
      store_all([&](float v) { return quant::ratio(v, scale); });
    }
  }
}

template <class T, int cached>
auto kernel_for(bool normed) {
  return normed ? &quantize_fp8<T, true, cached> : &quantize_fp8<T, false, cached>;
}

}  // namespace

bool takes_fp8_rows(DType dtype, int64_t size) {
  const int64_t bytes = size * static_cast<int64_t>(size_of(dtype));
  return bytes % vector_bytes == 0 &&
         bytes <= int64_t{vector_bytes} * max_cached_packs * max_row_threads;
}

Launcher<QuantizeParams> fp8_row_quantizer(const GpuInfo& gpu, DType dtype, int64_t rows,
                                           int64_t size, bool normed) {
  Launcher<QuantizeParams> launcher;
  launcher.params = {rows, size, DType::f8e4m3, DType::f32};
  const int64_t packs = size * static_cast<int64_t>(size_of(dtype)) / vector_bytes;
  shape_row_grid(launcher, row_thread_choices(gpu, rows, packs, max_row_threads)[0], rows,
                 max_row_threads);
  launcher.kernel = with_float_type(dtype, [&]<class T>(T) {
    return packs <= launcher.threads.x ? kernel_for<T, 1>(normed)
                                       : kernel_for<T, max_cached_packs>(normed);
  });
  return launcher;
}

}  // namespace runner::cuda
