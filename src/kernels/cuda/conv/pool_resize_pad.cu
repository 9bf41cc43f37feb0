#include "src/kernels/common/image_math.h"
#include "src/kernels/cuda/primitives/launch.cuh"
#include "src/kernels/kernel_defs.h"
#include "src/ops/fused/convolution.h"

// Pooling, interpolation and padding. Where the channels are innermost, a thread takes a vector.
namespace runner::cuda {
namespace {

constexpr int threads = 256;

template <class Math>
struct Params {
  Math op;
  Image items{};  ///< The output's sizes, with the channels counted in vectors.
  int lanes = 1;  ///< How many lanes cooperate on one pooling window.
  const void* input = nullptr;
  void* output = nullptr;

  void bind(const Arguments& arguments) {
    input = arguments.inputs[0];
    output = arguments.outputs[0];
  }
};

/// The taps that a thread has in flight.
constexpr int unroll = 4;

template <class T, int N>
__global__ void __launch_bounds__(threads) pool(const __grid_constant__ Params<Pooling> p) {
  const Pooling& op = p.op;
  const int64_t count = p.items.count();
  const int per_warp = warp_size / p.lanes;
  const int lane = threadIdx.x % warp_size;
  for (int64_t first = global_thread() / warp_size * per_warp; first < count;
       first += grid_threads() / warp_size * per_warp) {
    const int64_t index = first + lane % per_warp;
    Image::Place at = p.items.place(min(index, count - 1));
    at.c *= N;
    const Pooling::Span rows = op.y.span(at.y);
    const Pooling::Span columns = op.x.span(at.x);
    const T* corner =
        static_cast<const T*>(p.input) + op.input.offset({at.n, at.c, rows.first, columns.first});
    float results[N];
#pragma unroll
    for (float& result : results) result = op.identity();
    begin_kernel();
    for (int64_t r = lane / per_warp; r < rows.count; r += p.lanes) {
      for (int64_t s = 0; s < columns.count; s += unroll) {
        Pack<T, N> taps[unroll];
#pragma unroll
        for (int u = 0; u < unroll; ++u) {
          taps[u] = load_pack<N>(corner + r * op.y.dilation * op.input.y_stride +
                                 min(s + u, columns.count - 1) * op.x.dilation * op.input.x_stride);
        }
#pragma unroll
        for (int i = 0; i < unroll * N; ++i) {
          if (s + i / N < columns.count)
            results[i % N] = op.combine(results[i % N], taps[i / N][i % N]);
        }
      }
    }
    for (int distance = per_warp; distance < warp_size; distance *= 2) {
#pragma unroll
      for (float& result : results) {
        result = op.combine(result, __shfl_xor_sync(all_lanes, result, distance));
      }
    }
    const float share = 1 / op.divisor(rows, columns);
    Pack<T, N> pack;
#pragma unroll
    for (int e = 0; e < N; ++e) pack.set(e, results[e] * share);
    if (index < count && lane < per_warp) store_pack(static_cast<T*>(p.output) + index * N, pack);
  }
}

/// max_pool2d of up to 3 x 3 taps on vectors of 16-bit channels, with all loads in flight at once.
/// A tap in the padding reads the nearest pixel, which is in the window too.
template <class Pair>
__global__ void __launch_bounds__(threads)
    pool_small_maximum(const __grid_constant__ Params<Pooling> p) {
  const Pooling& op = p.op;
  const int64_t index = global_thread();
  const Image::Place at = p.items.place(index);
  const auto offset = [](const Pooling::Axis& axis, int64_t out, int tap, int64_t stride) {
    const int in = static_cast<int>(out) * static_cast<int>(axis.stride) -
                   static_cast<int>(axis.padding) + min(tap, static_cast<int>(axis.taps) - 1);
    return min(max(in, 0), static_cast<int>(axis.in) - 1) * static_cast<int>(stride / 2);
  };
  const Pair* image = static_cast<const Pair*>(p.input) + at.n * (op.input.n_stride / 2) + at.c * 4;
  begin_kernel();
  if (index >= p.items.count()) return;
  Pack<Pair, 4> taps[9];
#pragma unroll
  for (int i = 0; i < 9; ++i) {
    taps[i] = load_pack<4>(image + (offset(op.y, at.y, i / 3, op.input.y_stride) +
                                    offset(op.x, at.x, i % 3, op.input.x_stride)));
  }
#pragma unroll
  for (int i = 4; i < 9 * 4; ++i) {
    taps[0].values[i % 4] = __hmax2_nan(taps[0].values[i % 4], taps[i / 4].values[i % 4]);
  }
  store_pack(static_cast<Pair*>(p.output) + index * 4, taps[0]);
}

/// A thread takes `repeats` vectors of one pixel, which share the work of finding its taps.
template <class T, int N, int repeats>
__global__ void __launch_bounds__(threads)
    interpolate(const __grid_constant__ Params<Interpolation> p) {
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

template <class Element>
__global__ void __launch_bounds__(threads) pad(const __grid_constant__ Params<Padding> p) {
  const Padding& op = p.op;
  begin_kernel();
  for (int64_t index = global_thread(); index < op.count; index += grid_threads()) {
    const int64_t source =
        op.count <= INT32_MAX ? op.source(static_cast<std::uint32_t>(index)) : op.source(index);
    static_cast<Element*>(p.output)[index] =
        source < 0 ? *reinterpret_cast<const Element*>(op.filling.data())
                   : static_cast<const Element*>(p.input)[source];
  }
}

/// `pick(T{}, std::integral_constant<int, N>{})` gives the kernel.
template <class Math, class Pick>
Launcher<Params<Math>> launcher_for(const Case& problem, const Pick& pick) {
  Launcher<Params<Math>> launcher{.threads = threads, .params = {Math(problem)}};
  const Math& op = launcher.params.op;
  Image& items = launcher.params.items = op.output;
  launcher.kernel = with_float_type(problem.inputs[0].dtype, [&]<class T>(T type) {
    constexpr int width = vector_width<T>;
    if (problem.inputs[0].alignment < vector_bytes || !op.input.has_vectors_of(width) ||
        !op.output.has_vectors_of(width)) {
      return pick(type, std::integral_constant<int, 1>{});
    }
    items.channels /= width;
    return pick(type, std::integral_constant<int, width>{});
  });
  launcher.blocks = blocks_for(items.count(), threads);
  return launcher;
}

Prepared prepare_pool(const Case& problem, const Choice& /*choice*/) {
  auto launcher = launcher_for<Pooling>(
      problem, []<class T, int N>(T, std::integral_constant<int, N>) { return &pool<T, N>; });
  const Pooling& op = launcher.params.op;
  const Image& items = launcher.params.items;
  const DType dtype = problem.inputs[0].dtype;
  const auto is_small = [](const Pooling::Axis& axis) {
    return axis.taps >= 1 && axis.taps <= 3 && axis.dilation == 1;
  };
  if (op.greatest && dtype != DType::f32 && items.channels != op.output.channels &&
      is_small(op.y) && is_small(op.x) && problem.inputs[0].bytes() < INT32_MAX &&
      problem.inputs[0].numel() < INT32_MAX) {
    launcher.kernel =
        dtype == DType::f16 ? pool_small_maximum<__half2> : pool_small_maximum<__nv_bfloat162>;
    return prepared_launch(launcher);
  }
  // Lanes share a window's rows while that helps to fill the GPU, or the window is tall.
  const int64_t rows = op.y.taps == 0 ? divide_up(op.y.in, op.y.out) : op.y.taps;
  const int64_t room = 256 * int64_t{problem.gpu->multiprocessors};
  int& lanes = launcher.params.lanes;
  while (lanes < warp_size && lanes < rows && (items.count() * lanes < room || rows > 16 * lanes)) {
    lanes *= 2;
  }
  launcher.blocks = blocks_for(items.count(), threads / lanes);
  return prepared_launch(launcher);
}

Prepared prepare_interpolate(const Case& problem, const Choice& /*choice*/) {
  constexpr int most_repeats = 4;
  int repeats = 1;
  auto launcher =
      launcher_for<Interpolation>(problem, [&]<class T, int N>(T, std::integral_constant<int, N>) {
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
  launcher.blocks = blocks_for(launcher.params.items.count(), threads);
  return prepared_launch(launcher);
}

/// Switches to 16-byte elements, if the innermost axis is whole vectors and is not padded.
void widen(Padding& op) {
  const auto width = static_cast<int64_t>(vector_bytes / op.element_bytes);
  if (op.rank == 0) return;
  Padding::Axis& inner = op.axes[op.rank - 1];
  const auto is_aligned = [&](const Padding::Axis& axis) { return axis.stride % width == 0; };
  if (inner.stride != 1 || inner.before != 0 || inner.in != inner.out || inner.in % width != 0 ||
      !std::all_of(op.axes.data(), &inner, is_aligned)) {
    return;
  }
  for (int i = 0; i + 1 < op.rank; ++i) op.axes[i].stride /= width;
  inner.out = inner.in /= width;
  op.count /= width;
  op.element_bytes = vector_bytes;
}

Prepared prepare_pad(const Case& problem, const Choice& /*choice*/) {
  Padding op(problem);
  if (problem.inputs[0].alignment == vector_bytes) widen(op);
  const std::size_t bytes = op.element_bytes;
  return prepared_launch<Params<Padding>>({.kernel = bytes == 1   ? pad<std::uint8_t>
                                                     : bytes == 2 ? pad<std::uint16_t>
                                                     : bytes == 4 ? pad<std::uint32_t>
                                                     : bytes == 8 ? pad<uint2>
                                                                  : pad<uint4>,
                                           .blocks = blocks_for(op.count, threads),
                                           .threads = threads,
                                           .params = {op}});
}

}  // namespace

void add_image_kernels(KernelDefs& defs) {
  for (const std::string_view op : pooling_ops) {
    defs.push_back(own_kernel<Params<Pooling>>(
        "cuda.pool", op, {.priority = 0, .supports = any_strides, .prepare = prepare_pool}));
  }
  defs.push_back(own_kernel<Params<Interpolation>>(
      "cuda.interpolate", ops::Interpolate::name,
      {.priority = 0, .supports = any_strides, .prepare = prepare_interpolate}));
  defs.push_back(own_kernel<Params<Padding>>(
      "cuda.pad", ops::Pad::name,
      {.priority = 0, .supports = any_strides, .prepare = prepare_pad}));
}

}  // namespace runner::cuda
