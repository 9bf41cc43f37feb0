#include "runner/ops/vision.h"
#include "src/kernels/cuda/image/image_launcher.cuh"

namespace runner::cuda {
namespace {

/// A thread takes `repeats` vectors of one pixel, which share the work of finding its taps.
template <class T, int N, int repeats>
__global__ void __launch_bounds__(image_threads)
    interpolate(const __grid_constant__ ImageParams<Interpolation> p) {
  const auto interval = static_cast<int>(p.items.channels * N);
  begin_kernel();
  for (int64_t index = global_thread(); index < p.items.count(); index += grid_threads()) {
    Image::Place at = p.items.place(index);
    at.c *= N;
    float sums[repeats * N];
#pragma unroll
    for (int i = 0; i < repeats * N; ++i) sums[i] = -0.F;
    p.op.for_each_tap(at, [&](int64_t offset, float weight) {
#pragma unroll
      for (int r = 0; r < repeats; ++r) {
        const Pack<T, N> tap = load_pack<N>(static_cast<const T*>(p.input) + offset + r * interval);
#pragma unroll
        for (int e = 0; e < N; ++e) sums[r * N + e] += weight * tap[e];
      }
    });
#pragma unroll
    for (int r = 0; r < repeats; ++r) {
      Pack<T, N> pack;
#pragma unroll
      for (int e = 0; e < N; ++e) pack.set(e, sums[r * N + e]);
      store_pack(static_cast<T*>(p.output) + p.op.output.offset(at) + r * interval, pack);
    }
  }
}

/// Both axes are linear, so all four loads are in flight at once.
template <class T, int N>
__global__ void __launch_bounds__(image_threads)
    interpolate_bilinear(const __grid_constant__ ImageParams<Interpolation> p) {
  const Interpolation& op = p.op;
  const int64_t index = global_thread();
  const Image::Place at = p.items.place(index);
  const Interpolation::Taps rows = op.y.linear_taps(at.y);
  const Interpolation::Taps columns = op.x.linear_taps(at.x);
  const T* image = static_cast<const T*>(p.input) + op.input.offset({at.n, at.c * N, 0, 0});
  const auto offset = [](const Interpolation::Axis& axis, int64_t pixel, int64_t stride) {
    return min(static_cast<int>(pixel), static_cast<int>(axis.in) - 1) * static_cast<int>(stride);
  };
  begin_kernel();
  if (index >= p.items.count()) return;
  Pack<T, N> taps[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    taps[i] = load_pack<N>(image + (offset(op.y, rows.first + i / 2, op.input.y_stride) +
                                    offset(op.x, columns.first + i % 2, op.input.x_stride)));
  }
  Pack<T, N> result;
#pragma unroll
  for (int e = 0; e < N; ++e) {
    float sum = -0.F;
#pragma unroll
    for (int i = 0; i < 4; ++i) sum += rows.weights[i / 2] * columns.weights[i % 2] * taps[i][e];
    result.set(e, sum);
  }
  store_pack(static_cast<T*>(p.output) + index * N, result);
}

Prepared prepare_interpolate(const Case& problem, const Choice& /*choice*/) {
  const Interpolation op(problem);
  if (op.y.mode == Interpolation::Mode::linear && op.x.mode == op.y.mode &&
      std::max<int64_t>({op.input.count(), op.output.count(),
                         static_cast<int64_t>(problem.inputs[0].bytes())}) < INT32_MAX) {
    return prepared_launch(image_launcher<Interpolation>(
        problem, []<class T, int N>(T, std::integral_constant<int, N>) {
          return &interpolate_bilinear<T, N>;
        }));
  }
  constexpr int most_repeats = 4;
  int repeats = 1;
  auto launcher = image_launcher<Interpolation>(
      problem, [&]<class T, int N>(T, std::integral_constant<int, N>) {
        if constexpr (N > 1) {
          // Adjacent threads should still fill a sector, and all threads the GPU.
          const TensorDesc& output = problem.outputs[0];
          if (output.shape[1] % (2 * most_repeats * N) == 0 && output.numel() >= 1 << 19) {
            repeats = most_repeats;
            return &interpolate<T, N, most_repeats>;
          }
        }
        return &interpolate<T, N, 1>;
      });
  launcher.params.items.channels /= repeats;
  launcher.blocks = blocks_for(launcher.params.items.count(), image_threads);
  return prepared_launch(launcher);
}

}  // namespace

void add_interpolate_kernel(KernelDefs& defs) {
  defs.push_back(own_kernel<ImageParams<Interpolation>>(
      "cuda.interpolate", ops::Interpolate::name,
      {.priority = 0, .supports = any_strides, .prepare = prepare_interpolate}));
}

}  // namespace runner::cuda
