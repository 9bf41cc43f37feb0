#include "src/kernels/cuda/image/image_launcher.cuh"
#include "src/ops/fused/convolution.h"

namespace runner::cuda {
namespace {

/// The taps that a thread has in flight.
constexpr int unroll = 4;

template <class T, int N>
__global__ void __launch_bounds__(image_threads)
    pool(const __grid_constant__ ImageParams<Pooling> p) {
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

/// Where the tap of a window of up to 3 x 3 lies along one axis.
struct SmallTap {
  __device__ SmallTap(const Pooling::Axis& axis, int64_t out, int tap, int64_t stride) {
    const auto taps = static_cast<int>(axis.taps);
    const int wanted = static_cast<int>(out) * static_cast<int>(axis.stride) -
                       static_cast<int>(axis.padding) + min(tap, taps - 1);
    const int nearest = min(max(wanted, 0), static_cast<int>(axis.in) - 1);
    offset = nearest * static_cast<int>(stride);
    is_own = tap < taps && nearest == wanted;
  }

  int offset;   ///< A tap in the padding reads the nearest pixel, which is in the window too.
  bool is_own;  ///< Otherwise it repeats another tap.
};

/// Windows of up to 3 x 3 taps, with all loads in flight at once.
template <class T, int N, bool greatest>
__global__ void __launch_bounds__(image_threads)
    pool_small(const __grid_constant__ ImageParams<Pooling> p) {
  const Pooling& op = p.op;
  const int64_t index = global_thread();
  const Image::Place at = p.items.place(index);
  const T* image = static_cast<const T*>(p.input) + op.input.offset({at.n, at.c * N, 0, 0});
  begin_kernel();
  if (index >= p.items.count()) return;
  Pack<T, N> taps[9];
  bool counts[9];
#pragma unroll
  for (int i = 0; i < 9; ++i) {
    const SmallTap row(op.y, at.y, i / 3, op.input.y_stride);
    const SmallTap column(op.x, at.x, i % 3, op.input.x_stride);
    taps[i] = load_pack<N>(image + (row.offset + column.offset));
    counts[i] = row.is_own && column.is_own;
  }
  Pack<T, N> result = taps[0];
  if constexpr (greatest && sizeof(T) == 2 && N > 1) {
    using Pair = std::conditional_t<std::is_same_v<T, __half>, __half2, __nv_bfloat162>;
    auto* pairs = reinterpret_cast<Pair*>(result.values);
#pragma unroll
    for (int i = N / 2; i < 9 * N / 2; ++i) {
      const int e = i % (N / 2);
      pairs[e] = __hmax2_nan(pairs[e], reinterpret_cast<const Pair*>(taps[i / (N / 2)].values)[e]);
    }
  } else {
    const float share = greatest ? 1 : 1 / op.divisor(op.y.span(at.y), op.x.span(at.x));
#pragma unroll
    for (int e = 0; e < N; ++e) {
      float total = greatest ? taps[0][e] : 0;
#pragma unroll
      for (int i = 0; i < 9; ++i) {
        if (greatest) total = isnan(total) || total > taps[i][e] ? total : taps[i][e];
        if (!greatest && counts[i]) total += taps[i][e];
      }
      result.set(e, total * share);
    }
  }
  store_pack(static_cast<T*>(p.output) + index * N, result);
}

bool has_small_windows(const Case& problem, const Pooling& op) {
  const auto is_small = [](const Pooling::Axis& axis) {
    return axis.taps >= 1 && axis.taps <= 3 && axis.dilation == 1 && axis.in > 0;
  };
  return is_small(op.y) && is_small(op.x) && problem.inputs[0].bytes() < INT32_MAX &&
         problem.inputs[0].numel() < INT32_MAX;
}

Prepared prepare_pool(const Case& problem, const Choice& /*choice*/) {
  const Pooling op(problem);
  const bool is_small = has_small_windows(problem, op);
  auto launcher =
      image_launcher<Pooling>(problem, [&]<class T, int N>(T, std::integral_constant<int, N>) {
        return !is_small     ? &pool<T, N>
               : op.greatest ? &pool_small<T, N, true>
                             : &pool_small<T, N, false>;
      });
  if (is_small) return prepared_launch(launcher);
  const Image& items = launcher.params.items;
  // Lanes share a window's rows while that helps to fill the GPU, or the window is tall.
  const int64_t rows = op.y.taps == 0 ? divide_up(op.y.in, op.y.out) : op.y.taps;
  const int64_t room = 256 * int64_t{problem.gpu->multiprocessors};
  int& lanes = launcher.params.lanes;
  while (lanes < warp_size && lanes < rows && (items.count() * lanes < room || rows > 16 * lanes)) {
    lanes *= 2;
  }
  launcher.blocks = blocks_for(items.count(), image_threads / lanes);
  return prepared_launch(launcher);
}

}  // namespace

void add_pool_kernel(KernelDefs& defs) {
  for (const std::string_view op : pooling_ops) {
    defs.push_back(own_kernel<ImageParams<Pooling>>(
        "cuda.pool", op, {.priority = 0, .supports = any_strides, .prepare = prepare_pool}));
  }
}

}  // namespace runner::cuda
