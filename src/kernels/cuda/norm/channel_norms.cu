#include "runner/ops/vision.h"
#include "src/kernels/common/image_math.h"
#include "src/kernels/cuda/norm/channel_terms.cuh"
#include "src/kernels/cuda/primitives/launch.cuh"
#include "src/kernels/kernel_defs.h"

// batch_norm and group_norm, in any layout.
namespace runner::cuda {
namespace {

constexpr int threads = 256;
/// group_norm cuts a group into at most 32 slices, each of at least this many packs.
constexpr int64_t min_slice = 4 * threads;

struct Params {
  ChannelNorm op;            ///< Its loop `within` counts packs.
  int64_t channel_step = 0;  ///< The channel stride between the elements of a pack.
  int slices = 1;
  int64_t slice = 0;
  Activation activation = Activation::none;
  PerChannel terms[4]{};
  const void* input = nullptr;
  void* output = nullptr;
  float2* moments = nullptr;  ///< Each slice's mean, and its sum of squared deviations from that.

  void bind(const Arguments& arguments) {
    input = arguments.inputs[0];
    for (std::size_t i = 0; i < 4; ++i) terms[i].data = arguments.input<void>(i + 1);
    output = arguments.outputs[0];
    moments = static_cast<float2*>(arguments.scratch);
  }
};

template <class T, int N>
__global__ void __launch_bounds__(threads) batch_norm(const __grid_constant__ Params p) {
  begin_kernel();
  int64_t known = -1;
  float mean[N], scale[N], shift[N];
  for (int64_t index = global_thread(); index < p.op.within.count; index += grid_threads()) {
    const auto [to, from, first] = p.op.within.offsets(index);
    Pack<T, N> pack = load_pack<N>(static_cast<const T*>(p.input) + from);
    // With the channels innermost, a thread usually has the same channels in each iteration.
    if (first != known) {
#pragma unroll
      for (int e = 0; e < N; ++e) {
        const bool same = e > 0 && p.channel_step == 0;
        const int64_t channel = first + e * p.channel_step;
        mean[e] = same ? mean[0] : p.terms[0].at(channel, 0);
        scale[e] = same ? scale[0]
                        : p.terms[2].at(channel, 1) * rsqrtf(p.terms[1].at(channel, 1) + p.op.eps);
        shift[e] = same ? shift[0] : p.terms[3].at(channel, 0);
      }
      known = first;
    }
#pragma unroll
    for (int e = 0; e < N; ++e) pack.set(e, (pack[e] - mean[e]) * scale[e] + shift[e]);
    store_pack(static_cast<T*>(p.output) + to, pack);
  }
}

__device__ float sum_over_block(float value) {
  __shared__ float per_warp[threads / warp_size];
  value = warp_reduce(value, Sum{});
  __syncthreads();
  if (threadIdx.x % warp_size == 0) per_warp[threadIdx.x / warp_size] = value;
  __syncthreads();
  float sum = 0;
  for (const float part : per_warp) sum += part;
  return sum;
}

__device__ float slice_size(const Params& p, int slice, int width) {
  return static_cast<float>(width *
                            max(min(p.slice, p.op.within.count - slice * p.slice), int64_t{0}));
}

/// Calls `visit(pack, the output's offset, channel)` for this thread's packs of a slice.
template <class T, int N, class Visitor>
__device__ void for_slice(const Params& p, int64_t item, const Visitor& visit) {
  const auto start = p.op.groups.offsets(item / p.slices);
  const int64_t first = item % p.slices * p.slice;
  for (int64_t i = first + threadIdx.x; i < min(first + p.slice, p.op.within.count); i += threads) {
    const auto own = p.op.within.offsets(i);
    visit(load_pack<N>(static_cast<const T*>(p.input) + start[1] + own[1]), start[0] + own[0],
          start[2] + own[2]);
  }
}

template <class T, int N>
__global__ void __launch_bounds__(threads) measure_groups(const __grid_constant__ Params p) {
  begin_kernel();
  for (int64_t item = blockIdx.x; item < p.op.groups.count * p.slices; item += gridDim.x) {
    const auto total = [&](const auto& term) {
      float sum = 0;
      for_slice<T, N>(p, item, [&](const Pack<T, N>& pack, int64_t, int64_t) {
#pragma unroll
        for (int e = 0; e < N; ++e) sum += term(pack[e]);
      });
      return sum_over_block(sum);
    };
    const float mean = total([](float x) { return x; }) / slice_size(p, item % p.slices, N);
    const float squares = total([&](float x) { return (x - mean) * (x - mean); });
    if (threadIdx.x == 0) p.moments[item] = {mean, squares};
  }
}

template <class T, int N>
__global__ void __launch_bounds__(threads) normalise_groups(const __grid_constant__ Params p) {
  begin_kernel();
  const int lane = threadIdx.x % warp_size;
  const auto count = static_cast<float>(p.op.within.count * N);
  const float size = slice_size(p, lane, N);
  for (int64_t item = blockIdx.x; item < p.op.groups.count * p.slices; item += gridDim.x) {
    const float2 own = lane < p.slices ? p.moments[item / p.slices * p.slices + lane] : float2{};
    const float mean = warp_reduce(own.x * (size / count), Sum{});
    const float squares = warp_reduce(own.y + size * (own.x - mean) * (own.x - mean), Sum{});
    const float scale = rsqrtf(squares / count + p.op.eps);
    for_slice<T, N>(p, item, [&](const Pack<T, N>& pack, int64_t to, int64_t first) {
      float values[N];
#pragma unroll
      for (int e = 0; e < N; ++e) {
        const int64_t channel = first + e * p.channel_step;
        values[e] =
            (pack[e] - mean) * scale * p.terms[0].at(channel, 1) + p.terms[1].at(channel, 0);
      }
      store_activated(p.activation, values, static_cast<T*>(p.output) + to);
    });
  }
}

bool has_vectors(const Case& problem, const ChannelNorm& op, int64_t width) {
  const auto is_aligned = [&](const Loop<3>& loop, int axes) {
    return std::ranges::all_of(std::span(loop.strides).first(axes), [&](const auto& strides) {
      return strides[0] % width == 0 && strides[1] % width == 0;
    });
  };
  const auto& inner = op.within.inner_strides();
  return problem.inputs[0].alignment == vector_bytes && inner[0] == 1 && inner[1] == 1 &&
         op.within.inner_size() % width == 0 && is_aligned(op.within, op.within.rank - 1) &&
         (op.groups.count == 1 || is_aligned(op.groups, op.groups.rank));
}

struct Ready {
  Launcher<Params> first;
  Launcher<Params> second{};  ///< Only group_norm has a second kernel.
};

template <class T, int N>
Prepared prepare_packs(const Case& problem, Params p) {
  p.op.within.widen_inner(N);
  const int64_t packs = p.op.within.count;
  if (problem.op.name == ops::BatchNorm::name) {
    // A grid that covers a whole number of rows keeps each thread on the same channels.
    const int64_t row = p.channel_step == 0 ? 1 : p.op.within.inner_size();
    const int64_t resident = round_up<int64_t>(8 * problem.gpu->multiprocessors, row);
    const Ready ready{{batch_norm<T, N>, blocks_for(std::min(packs, resident * threads), threads),
                       threads, 0, p}};
    ready.first.load();
    return Prepared::of(ready);
  }
  p.slice = std::max(min_slice, divide_up<int64_t>(packs, warp_size));
  p.slices = static_cast<int>(divide_up(packs, p.slice));
  const int64_t items = p.op.groups.count * p.slices;
  const Ready ready{{measure_groups<T, N>, blocks_for(items, 1), threads, 0, p},
                    {normalise_groups<T, N>, blocks_for(items, 1), threads, 0, p}};
  ready.first.load();
  ready.second.load();
  return Prepared::of(ready, items * sizeof(float2));
}

Prepared prepare(const Case& problem, const Choice& /*choice*/) {
  Params p{ChannelNorm(problem)};
  p.channel_step = p.op.within.inner_strides()[2];
  p.activation = problem.op.as<ops::FusedGroupNorm>().activation;
  for (std::size_t i = 0; i < 4; ++i) p.terms[i] = PerChannel::of(problem, i + 1);
  return with_float_type(problem.inputs[0].dtype, [&]<class T>(T) {
    return has_vectors(problem, p.op, vector_width<T>)
               ? prepare_packs<T, vector_width<T>>(problem, p)
               : prepare_packs<T, 1>(problem, p);
  });
}

void launch(const Arguments& arguments, Stream stream) {
  const auto& [first, second] = arguments.data<Ready>();
  Params params = first.params;
  params.bind(arguments);
  first.launch(params, arguments.dependent, stream);
  if (second.kernel != nullptr) second.launch(params, arguments.dependent, stream);
}

}  // namespace

void add_channel_norm_kernels(KernelDefs& defs) {
  for (const std::string_view op :
       {ops::BatchNorm::name, ops::GroupNorm::name, ops::FusedGroupNorm::name}) {
    defs.push_back({.name = op == ops::BatchNorm::name ? "cuda.batch_norm" : "cuda.group_norm",
                    .op = std::string(op),
                    .priority = 0,
                    .supports = any_strides,
                    .prepare = prepare,
                    .launch = launch,
                    .in_place = true,
                    .dependent_launch = true});
  }
}

}  // namespace runner::cuda
