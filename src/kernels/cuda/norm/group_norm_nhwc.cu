#include <numeric>

#include "runner/ops/vision.h"
#include "src/base/loop.h"
#include "src/kernels/cuda/norm/channel_terms.cuh"
#include "src/kernels/cuda/primitives/activate.cuh"
#include "src/kernels/cuda/primitives/divisor.cuh"
#include "src/kernels/cuda/primitives/launch.cuh"
#include "src/kernels/cuda/primitives/raw_vector.cuh"

// cuda.group_norm_nhwc: group norm and its activation on channels-last images, with any number of
// channels in a group.
//
// - Tiles: a block takes a slice of one image's pixels, and a span of channels that is both whole
//   groups and whole vectors. Each thread keeps one vector of channels, and strides over the
//   pixels.
// - Statistics: threads sum each channel's deviations from its first pixel in the slice, and their
//   squares. That keeps the digits of a mean far from 0. Then a warp merges each group's moments.
// - Launches: with one slice, the block goes on to normalise it. With several, a first launch
// leaves
//   their moments in the scratch, and a second merges those and normalises.
namespace runner::cuda {
namespace {

constexpr int threads = 256;
constexpr int warps = threads / warp_size;
/// The loads that a thread has in flight. It keeps the first so many for normalising.
constexpr int unroll = 8;
/// Narrow spans give one launch more blocks. Wide ones read longer runs.
constexpr int64_t narrow_span_bytes = 32;
constexpr int64_t wide_span_bytes = 256;
/// A span ends within one vector's worth of groups after its least size.
constexpr int max_span_groups = wide_span_bytes / 2 + 8;
constexpr int64_t max_slices = 256;

/// A mean, and the sum of the squared deviations from it.
struct alignas(8) Moments {
  float mean;
  float squares;
};

struct Params {
  int channels = 0;
  Divisor group_channels{};
  int span = 0;  ///< In channels. The last may be shorter.
  unsigned spans = 0;
  int lanes = 0;  ///< How many threads share a vector of channels.
  int pixels = 0;
  int slice = 0;  ///< In pixels. The last may be shorter.
  unsigned slices = 0;
  int64_t batch_stride = 0;
  int64_t pixel_stride = 0;
  float eps = 0;
  EpilogueActivation activation{};
  bool constant_terms = false;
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

/// A block's slice and span.
template <class T>
class GroupNormBlock {
 public:
  static constexpr int width = vector_width<T>;
  using Vector = RawVector<T, width>;

  struct Shared {
    /// [lanes, span]: sums of deviations and of their squares. Later the first row holds moments.
    alignas(vector_bytes) Moments channels[threads * width];
    float origins[threads * width];
    alignas(vector_bytes) float2 terms[threads * width];  ///< Each channel's weight and bias.
    Moments groups[max_span_groups];
  };

  __device__ GroupNormBlock(const Params& p, Shared& shared)
      : p_(p),
        shared_(shared),
        first_channel_(static_cast<int>(blockIdx.x % p.spans) * p.span),
        span_(min(p.span, p.channels - first_channel_)),
        slice_(static_cast<int>(blockIdx.x / p.spans % p.slices)),
        image_(blockIdx.x / p.spans / p.slices),
        lane_(thread() * width / p.span),
        in_span_(thread() * width % p.span),
        end_(lane_ < p.lanes && in_span_ < span_ ? pixels_in(slice_) : 0),
        input_(static_cast<const T*>(p.input) + image_ * p.batch_stride + first_channel_ +
               in_span_ + int64_t{slice_} * p.slice * p.pixel_stride) {}

  __device__ void run() const {
    Vector kept[unroll];
    if (p_.normalises && p_.constant_terms) load_terms();
    begin_kernel();
    load(lane_, kept);
    if (p_.normalises && !p_.constant_terms) load_terms();
    if (p_.measures) measure_channels(kept);
    merge_groups();
    if (!p_.normalises) return;
    __syncthreads();
    if (end_ > 0) normalise(kept);
  }

 private:
  static __device__ int thread() { return static_cast<int>(threadIdx.x); }
  [[nodiscard]] __device__ int pixels_in(int slice) const {
    return min(p_.slice, p_.pixels - slice * p_.slice);
  }

  __device__ void load(int first, Vector (&vectors)[unroll]) const {
#pragma unroll
    for (int u = 0; u < unroll; ++u) {
      const int pixel = first + u * p_.lanes;
      if (pixel < end_) vectors[u] = Vector::load(input_ + pixel * p_.pixel_stride);
    }
  }

  /// Calls `visit(vector, pixel)` for each of the thread's pixels, of which `vectors` has the
  /// first.
  template <class Visitor>
  __device__ void for_pixels(Vector (&vectors)[unroll], const Visitor& visit) const {
#pragma unroll 1
    for (int first = lane_; first < end_; first += unroll * p_.lanes) {
      if (first != lane_) load(first, vectors);
#pragma unroll
      for (int u = 0; u < unroll; ++u) {
        if (first + u * p_.lanes < end_) visit(vectors[u], first + u * p_.lanes);
      }
    }
  }

  __device__ void load_terms() const {
    for (int c = thread(); c < span_; c += threads)
      shared_.terms[c] = {p_.weight.at(first_channel_ + c, 1), p_.bias.at(first_channel_ + c, 0)};
  }

  __device__ void measure_channels(Vector (&kept)[unroll]) const {
    Vector origin{};
    if (end_ > 0) origin = Vector::load(input_);
    Moments own[width]{};
    for_pixels(kept, [&](const Vector& vector, int /*pixel*/) {
#pragma unroll
      for (int e = 0; e < width; ++e) {
        const float deviation = vector[e] - origin[e];
        own[e].mean += deviation;
        own[e].squares += deviation * deviation;
      }
    });
    if (p_.normalises && end_ > lane_ + unroll * p_.lanes) load(lane_, kept);
#pragma unroll
    for (int e = 0; e < width; ++e) {
      shared_.channels[thread() * width + e] = own[e];
      if (lane_ == 0) shared_.origins[in_span_ + e] = origin[e];
    }
    __syncthreads();
    const auto pixels = static_cast<float>(pixels_in(slice_));
    for (int c = thread(); c < span_; c += threads) {
      Moments sums{};
#pragma unroll 8
      for (int lane = 0; lane < p_.lanes; ++lane) {
        sums.mean += shared_.channels[lane * p_.span + c].mean;
        sums.squares += shared_.channels[lane * p_.span + c].squares;
      }
      const float shift = sums.mean / pixels;
      const float squares = sums.squares - shift * sums.mean;
      shared_.channels[c] = {shared_.origins[c] + shift, squares < 0 ? 0 : squares};
    }
    __syncthreads();
  }

  __device__ void merge_groups() const {
    const int pixels = p_.measures ? pixels_in(slice_) : p_.pixels;
    const float count = static_cast<float>(pixels) * static_cast<float>(p_.group_channels);
    for (int group = thread() / warp_size; group * p_.group_channels < span_; group += warps) {
      Moments* partials =
          p_.partials +
          ((image_ * p_.channels + first_channel_) / p_.group_channels + group) * p_.slices;
      const auto of_channel = [&](int i) {
        return Part{pixels, shared_.channels[group * p_.group_channels + i]};
      };
      const auto of_slice = [&](int i) {
        return Part{pixels_in(i) * p_.group_channels, partials[i]};
      };
      const Moments merged = p_.measures ? merge(p_.group_channels, count, of_channel)
                                         : merge(static_cast<int>(p_.slices), count, of_slice);
      if (thread() % warp_size == 0)
        (p_.normalises ? shared_.groups[group] : partials[slice_]) = merged;
    }
  }

  __device__ void normalise(Vector (&kept)[unroll]) const {
    const float share =
        __frcp_rn(static_cast<float>(p_.pixels) * static_cast<float>(p_.group_channels));
    float mean[width];
    float scale[width];
    float shift[width];
#pragma unroll
    for (int e = 0; e < width; ++e) {
      const Moments own = shared_.groups[p_.group_channels.divide(in_span_ + e)];
      mean[e] = own.mean;
      scale[e] = shared_.terms[in_span_ + e].x * rsqrtf(own.squares * share + p_.eps);
      shift[e] = shared_.terms[in_span_ + e].y;
    }
    T* output = static_cast<T*>(p_.output) +
                (image_ * p_.pixels + int64_t{slice_} * p_.slice) * p_.channels + first_channel_ +
                in_span_;
    for_pixels(kept, [&](const Vector& vector, int pixel) {
      float values[width];
#pragma unroll
      for (int e = 0; e < width; ++e) values[e] = (vector[e] - mean[e]) * scale[e] + shift[e];
      activate(p_.activation, values);
      Vector::of(values).store(output + pixel * p_.channels);
    });
  }

  const Params& p_;
  Shared& shared_;
  int first_channel_;
  int span_;
  int slice_;
  int64_t image_;
  int lane_;
  int in_span_;
  int end_;  ///< The slice's pixels, or 0 for a thread without any.
  const T* input_;
};

template <class T>
__global__ void __launch_bounds__(threads, 2) group_norm_nhwc(const __grid_constant__ Params p) {
  __shared__ typename GroupNormBlock<T>::Shared shared;
  GroupNormBlock<T>(p, shared).run();
}

struct Tiling {
  Tiling(const Case& problem, int64_t span_bytes)
      : input(&problem.inputs[0]),
        pixels(axes_loop<1>({input}, 2, input->rank())),
        width(static_cast<int64_t>(vector_bytes / size_of(input->dtype))),
        channels(input->shape[1]),
        group_channels(channels / problem.op.as<ops::GroupNorm>().num_groups),
        span(std::min(channels, round_up(span_bytes * width / vector_bytes,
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
  const Tiling tiling(problem, narrow_span_bytes);
  const TensorDesc& input = problem.inputs[0];
  if (input.rank() < 3 || input.strides[1] != 1 || input.alignment < vector_bytes ||
      tiling.channels % tiling.width != 0 || tiling.pixels.rank > 1 || tiling.pixels.count == 1 ||
      tiling.pixels.inner_strides()[0] % tiling.width != 0 ||
      (input.shape[0] > 1 && input.strides[0] % tiling.width != 0)) {
    return Support::no("it takes channels-last images of aligned vectors");
  }
  if (Tiling(problem, wide_span_bytes).lanes == 0 ||
      tiling.pixels.count * tiling.channels >= 1 << 30 || tiling.spans > INT32_MAX / max_slices) {
    return Support::no("a group is too wide, or an image too large");
  }
  return Support::yes();
}

/// A second launch pays if it gives idle SMs work, and saves each thread many loads.
std::vector<Choice> choices(const Case& problem, std::size_t /*most*/) {
  const Tiling narrow(problem, narrow_span_bytes);
  const Tiling wide(problem, wide_span_bytes);
  const int64_t loads = divide_up(wide.pixels.count, wide.lanes);
  const auto slices_for = [&](int64_t blocks_per_sm) {
    const int64_t slices = blocks_per_sm * problem.gpu->multiprocessors / wide.spans;
    return std::clamp<int64_t>(slices, 1, std::min(loads, max_slices));
  };
  const bool is_small = narrow.pixels.count <= unroll * narrow.lanes;
  return numbered_choices(
      "slices",
      is_small ? 1 : slices_for(loads * wide.spans > 16L * problem.gpu->multiprocessors ? 2 : 1),
      {1, slices_for(1), slices_for(2), slices_for(4)});
}

Prepared prepare(const Case& problem, const Choice& choice) {
  require_among(choices(problem, 0), choice);
  const bool fills_gpu = Tiling(problem, wide_span_bytes).spans >= problem.gpu->multiprocessors;
  const Tiling tiling(problem,
                      choice.data[0] > 1 || fills_gpu ? wide_span_bytes : narrow_span_bytes);
  const auto is_constant = [&](std::size_t i) {
    return !problem.has(i) || problem.inputs[i].constant;
  };
  const int64_t slice = divide_up(tiling.pixels.count, choice.data[0]);
  const auto to_int = [](int64_t value) { return static_cast<int>(value); };
  const Params params{.channels = to_int(tiling.channels),
                      .group_channels = Divisor(tiling.group_channels),
                      .span = to_int(tiling.span),
                      .spans = blocks_for(tiling.channels, tiling.span),
                      .lanes = to_int(tiling.lanes),
                      .pixels = to_int(tiling.pixels.count),
                      .slice = to_int(slice),
                      .slices = blocks_for(tiling.pixels.count, slice),
                      .batch_stride = tiling.input->strides[0],
                      .pixel_stride = tiling.pixels.inner_strides()[0],
                      .eps = static_cast<float>(problem.op.as<ops::GroupNorm>().eps),
                      .activation = EpilogueActivation::of(problem.op),
                      .constant_terms = is_constant(1) && is_constant(2),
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
