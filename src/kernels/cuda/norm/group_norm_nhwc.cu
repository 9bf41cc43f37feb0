#include <bit>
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
// - Statistics: threads sum the deviations from a group's origin, and their squares. The origin is
//   the median of three of the group's values, which keeps the digits of a mean far from 0. Then a
//   team of threads adds up each group's sums.
// - Launches: with one slice, the block goes on to normalise it. With several, a first launch
//   leaves their sums in the scratch, and a second adds those and normalises.
namespace runner::cuda {
namespace {

constexpr int threads = 256;
/// The loads that a thread has in flight. It keeps the first so many for normalising.
constexpr int unroll = 8;
/// Narrow spans give one launch more blocks. Wide ones read longer runs.
constexpr int64_t narrow_span_bytes = 32;
constexpr int64_t wide_span_bytes = 256;
/// A span ends within one vector's worth of groups after its least size.
constexpr int max_span_groups = wide_span_bytes / 2 + 8;
constexpr int64_t max_slices = 256;

struct Params {
  int channels = 0;
  Divisor group_channels{};
  Divisor span{};  ///< In channels. The last may be shorter.
  Divisor spans{};
  int lanes = 0;  ///< How many threads share a vector of channels.
  int pixels = 0;
  int slice = 0;  ///< In pixels. The last may be shorter.
  Divisor slices{};
  int team_bits = 0;  ///< The logarithm of how many threads add up a group.
  int64_t batch_stride = 0;
  int64_t pixel_stride = 0;
  float share = 0;  ///< 1 over the count of a group's values.
  float eps = 0;
  EpilogueActivation activation{};
  bool constant_terms = false;
  bool measures = true;
  bool normalises = true;
  PerChannel weight{}, bias{};
  const void* input = nullptr;
  void* output = nullptr;
  float2* partials = nullptr;  ///< [images, groups, slices + 1]
};

/// A block's slice and span.
template <class T>
class GroupNormBlock {
 public:
  static constexpr int width = vector_width<T>;
  using Vector = RawVector<T, width>;

  struct Shared {
    float2 sums[width][threads + 1];  ///< Of each thread's channels: deviations, and squares.
    alignas(vector_bytes) float2 terms[threads * width];  ///< Each channel's weight and bias.
    float origins[max_span_groups];
    float2 groups[max_span_groups];  ///< The mean, and 1 over the deviation.
  };

  __device__ GroupNormBlock(const Params& p, Shared& shared)
      : p_(p),
        shared_(shared),
        first_channel_(p.spans.remainder(block()) * p.span),
        span_(min(p.span, p.channels - first_channel_)),
        slice_(p.slices.remainder(p.spans.divide(block()))),
        image_(p.slices.divide(p.spans.divide(block()))),
        lane_(p.span.divide(thread() * width)),
        in_span_(p.span.remainder(thread() * width)),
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
    add_up_groups();
    if (!p_.normalises) return;
    __syncthreads();
    if (end_ > 0) normalise(kept);
  }

 private:
  static __device__ int block() { return static_cast<int>(blockIdx.x); }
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

  [[nodiscard]] __device__ int groups() const { return p_.group_channels.divide(span_); }
  /// A group's sums in the scratch. Its origin follows those of the slices.
  [[nodiscard]] __device__ float2* partials(int group) const {
    return p_.partials + (image_ * p_.group_channels.divide(p_.channels) +
                          p_.group_channels.divide(first_channel_) + group) *
                             (p_.slices + 1);
  }

  __device__ void choose_origins() const {
    if (thread() >= groups()) return;
    const T* first = static_cast<const T*>(p_.input) + image_ * p_.batch_stride + first_channel_ +
                     thread() * p_.group_channels;
    const auto sample = [&](int eighths) {
      return static_cast<float>(
          first[p_.pixels / 8 * eighths * p_.pixel_stride + p_.group_channels * eighths / 8]);
    };
    const float a = sample(1);
    const float b = sample(4);
    shared_.origins[thread()] = fmaxf(fminf(a, b), fminf(fmaxf(a, b), sample(6)));
  }

  __device__ void measure_channels(Vector (&kept)[unroll]) const {
    choose_origins();
    __syncthreads();
    float origin[width];
    float2 own[width];
#pragma unroll
    for (int e = 0; e < width; ++e) {
      origin[e] = shared_.origins[p_.group_channels.divide(in_span_ + e)];
      own[e] = {0, 0};
    }
    for_pixels(kept, [&](const Vector& vector, int /*pixel*/) {
#pragma unroll
      for (int e = 0; e < width; ++e) {
        const float deviation = vector[e] - origin[e];
        own[e].x += deviation;
        own[e].y += deviation * deviation;
      }
    });
    if (p_.normalises && end_ > lane_ + unroll * p_.lanes) load(lane_, kept);
#pragma unroll
    for (int e = 0; e < width; ++e) shared_.sums[e][thread()] = own[e];
    __syncthreads();
  }

  /// All groups are added up at once, each by a team of adjacent threads.
  __device__ void add_up_groups() const {
    const int group = thread() >> p_.team_bits;
    const int team = 1 << p_.team_bits;
    const bool is_real = group < groups();
    const float origin = !is_real      ? 0
                         : p_.measures ? shared_.origins[group]
                                       : partials(group)[p_.slices].x;
    const int terms = !is_real ? 0 : p_.measures ? p_.lanes * p_.group_channels : int{p_.slices};
    float2 total{0, 0};
#pragma unroll 8
    for (int i = thread() & (team - 1); i < terms; i += team) {
      const unsigned at = p_.group_channels.divide(i) * p_.span + group * p_.group_channels +
                          p_.group_channels.remainder(i);
      const float2 term = p_.measures ? shared_.sums[at % width][at / width] : partials(group)[i];
      total = {total.x + term.x, total.y + term.y};
    }
    for (int distance = team / 2; distance > 0; distance /= 2) {
      total.x += __shfl_xor_sync(all_lanes, total.x, distance);
      total.y += __shfl_xor_sync(all_lanes, total.y, distance);
    }
    if (!is_real || (thread() & (team - 1)) != 0) return;
    if (!p_.normalises) {
      partials(group)[slice_] = total;
      if (slice_ == 0) partials(group)[p_.slices].x = origin;
      return;
    }
    const float shift = total.x * p_.share;
    const float variance = total.y * p_.share - shift * shift;
    shared_.groups[group] = {origin + shift, rsqrtf((variance < 0 ? 0 : variance) + p_.eps)};
  }

  __device__ void normalise(Vector (&kept)[unroll]) const {
    float mean[width];
    float scale[width];
    float shift[width];
#pragma unroll
    for (int e = 0; e < width; ++e) {
      const float2 own = shared_.groups[p_.group_channels.divide(in_span_ + e)];
      mean[e] = own.x;
      scale[e] = shared_.terms[in_span_ + e].x * own.y;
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
  const bool is_small = narrow.pixels.count <= unroll / 2 * narrow.lanes;
  return numbered_choices(
      "slices",
      is_small ? 1 : slices_for(loads * wide.spans > 16L * problem.gpu->multiprocessors ? 2 : 1),
      {1, slices_for(1), slices_for(2), slices_for(4)});
}

Prepared prepare(const Case& problem, const Choice& choice) {
  require_among(choices(problem, 0), choice);
  const bool fills_gpu = 2 * Tiling(problem, wide_span_bytes).spans > problem.gpu->multiprocessors;
  const Tiling tiling(problem,
                      choice.data[0] > 1 || fills_gpu ? wide_span_bytes : narrow_span_bytes);
  const auto is_constant = [&](std::size_t i) {
    return !problem.has(i) || problem.inputs[i].constant;
  };
  const int64_t slice = divide_up(tiling.pixels.count, choice.data[0]);
  const auto to_int = [](int64_t value) { return static_cast<int>(value); };
  const Params params{.channels = to_int(tiling.channels),
                      .group_channels = Divisor(tiling.group_channels),
                      .span = Divisor(tiling.span),
                      .spans = Divisor(divide_up(tiling.channels, tiling.span)),
                      .lanes = to_int(tiling.lanes),
                      .pixels = to_int(tiling.pixels.count),
                      .slice = to_int(slice),
                      .slices = Divisor(divide_up(tiling.pixels.count, slice)),
                      .team_bits = std::countr_zero(std::bit_floor<unsigned>(std::min<int64_t>(
                          threads / (tiling.span / tiling.group_channels), warp_size))),
                      .batch_stride = tiling.input->strides[0],
                      .pixel_stride = tiling.pixels.inner_strides()[0],
                      .share = 1 / static_cast<float>(tiling.pixels.count * tiling.group_channels),
                      .eps = static_cast<float>(problem.op.as<ops::GroupNorm>().eps),
                      .activation = EpilogueActivation::of(problem.op),
                      .constant_terms = is_constant(1) && is_constant(2),
                      .weight = PerChannel::of(problem, 1),
                      .bias = PerChannel::of(problem, 2)};
  const int64_t groups = tiling.input->shape[0] * tiling.channels / tiling.group_channels;
  return prepared_launch<Params>(
      {with_float_type(tiling.input->dtype, []<class T>(T) { return &group_norm_nhwc<T>; }),
       blocks_for(tiling.spans * params.slices, 1), threads, 0, params},
      params.slices == 1 ? 0 : groups * (params.slices + 1) * sizeof(float2));
}

void launch(const Arguments& arguments, Stream stream) {
  const auto& launcher = arguments.data<Launcher<Params>>();
  Params params = launcher.params;
  params.input = arguments.inputs[0];
  params.weight.data = arguments.input<void>(1);
  params.bias.data = arguments.input<void>(2);
  params.output = arguments.outputs[0];
  params.partials = static_cast<float2*>(arguments.scratch);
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
