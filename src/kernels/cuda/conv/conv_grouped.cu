#include <numeric>

#include "src/kernels/cuda/conv/conv.cuh"
#include "src/kernels/cuda/primitives/divisor.cuh"
#include "src/kernels/cuda/primitives/raw_vector.cuh"

// cuda.conv_grouped: a grouped convolution on tensor cores, for groups of 4 to about 32 channels.
//
// - Tiles: a block takes up to 128 output pixels of one image, and a slab of adjacent groups.
// - Pipeline: a single stage. The block loads the patch of inputs under its tile and the slab's
//   filters into shared memory, long filters in several runs. It stages its results there to store
//   whole vectors. Several blocks share an SM.
// - Warps: a warp's task is 64 pixels x up to 32 filters of one group, so no product spans two
//   groups. K runs over taps and then channels, in quads of four channels, of which mma.sync takes
//   four.
namespace runner::cuda {
namespace {

constexpr int warps = 4;
constexpr int threads = warps * warp_size;
constexpr int task_pixels = 64;
constexpr int task_tiles = task_pixels / 16;
constexpr int element_bytes = 2;
constexpr int64_t max_shared_bytes = 96 * 1024;
constexpr int64_t max_filter_bytes = 24 * 1024;

struct Params : ConvAddresses {
  struct Axis {
    int in, out, stride, padding, dilation, in_stride;
    Divisor tile;  ///< Output pixels.
    Divisor tiles;
    Divisor patch;  ///< Input pixels under a tile.
  };

  Axis y{}, x{};
  int batch_stride = 0;
  int groups = 0;
  int group_inputs = 0;
  int group_outputs = 0;
  int slab = 0;  ///< In groups.
  Divisor slabs{};
  Divisor taps_across{};
  Divisor tap_quads{};
  int quads = 0;         ///< Of all taps.
  Divisor run_quads{};   ///< What shared memory holds of each filter. A multiple of 4.
  int filter_pitch = 0;  ///< In quads.
  Divisor filter_chunks{};
  // A pixel's channels in the patch and among the results, in vectors, and their pitch in bytes.
  Divisor input_vectors{}, output_vectors{};
  int input_pitch = 0;
  int output_pitch = 0;
  int results_offset = 0;
  int filters_offset = 0;
  int places_offset = 0;
  bool constant_filters = false;
  EpilogueActivation activation{};
};

template <class T, int filter_tiles>
class GroupedConvBlock {
 public:
  __device__ GroupedConvBlock(const Params& p, char* memory) : p_(p), memory_(memory) {
    const int tile = p.slabs.divide(static_cast<int>(blockIdx.x));
    first_group_ = p.slabs.remainder(static_cast<int>(blockIdx.x)) * p.slab;
    groups_ = min(p.slab, p.groups - first_group_);
    left_ = p.x.tiles.remainder(tile) * p.x.tile;
    top_ = p.y.tiles.remainder(p.x.tiles.divide(tile)) * p.y.tile;
    image_ = p.y.tiles.divide(p.x.tiles.divide(tile));
  }

  __device__ void run() const {
    for (int quad = thread(); quad < p_.quads; quad += threads) {
      const int tap = p_.tap_quads.divide(quad);
      const int pixel = p_.taps_across.divide(tap) * p_.y.dilation * p_.x.patch +
                        p_.taps_across.remainder(tap) * p_.x.dilation;
      places()[quad] = pixel * p_.input_pitch + p_.tap_quads.remainder(quad) * 4 * element_bytes;
    }
    if (!p_.constant_filters) wait_for_previous_kernel();
    load_filters(0);
    for (int i = thread(); i < groups_ * p_.group_outputs; i += threads) {
      const auto* given = static_cast<const T*>(p_.bias);
      biases()[i] = given != nullptr ? float{given[first_group_ * p_.group_outputs + i]} : 0;
    }
    // A warp keeps to the same pixels in all its tasks.
    const int parts = pixels() > task_pixels ? 2 : 1;
    const int first_pixel = thread() / warp_size % parts * task_pixels;
    Corners corners;
#pragma unroll
    for (int i = 0; i < 2 * task_tiles; ++i) {
      const int pixel = min(first_pixel + 8 * i + thread() % warp_size / 4, pixels() - 1);
      corners[i] = (p_.x.tile.divide(pixel) * p_.y.stride * p_.x.patch +
                    p_.x.tile.remainder(pixel) * p_.x.stride) *
                   p_.input_pitch;
    }
    begin_kernel();
    load_patch();
    for (int first = 0; first < groups_ * p_.filter_chunks; first += warps / parts) {
      const int task = first + thread() / warp_size / parts;
      const int group = p_.filter_chunks.divide(task);
      const int first_filter = p_.filter_chunks.remainder(task) * filter_tiles * 8;
      Accumulators acc;
#pragma unroll
      for (int i = 0; i < filter_tiles * task_tiles * 4; ++i)
        acc[i / 4 / task_tiles][i / 4 % task_tiles][i % 4] = 0;
      for (int quad = 0; quad < p_.quads; quad += p_.run_quads) {
        if (p_.run_quads < p_.quads && first + quad > 0) {
          __syncthreads();
          load_filters(quad);
          await_loads();
        }
        if (group < groups_) multiply(corners, group, first_filter, quad, acc);
      }
#pragma unroll
      for (int n = 0; n < filter_tiles; ++n) {
        const int filter = first_filter + 8 * n + thread() % 4 * 2;
        if (group < groups_ && filter < p_.group_outputs) {
          finish(reinterpret_cast<float (&)[4 * task_tiles]>(acc[n]),
                 first_pixel + thread() % warp_size / 4, group * p_.group_outputs + filter);
        }
      }
    }
    __syncthreads();
    store_results();
  }

 private:
  /// The offsets of a thread's windows in the patch.
  using Corners = int[2 * task_tiles];
  using Accumulators = float[filter_tiles][task_tiles][4];

  static __device__ int thread() { return static_cast<int>(threadIdx.x); }
  [[nodiscard]] __device__ int pixels() const { return p_.y.tile * p_.x.tile; }
  /// Each quad's offset from a window's corner in the patch.
  [[nodiscard]] __device__ int* places() const {
    return reinterpret_cast<int*>(memory_ + p_.places_offset);
  }

  [[nodiscard]] __device__ float* biases() const {
    return reinterpret_cast<float*>(places() + p_.quads);
  }
  [[nodiscard]] __device__ uint2* filters() const {
    return reinterpret_cast<uint2*>(memory_ + p_.filters_offset);
  }

  /// The offset of the slab's first result for a pixel of the tile, or -1 if there is no such
  /// pixel.
  [[nodiscard]] __device__ int output_offset(int pixel) const {
    const int y = top_ + p_.x.tile.divide(pixel);
    const int x = left_ + p_.x.tile.remainder(pixel);
    const bool is_real = pixel < pixels() && y < p_.y.out && x < p_.x.out;
    return is_real ? (((image_ * p_.y.out + y) * p_.x.out + x) * p_.groups + first_group_) *
                         p_.group_outputs
                   : -1;
  }

  __device__ void load_patch() const {
    const T* image =
        static_cast<const T*>(p_.input) + image_ * p_.batch_stride + first_group_ * p_.group_inputs;
    for (int i = thread(); i < p_.y.patch * p_.x.patch * p_.input_vectors; i += threads) {
      const int pixel = p_.input_vectors.divide(i);
      const int vector = p_.input_vectors.remainder(i);
      const unsigned y = top_ * p_.y.stride - p_.y.padding + p_.x.patch.divide(pixel);
      const unsigned x = left_ * p_.x.stride - p_.x.padding + p_.x.patch.remainder(pixel);
      const bool valid =
          y < p_.y.in + 0U && x < p_.x.in + 0U && vector * 8 < groups_ * p_.group_inputs;
      cp_async(memory_ + pixel * p_.input_pitch + vector * vector_bytes,
               image + (valid ? y * p_.y.in_stride + x * p_.x.in_stride + vector * 8 : 0), valid);
    }
    await_loads();
  }

  static __device__ void await_loads() {
    cp_async_commit();
    cp_async_wait<0>();
    __syncthreads();
  }

  /// Loads a run of each filter. The quads that pad the last step are zeros.
  __device__ void load_filters(int first_quad) const {
    const uint2* slab =
        static_cast<const uint2*>(p_.weight) + first_group_ * p_.group_outputs * p_.quads;
    for (int i = thread(); i < groups_ * p_.group_outputs * p_.run_quads; i += threads) {
      const int filter = p_.run_quads.divide(i);
      const int quad = p_.run_quads.remainder(i);
      const bool valid = first_quad + quad < p_.quads;
      cp_async_small<sizeof(uint2)>(filters() + filter * p_.filter_pitch + quad,
                                    slab + (valid ? filter * p_.quads + first_quad + quad : 0),
                                    valid);
    }
  }

  /// Adds the products of the run of quads from `first_quad` on.
  __device__ void multiply(const Corners& corners, int group, int first_filter, int first_quad,
                           Accumulators& acc) const {
    const uint2* own[filter_tiles];
#pragma unroll
    for (int n = 0; n < filter_tiles; ++n) {
      const int filter = min(first_filter + 8 * n + thread() % warp_size / 4, p_.group_outputs - 1);
      own[n] = filters() + (group * p_.group_outputs + filter) * p_.filter_pitch + thread() % 4;
    }
#pragma unroll 2
    for (int done = 0; done < min(p_.quads - first_quad, p_.run_quads); done += 4) {
      const int quad = first_quad + done + thread() % 4;
      const char* place =
          memory_ + places()[min(quad, p_.quads - 1)] + group * p_.group_inputs * element_bytes;
      // The padding is zeros on this side too, since 0 times a real pixel may be NaN.
      const auto pixel = [&](int i) {
        return quad < p_.quads ? *reinterpret_cast<const uint2*>(place + corners[i]) : uint2{};
      };
      uint2 b[filter_tiles];
#pragma unroll
      for (int n = 0; n < filter_tiles; ++n) b[n] = own[n][done];
#pragma unroll
      for (int m = 0; m < task_tiles; ++m) {
        const uint2 upper = pixel(2 * m);
        const uint2 lower = pixel(2 * m + 1);
#pragma unroll
        for (int n = 0; n < filter_tiles; ++n)
          mma<T>(acc[n][m], {upper.x, lower.x, upper.y, lower.y}, b[n].x, b[n].y);
      }
    }
  }

  /// The epilogue for two adjacent filters of the slab, at every eighth pixel from `first_pixel`
  /// on.
  __device__ void finish(float (&values)[4 * task_tiles], int first_pixel, int filter) const {
    using Pair = RawVector<T, 2>;
    const auto add = [&](int i, const auto& terms) {
      values[2 * i] += terms[0];
      values[2 * i + 1] += terms[1];
    };
    const float bias[2]{biases()[filter], biases()[filter + 1]};
#pragma unroll
    for (int i = 0; i < 2 * task_tiles; ++i) add(i, bias);
    if (p_.residual != nullptr) {
#pragma unroll
      for (int i = 0; i < 2 * task_tiles; ++i) {
        const int offset = output_offset(first_pixel + 8 * i);
        if (offset >= 0) add(i, Pair::load(static_cast<const T*>(p_.residual) + offset + filter));
      }
    }
    activate(p_.activation, values);
#pragma unroll
    for (int i = 0; i < 2 * task_tiles; ++i) {
      char* result = memory_ + p_.results_offset + (first_pixel + 8 * i) * p_.output_pitch +
                     filter * element_bytes;
      if (first_pixel + 8 * i < pixels())
        *reinterpret_cast<Word*>(result) = pack_pair<T>(values[2 * i], values[2 * i + 1]);
    }
  }

  __device__ void store_results() const {
    for (int i = thread(); i < pixels() * p_.output_vectors; i += threads) {
      const int pixel = p_.output_vectors.divide(i);
      const int vector = p_.output_vectors.remainder(i);
      const int offset = output_offset(pixel);
      if (offset < 0 || vector * 8 >= groups_ * p_.group_outputs) continue;
      *reinterpret_cast<uint4*>(static_cast<T*>(p_.output) + offset + vector * 8) =
          *reinterpret_cast<const uint4*>(memory_ + p_.results_offset + pixel * p_.output_pitch +
                                          vector * vector_bytes);
    }
  }

  const Params& p_;
  char* memory_;
  int first_group_, groups_, left_, top_, image_;
};

template <class T, int filter_tiles>
__global__ void __launch_bounds__(threads, 4) grouped_conv(const __grid_constant__ Params p) {
  extern __shared__ __align__(vector_bytes) char grouped_memory[];
  GroupedConvBlock<T, filter_tiles>(p, grouped_memory).run();
}

/// A tile of about `pixels`, and a slab of about `channels`.
struct Tiling {
  Tiling(const ConvShape& shape, int64_t wanted_pixels, int64_t wanted_channels)
      : pixels(wanted_pixels), channels(wanted_channels) {
    const auto even_part = [](int64_t whole, int64_t most) {
      return divide_up(whole, divide_up(whole, most));
    };
    const auto reach = [](const ConvShape::Axis& axis, int64_t tile, int64_t taps) {
      return std::min((tile - 1) * axis.stride + (taps - 1) * axis.dilation + 1, max_shared_bytes);
    };
    width = even_part(shape.output.width, std::max<int64_t>(16, pixels / shape.output.height));
    height = even_part(shape.output.height, pixels / width);
    patch_width = reach(shape.x, width, shape.weight.width);
    patch_height = reach(shape.y, height, shape.weight.height);
    const int64_t whole_vectors =
        8 / std::gcd(std::gcd(shape.group_inputs, shape.group_outputs), 8);
    slab = std::min(round_up(std::max<int64_t>(channels / shape.group_inputs, 1), whole_vectors),
                    shape.groups);
    // An odd number of sectors, or of vectors, spreads a warp's pixels over the banks.
    const auto odd_multiple = [](int64_t bytes, int64_t unit) {
      return (divide_up(bytes, unit) | 1) * unit;
    };
    input_pitch =
        odd_multiple(slab * shape.group_inputs * element_bytes,
                     shape.group_inputs >= 16 && shape.x.stride % 2 == 1 ? 32 : vector_bytes);
    output_pitch = odd_multiple(slab * shape.group_outputs * element_bytes, vector_bytes);
    results_offset = std::min(patch_height * patch_width, max_shared_bytes) * input_pitch;
    const int64_t filters = slab * shape.group_outputs;
    const int64_t steps = divide_up<int64_t>(shape.gemm_k(), 16);
    run_quads = 4 * even_part(steps, std::max<int64_t>(max_filter_bytes / 32 / filters, 1));
    filter_pitch = odd_multiple(run_quads, 4);
    filters_offset = results_offset + height * width * output_pitch;
    places_offset = filters_offset + filters * filter_pitch * 4 * element_bytes;
    shared_bytes = places_offset + (shape.gemm_k() / 4 + filters) * 4;
    blocks = shape.output.batch * divide_up(shape.output.height, height) *
             divide_up(shape.output.width, width) * divide_up(shape.groups, slab);
  }

  [[nodiscard]] Choice choice() const {
    return {text("pixels{}_channels{}", pixels, channels), {pixels, channels}};
  }

  int64_t pixels, channels, width, height, patch_width, patch_height, slab;
  int64_t input_pitch, output_pitch, run_quads, filter_pitch;
  int64_t results_offset, filters_offset, places_offset, shared_bytes, blocks;
};

/// The largest come first, provided that four blocks fit on an SM, and that there are that many.
std::vector<Tiling> tilings(const ConvShape& shape, const GpuInfo& gpu) {
  std::vector<Tiling> all;
  for (const auto& [pixels, channels] : {std::pair(128, 64), {128, 32}, {64, 64}, {64, 32}}) {
    const Tiling tiling(shape, pixels, channels);
    if (tiling.shared_bytes <= max_shared_bytes) all.push_back(tiling);
  }
  std::ranges::stable_sort(all, {}, [&](const Tiling& tiling) {
    return std::pair(std::max<int64_t>(tiling.shared_bytes, 56 * 1024),
                     -std::min<int64_t>(tiling.blocks, 2L * gpu.multiprocessors));
  });
  return all;
}

Support supports(const Case& problem) {
  const ConvShape shape(problem);
  if (problem.inputs[0].dtype == DType::f32 || shape.transposed || shape.groups == 1 ||
      shape.input.count() == 0 || !fits_32_bits(problem))
    return Support::no("it takes a grouped forward convolution in 16 bits");
  if (shape.group_inputs % 4 != 0 || shape.group_outputs % 2 != 0 ||
      shape.input.channels % 8 != 0 || shape.output.channels % 8 != 0)
    return Support::no("it takes channels in multiples of 8, and of 4 in each group");
  if (tilings(shape, *problem.gpu).empty())
    return Support::no("its patches do not fit in shared memory");
  if (!shape.input.has_vectors_of(8) || problem.inputs[0].alignment < vector_bytes)
    return after_channels_last_copy(problem, 0);
  Support support = with_packed_operands(problem);
  // Wide groups are whole GEMMs, which cuda.conv_general runs better.
  support.reluctant = std::min(shape.group_inputs, shape.group_outputs) > 32;
  return support;
}

std::vector<Choice> choices(const Case& problem, std::size_t /*most*/) {
  std::vector<Choice> all;
  for (const Tiling& tiling : tilings(ConvShape(problem), *problem.gpu))
    all.push_back(tiling.choice());
  return all;
}

Prepared prepare(const Case& problem, const Choice& choice) {
  require_among(choices(problem, 0), choice);
  const ConvShape shape(problem);
  const Tiling tiling(shape, choice.data[0], choice.data[1]);
  const auto to_int = [](int64_t value) { return static_cast<int>(value); };
  const auto axis = [&](const ConvShape::Axis& own, int64_t Image::* size, int64_t stride,
                        int64_t tile, int64_t patch) {
    return Params::Axis{to_int(shape.input.*size),
                        to_int(shape.output.*size),
                        to_int(own.stride),
                        to_int(own.padding),
                        to_int(own.dilation),
                        to_int(stride),
                        Divisor(tile),
                        Divisor(divide_up(shape.output.*size, tile)),
                        Divisor(patch)};
  };
  const int64_t chunks = divide_up<int64_t>(shape.group_outputs, 32);
  const int64_t filter_tiles = divide_up(shape.group_outputs, 8 * chunks);
  const Params p{
      {},
      axis(shape.y, &Image::height, shape.input.y_stride, tiling.height, tiling.patch_height),
      axis(shape.x, &Image::width, shape.input.x_stride, tiling.width, tiling.patch_width),
      to_int(shape.input.n_stride),
      to_int(shape.groups),
      to_int(shape.group_inputs),
      to_int(shape.group_outputs),
      to_int(tiling.slab),
      Divisor(divide_up(shape.groups, tiling.slab)),
      Divisor(shape.weight.width),
      Divisor(shape.group_inputs / 4),
      to_int(shape.gemm_k() / 4),
      Divisor(tiling.run_quads),
      to_int(tiling.filter_pitch),
      Divisor(chunks),
      Divisor(tiling.slab * shape.group_inputs / 8),
      Divisor(tiling.slab * shape.group_outputs / 8),
      to_int(tiling.input_pitch),
      to_int(tiling.output_pitch),
      to_int(tiling.results_offset),
      to_int(tiling.filters_offset),
      to_int(tiling.places_offset),
      has_constant_filters(problem),
      shape.activation};
  const auto kernel = with_half_type(problem.inputs[0].dtype, [&]<class T>(T) {
    return std::array{grouped_conv<T, 1>, grouped_conv<T, 2>, grouped_conv<T, 3>,
                      grouped_conv<T, 4>}
        .at(filter_tiles - 1);
  });
  return prepared_launch<Params>({kernel, static_cast<unsigned>(tiling.blocks), threads,
                                  static_cast<std::size_t>(tiling.shared_bytes), p});
}

}  // namespace

void add_grouped_conv_kernel(KernelDefs& defs) {
  add_for_convolutions(
      defs,
      own_kernel<Params>(
          "cuda.conv_grouped", "",
          {.priority = 33, .supports = supports, .choices = choices, .prepare = prepare}),
      false);
}

}  // namespace runner::cuda
