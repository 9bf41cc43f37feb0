#include <numeric>

#include "runner/ops/vision.h"
#include "src/base/loop.h"
#include "src/kernels/cuda/norm/channel_terms.cuh"
#include "src/kernels/cuda/primitives/launch.cuh"

// cuda.group_norm_nhwc: group norm and its activation on channels-last images, with any number of
// channels in a group.
//
// - Tiles: a block takes a slice of one image's pixels, and a span of channels that is both whole
//   groups and whole vectors. Each thread keeps one vector of channels, and strides over the
//   pixels.
// - Statistics: a thread runs Welford's algorithm for each of its channels, and then a warp merges
//   the moments of each group.
// - Launches: with one slice, the block goes on to normalise it. With several, a first launch
// leaves
//   their moments in the scratch, and a second merges those and normalises.
namespace runner::cuda {
namespace {

constexpr int threads = 256;
constexpr int warps = threads / warp_size;
constexpr int unroll = 4;
constexpr int64_t min_span_bytes = 128;
/// A span ends within one vector's worth of groups after its least size.
constexpr int max_span_groups = 64 + 8;
constexpr int64_t max_slices = 256;

/// A mean, and the sum of the squared deviations from it.
struct alignas(8) Moments {
  float mean;
  float squares;
};

struct Params {
  int channels = 0;
  int group_channels = 0;
  int span = 0;  ///< In channels. The last may be shorter.
  unsigned spans = 0;
  int lanes = 0;  ///< How many threads share a vector of channels.
  int pixels = 0;
  int slice = 0;  ///< In pixels. The last may be shorter.
  unsigned slices = 0;
  int64_t batch_stride = 0;
  int64_t pixel_stride = 0;
  float eps = 0;
  Activation activation = Activation::none;
  bool measures = true;
  bool normalises = true;
  PerChannel weight{}, bias{};
  const void* input = nullptr;
  void* output = nullptr;
  Moments* partials = nullptr;  ///< [images, groups, slices]
};

struct Part {
  int count;
  Moments moments;
};

/// A warp merges `part(0)` to `part(parts - 1)`, whose counts add up to `count`.
template <class PartAt>
__device__ Moments merge(int parts, float count, const PartAt& part) {
  const auto total = [&](const auto& term) {
    float sum = 0;
    for (auto i = static_cast<int>(threadIdx.x % warp_size); i < parts; i += warp_size) {
      const Part own = part(i);
      sum += term(static_cast<float>(own.count), own.moments);
    }
    return warp_reduce(sum, Sum{});
  };
  // Deviations from the first part's mean keep the digits of a mean that is far from 0.
  const float origin = part(0).moments.mean;
  const float shift = total([&](float n, Moments own) { return n * (own.mean - origin); }) / count;
  return {origin + shift, total([&](float n, Moments own) {
            const float deviation = own.mean - origin - shift;
            return own.squares + n * deviation * deviation;
          })};
}

/// Calls `visit(pack, pixel)` for every `lanes`-th pixel from `first`, with several loads in
/// flight.
template <class T, class Visitor>
__device__ void for_pixels(const Params& p, const T* input, int first, int end,
                           const Visitor& visit) {
  for (int pixel = first; pixel < end; pixel += unroll * p.lanes) {
    Pack<T, vector_width<T>> packs[unroll];
#pragma unroll
    for (int u = 0; u < unroll; ++u) {
      const int own = pixel + u * p.lanes;
      if (own < end) packs[u] = load_pack<vector_width<T>>(input + own * p.pixel_stride);
    }
#pragma unroll
    for (int u = 0; u < unroll; ++u) {
      if (pixel + u * p.lanes < end) visit(packs[u], pixel + u * p.lanes);
    }
  }
}

template <class T>
__global__ void __launch_bounds__(threads, 3) group_norm_nhwc(const __grid_constant__ Params p) {
  constexpr int width = vector_width<T>;
  __shared__ Moments of_threads[threads * width];  // [lanes, span]
  __shared__ Moments of_groups[max_span_groups];
  const auto thread = static_cast<int>(threadIdx.x);
  const int first_channel = static_cast<int>(blockIdx.x % p.spans) * p.span;
  const auto slice = static_cast<int>(blockIdx.x / p.spans % p.slices);
  const int64_t image = blockIdx.x / p.spans / p.slices;
  const int groups = min(p.span, p.channels - first_channel) / p.group_channels;
  const auto pixels_in = [&](int own) { return min(p.slice, p.pixels - own * p.slice); };
  const auto partials_of = [&](int group) {
    return p.partials +
           ((image * p.channels + first_channel) / p.group_channels + group) * p.slices;
  };
  const int lane = thread * width / p.span;
  const int in_span = thread * width % p.span;
  const int channel = first_channel + in_span;
  const bool has_pixels = lane < p.lanes && channel < p.channels;
  const int first = slice * p.slice + lane;
  const int end = has_pixels ? slice * p.slice + pixels_in(slice) : 0;
  const T* input = static_cast<const T*>(p.input) + image * p.batch_stride + channel;
  begin_kernel();

  float scale[width]{};
  float shift[width]{};
  if (p.normalises && has_pixels) {
#pragma unroll
    for (int e = 0; e < width; ++e) {
      scale[e] = p.weight.at(channel + e, 1);
      shift[e] = p.bias.at(channel + e, 0);
    }
  }
  if (p.measures) {
    Moments own[width]{};
    float count = 0;
    for_pixels(p, input, first, end, [&](const Pack<T, width>& pack, int /*pixel*/) {
      const float share = __frcp_rn(++count);
#pragma unroll
      for (int e = 0; e < width; ++e) {
        const float deviation = pack[e] - own[e].mean;
        own[e].mean += deviation * share;
        own[e].squares += deviation * (pack[e] - own[e].mean);
      }
    });
#pragma unroll
    for (int e = 0; e < width; ++e) of_threads[thread * width + e] = own[e];
    __syncthreads();
  }
  for (int group = thread / warp_size; group < groups; group += warps) {
    const int pixels = p.measures ? pixels_in(slice) : p.pixels;
    const float count = static_cast<float>(pixels) * static_cast<float>(p.group_channels);
    const auto of_thread = [&](int i) {
      const int own_lane = i / p.group_channels;
      return Part{pixels / p.lanes + (own_lane < pixels % p.lanes ? 1 : 0),
                  of_threads[own_lane * p.span + group * p.group_channels + i % p.group_channels]};
    };
    const auto of_slice = [&](int i) {
      return Part{pixels_in(i) * p.group_channels, partials_of(group)[i]};
    };
    const Moments merged = p.measures ? merge(p.lanes * p.group_channels, count, of_thread)
                                      : merge(static_cast<int>(p.slices), count, of_slice);
    if (thread % warp_size == 0)
      (p.normalises ? of_groups[group] : partials_of(group)[slice]) = merged;
  }
  if (!p.normalises) return;
  __syncthreads();
  if (!has_pixels) return;

  const float count = static_cast<float>(p.pixels) * static_cast<float>(p.group_channels);
  float mean[width];
#pragma unroll
  for (int e = 0; e < width; ++e) {
    const Moments own = of_groups[(in_span + e) / p.group_channels];
    mean[e] = own.mean;
    scale[e] *= rsqrtf(own.squares / count + p.eps);
  }
  T* output = static_cast<T*>(p.output) + image * p.pixels * p.channels + channel;
  for_pixels(p, input, first, end, [&](const Pack<T, width>& pack, int pixel) {
    float values[width];
#pragma unroll
    for (int e = 0; e < width; ++e) values[e] = (pack[e] - mean[e]) * scale[e] + shift[e];
    store_activated(p.activation, values, output + int64_t{pixel} * p.channels);
  });
}

struct Tiling {
  explicit Tiling(const Case& problem)
      : input(&problem.inputs[0]),
        pixels(axes_loop<1>({input}, 2, input->rank())),
        width(static_cast<int64_t>(vector_bytes / size_of(input->dtype))),
        channels(input->shape[1]),
        group_channels(channels / problem.op.as<ops::GroupNorm>().num_groups),
        span(std::min(channels, round_up(min_span_bytes * width / vector_bytes,
                                         std::lcm(group_channels, width)))),
        lanes(threads * width / span),
        spans(input->shape[0] * divide_up(channels, span)) {}

  const TensorDesc* input;
  Loop<1> pixels;
  int64_t width;
  int64_t channels;
  int64_t group_channels;
  int64_t span;
  int64_t lanes;
  int64_t spans;  ///< Of all images.
};

Support supports(const Case& problem) {
  const Tiling tiling(problem);
  const TensorDesc& input = problem.inputs[0];
  if (input.rank() < 3 || input.strides[1] != 1 || input.alignment < vector_bytes ||
      tiling.channels % tiling.width != 0 || tiling.pixels.rank > 1 || tiling.pixels.count == 1 ||
      tiling.pixels.inner_strides()[0] % tiling.width != 0 ||
      (input.shape[0] > 1 && input.strides[0] % tiling.width != 0)) {
    return Support::no("it takes channels-last images of aligned vectors");
  }
  if (tiling.lanes == 0 || tiling.pixels.count * tiling.channels >= 1 << 30 ||
      tiling.spans > INT32_MAX / max_slices) {
    return Support::no("a group is too wide, or an image too large");
  }
  return Support::yes();
}

/// A second launch pays if it gives idle SMs work, and saves each thread many loads.
std::vector<Choice> choices(const Case& problem, std::size_t /*most*/) {
  const Tiling tiling(problem);
  const int64_t loads = divide_up(tiling.pixels.count, tiling.lanes);
  const int64_t most = std::min(loads, max_slices);
  const auto slices_for = [&](int64_t blocks_per_sm, int64_t least_loads) {
    return std::clamp<int64_t>(std::min(blocks_per_sm * problem.gpu->multiprocessors / tiling.spans,
                                        divide_up(loads, least_loads)),
                               1, most);
  };
  return numbered_choices("slices", loads <= 3 * unroll ? 1 : slices_for(3, unroll),
                          {1, slices_for(1, 2 * unroll), slices_for(2, unroll),
                           slices_for(3, unroll), slices_for(6, 2)});
}

Prepared prepare(const Case& problem, const Choice& choice) {
  require_among(choices(problem, 0), choice);
  const Tiling tiling(problem);
  const int64_t slice = divide_up(tiling.pixels.count, choice.data[0]);
  const auto to_int = [](int64_t value) { return static_cast<int>(value); };
  const Params params{.channels = to_int(tiling.channels),
                      .group_channels = to_int(tiling.group_channels),
                      .span = to_int(tiling.span),
                      .spans = blocks_for(tiling.channels, tiling.span),
                      .lanes = to_int(tiling.lanes),
                      .pixels = to_int(tiling.pixels.count),
                      .slice = to_int(slice),
                      .slices = blocks_for(tiling.pixels.count, slice),
                      .batch_stride = tiling.input->strides[0],
                      .pixel_stride = tiling.pixels.inner_strides()[0],
                      .eps = static_cast<float>(problem.op.as<ops::GroupNorm>().eps),
                      .activation = problem.op.as<ops::FusedGroupNorm>().activation,
                      .weight = PerChannel::of(problem, 1),
                      .bias = PerChannel::of(problem, 2)};
  const int64_t groups = tiling.input->shape[0] * tiling.channels / tiling.group_channels;
  return prepared_launch<Params>(
      {with_float_type(tiling.input->dtype, []<class T>(T) { return &group_norm_nhwc<T>; }),
       blocks_for(tiling.spans * params.slices, 1), threads, 0, params},
      params.slices == 1 ? 0 : groups * params.slices * sizeof(Moments));
}

void launch(const Arguments& arguments, Stream stream) {
  const auto& launcher = arguments.data<Launcher<Params>>();
  Params params = launcher.params;
  params.input = arguments.inputs[0];
  params.weight.data = arguments.input<void>(1);
  params.bias.data = arguments.input<void>(2);
  params.output = arguments.outputs[0];
  params.partials = static_cast<Moments*>(arguments.scratch);
  if (params.slices > 1) {
    params.normalises = false;
    launcher.launch(params, arguments.dependent, stream);
    params.normalises = true;
    params.measures = false;
  }
  launcher.launch(params, arguments.dependent, stream);
}

}  // namespace

void add_nhwc_group_norm_kernel(KernelDefs& defs) {
  for (const std::string_view op : {ops::GroupNorm::name, ops::FusedGroupNorm::name}) {
    defs.push_back({.name = "cuda.group_norm_nhwc",
                    .op = std::string(op),
                    .priority = 10,
                    .supports = supports,
                    .choices = choices,
                    .prepare = prepare,
                    .launch = launch,
                    .in_place = true,
                    .dependent_launch = true});
  }
}

}  // namespace runner::cuda
