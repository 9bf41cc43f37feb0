#include "src/kernels/cuda/conv/conv.cuh"
#include "src/kernels/cuda/primitives/non_finite.cuh"

// cuda.conv_narrow: a tensor-core convolution of up to four input channels, such as a network's
// first layer.
//
// - Tiles: a persistent block keeps 64 filters in shared memory, and loops over output tiles of 8 x
//   16 pixels. The single row of a 1-D convolution is folded into rows of 16.
// - Pipeline: a single stage. The block loads a tile's input patch into shared memory, padded to
//   four channels so that one K step of mma.sync covers four taps. Up to four blocks per SM overlap
//   each other's loads.
// - Warps: all 4 warps load, and each computes two rows of the tile for all 64 filters.
namespace runner::cuda {
namespace {

constexpr int max_channels = 4;
constexpr int warps = 4;
constexpr int threads = warps * warp_size;
constexpr int blocks_per_sm = 4;
constexpr int warp_rows = 2;
constexpr int tile_height = warps * warp_rows;
constexpr int tile_width = 16;
constexpr int block_filters = 64;
/// How many pixels, or K steps of filters, a thread has in flight.
constexpr int unroll = 7;
constexpr int64_t max_shared_bytes = 96 * 1024;

struct Geometry {
  explicit Geometry(const ConvShape& shape)
      : is_folded(shape.output.height == 1 && shape.weight.height == 1 && shape.y.padding == 0),
        steps(divide_up<int64_t>(shape.taps(), 4)),
        patch_height(is_folded ? tile_height : reach(shape.y, tile_height, shape.weight.height)),
        patch_width(reach(shape.x, tile_width, shape.weight.width)) {}

  static int64_t reach(const ConvShape::Axis& axis, int64_t pixels, int64_t taps) {
    return std::min((pixels - 1) * axis.stride + (taps - 1) * axis.dilation + 1, max_shared_bytes);
  }

  /// Room for the filters, each tap's offset in the patch, the patch, and a patch of zeros.
  [[nodiscard]] int64_t shared_bytes() const {
    return steps * 4 * (block_filters * sizeof(uint2) + sizeof(int)) +
           2 * patch_height * patch_width * sizeof(uint2);
  }

  bool is_folded;
  int64_t steps, patch_height, patch_width;
};

struct Params : ConvAddresses {
  ConvShape shape;
  bool is_folded = false;
  int steps = 0;
  int patch_width = 0;
  int patch_height = 0;
  int tiles_x = 0;
  int tiles_y = 0;
  int filter_tiles = 0;
  bool constant_filters = false;
  std::uint32_t* non_finite = nullptr;
};

/// Reads the four channels of a pixel, with zeros for absent ones. It has no branch, so that the
/// loads of many calls overlap.
class PixelReader {
 public:
  __device__ PixelReader(const void* data, int channels, int stride)
      : low_(channels > 1 ? ~0U : 0xffffU),
        high_(channels > 3   ? ~0U
              : channels > 2 ? 0xffffU
                             : 0) {
#pragma unroll
    for (int c = 0; c < max_channels; ++c) {
      planes_[c] = static_cast<const std::uint16_t*>(data) + min(c, channels - 1) * stride;
    }
  }

  /// Gives all zeros unless `valid`.
  __device__ uint2 operator()(unsigned offset, bool valid) const {
    const unsigned at = valid ? offset : 0;
    return {__byte_perm(planes_[0][at], planes_[1][at], 0x5410) & (valid ? low_ : 0),
            __byte_perm(planes_[2][at], planes_[3][at], 0x5410) & (valid ? high_ : 0)};
  }

 private:
  const std::uint16_t* planes_[max_channels];
  Word low_, high_;
};

__device__ int to_int(int64_t value) { return static_cast<int>(value); }

/// The filters are the MMA's A operand, and are stored as [K step][tile of 16][lane]. Their order
/// gives each thread eight adjacent output channels.
__device__ void load_filters(const Params& p, int first_filter, uint4* filters) {
  const int taps = to_int(p.shape.taps());
  const int channels = to_int(p.shape.input.channels);
  const int filter = first_filter + threadIdx.x % warp_size / 4 * 8 + threadIdx.x / warp_size * 2;
  const PixelReader read(p.weight, channels, 1);
  for (int first = 0; first < p.steps; first += unroll) {
    uint4 values[unroll];
#pragma unroll
    for (int u = 0; u < unroll; ++u) {
      const int tap = (first + u) * 4 + threadIdx.x % 4;
      const bool real = tap < taps && filter < to_int(p.shape.output.channels);
      const uint2 even = read((filter * taps + tap) * channels, real);
      const uint2 odd = read(((filter + 1) * taps + tap) * channels, real);
      values[u] = {even.x, odd.x, even.y, odd.y};
    }
#pragma unroll
    for (int u = 0; u < unroll; ++u) {
      if (first + u < p.steps) filters[(first + u) * threads + threadIdx.x] = values[u];
    }
  }
}

/// Loads the patch of the tile whose first result is at (n, top, left). A thread keeps to one
/// column.
__device__ void load_patch(const Params& p, int n, int top, int left, int own_row, uint2* patch) {
  const Image& input = p.shape.input;
  const PixelReader read(p.input, to_int(input.channels), to_int(input.c_stride));
  const int rows = threads / p.patch_width;
  const int column = threadIdx.x - own_row * p.patch_width;
  // What one row of the patch advances by.
  const unsigned down = p.is_folded ? 0 : 1;
  const unsigned across = p.is_folded ? tile_width * to_int(p.shape.x.stride) : 0;
  const unsigned first_y = top * to_int(p.shape.y.stride) - to_int(p.shape.y.padding);
  const unsigned first_x = left * to_int(p.shape.x.stride) - to_int(p.shape.x.padding) + column;
  const unsigned start = n * to_int(input.n_stride);
  for (int row = own_row; own_row < rows && row < p.patch_height; row += unroll * rows) {
    uint2 values[unroll];
#pragma unroll
    for (int u = 0; u < unroll; ++u) {
      const unsigned y = first_y + (row + u * rows) * down;
      const unsigned x = first_x + (row + u * rows) * across;
      values[u] =
          read(start + y * to_int(input.y_stride) + x * to_int(input.x_stride),
               y < static_cast<unsigned>(input.height) && x < static_cast<unsigned>(input.width));
    }
#pragma unroll
    for (int u = 0; u < unroll; ++u) {
      if (row + u * rows < p.patch_height)
        patch[(row + u * rows) * p.patch_width + column] = values[u];
    }
  }
}

template <class T, bool marks>
__global__ void __launch_bounds__(threads, blocks_per_sm)
    few_channel_conv(const __grid_constant__ Params p) {
  extern __shared__ uint4 filters[];
  int* tap_places = reinterpret_cast<int*>(filters + p.steps * threads);
  auto* patch = reinterpret_cast<uint2*>(tap_places + p.steps * 4);
  const ConvShape& shape = p.shape;
  const int height = to_int(shape.output.height);
  const int width = to_int(shape.output.width);
  const int outputs = to_int(shape.output.channels);
  const int patch_pixels = p.patch_height * p.patch_width;
  const int lane = threadIdx.x % warp_size;
  const int first_row = threadIdx.x / warp_size * warp_rows;
  const int first_filter = blockIdx.x % p.filter_tiles * block_filters;
  const int channel = first_filter + lane / 4 * 8;

  if (!p.constant_filters) wait_for_previous_kernel();
  const Pack<T, 8> bias = load_channels<T>(p.bias, channel, p.bias != nullptr && channel < outputs);
  load_filters(p, first_filter, filters);
  // The taps that pad the last K step read zeros, since 0 times a real pixel may be NaN.
  for (int i = threadIdx.x; i < patch_pixels; i += threads) patch[patch_pixels + i] = {};
  for (int tap = threadIdx.x; tap < p.steps * 4; tap += threads) {
    const int down = tap / to_int(shape.weight.width) * to_int(shape.y.dilation);
    const int across = tap % to_int(shape.weight.width) * to_int(shape.x.dilation);
    tap_places[tap] = tap < shape.taps() ? down * p.patch_width + across : patch_pixels;
  }
  const int row_step = (p.is_folded ? 1 : to_int(shape.y.stride)) * p.patch_width;
  const int column_step = to_int(shape.x.stride);
  const uint2* own = patch + first_row * row_step + lane / 4 * column_step;
  const int loaded_row = threadIdx.x / p.patch_width;
  const PairClamp<T> clamp(shape.activation);
  begin_kernel();

  const int tiles = to_int(shape.output.batch) * p.tiles_y * p.tiles_x;
  for (int tile = blockIdx.x / p.filter_tiles; tile < tiles; tile += gridDim.x / p.filter_tiles) {
    const int n = tile / (p.tiles_y * p.tiles_x);
    const int top = tile / p.tiles_x % p.tiles_y * tile_height;
    const int left = tile % p.tiles_x * tile_width * (p.is_folded ? tile_height : 1);
    __syncthreads();
    load_patch(p, n, top, left, loaded_row, patch);
    __syncthreads();

    // [8 pixels of a row][tile of filters]
    float acc[2 * warp_rows][4][4];
#pragma unroll
    for (int i = 0; i < warp_rows * 32; ++i) acc[i / 16][i / 4 % 4][i % 4] = bias[i / 2 % 8];
#pragma unroll 1
    for (int step = 0; step < p.steps; ++step) {
      const uint2* tap = own + tap_places[step * 4 + lane % 4];
      uint2 b[2 * warp_rows];
#pragma unroll
      for (int i = 0; i < 2 * warp_rows; ++i)
        b[i] = tap[i / 2 * row_step + i % 2 * 8 * column_step];
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const uint4 a = filters[step * threads + j * warp_size + lane];
#pragma unroll
        for (int i = 0; i < 2 * warp_rows; ++i) mma<T>(acc[i][j], a, b[i].x, b[i].y);
      }
    }

#pragma unroll
    for (int i = 0; i < 4 * warp_rows; ++i) {
      const int y = p.is_folded ? 0 : top + first_row + i / 4;
      const int x = left + (p.is_folded ? (first_row + i / 4) * tile_width : 0) + i / 2 % 2 * 8 +
                    lane % 4 * 2 + i % 2;
      if (y >= height || x >= width || channel >= outputs) continue;
      const int offset = ((n * height + y) * width + x) * outputs + channel;
      float values[8];
#pragma unroll
      for (int e = 0; e < 8; ++e) values[e] = acc[i / 2][e / 2][e % 2 * 2 + i % 2];
      if (p.residual != nullptr) {
        const Pack<T, 8> residual = load_channels<T>(p.residual, offset, true);
#pragma unroll
        for (int e = 0; e < 8; ++e) values[e] += residual[e];
      }
      const uint4 stored =
          finish_channels(shape.activation, clamp, values, static_cast<T*>(p.output) + offset);
      if (marks) mark_non_finite<T>({stored.x, stored.y, stored.z, stored.w}, p.non_finite);
    }
  }
}

Support supports(const Case& problem) {
  const ConvShape shape(problem);
  const Geometry geometry(shape);
  if (shape.input.channels > max_channels || geometry.patch_width > threads ||
      geometry.shared_bytes() > max_shared_bytes) {
    return Support::no("it takes up to 4 channels, and patches that fit in shared memory");
  }
  return suits_tensor_cores(problem, shape);
}

Prepared prepare(const Case& problem, const Choice& /*choice*/) {
  const ConvShape shape(problem);
  const Geometry geometry(shape);
  const auto tiles_of = [](int64_t size, int64_t tile) {
    return static_cast<int>(divide_up(size, tile));
  };
  const Params params{
      {},
      shape,
      geometry.is_folded,
      static_cast<int>(geometry.steps),
      static_cast<int>(geometry.patch_width),
      static_cast<int>(geometry.patch_height),
      tiles_of(shape.output.width, tile_width * (geometry.is_folded ? tile_height : 1)),
      tiles_of(shape.output.height, tile_height),
      tiles_of(shape.output.channels, block_filters),
      has_constant_filters(problem)};
  const int64_t blocks_per_filter_tile = std::min<int64_t>(
      shape.output.batch * params.tiles_y * params.tiles_x,
      divide_up(blocks_per_sm * problem.gpu->multiprocessors, params.filter_tiles));
  return prepared_launch<Params>(
      {.kernel = with_half_type(problem.inputs[0].dtype,
                                []<class T>(T) { return &few_channel_conv<T, false>; }),
       .blocks = static_cast<unsigned>(blocks_per_filter_tile * params.filter_tiles),
       .threads = threads,
       .shared_bytes = static_cast<std::size_t>(geometry.shared_bytes()),
       .params = params});
}

void launch(const Arguments& arguments, Stream stream) {
  const auto& launcher = arguments.data<Launcher<Params>>();
  Params params = launcher.params;
  params.bind(arguments);
  params.non_finite = arguments.non_finite;
  const auto marking = with_half_type(arguments.problem.inputs[0].dtype,
                                      []<class T>(T) { return &few_channel_conv<T, true>; });
  launch_marking(launcher, marking, params, arguments, stream);
}

}  // namespace

void add_few_channel_conv_kernel(KernelDefs& defs) {
  add_for_convolutions(defs,
                       {.name = "cuda.conv_narrow",
                        .priority = 30,
                        .supports = supports,
                        .prepare = prepare,
                        .launch = launch,
                        .dependent_launch = true,
                        .marks_non_finite = true},
                       false);
}

}  // namespace runner::cuda
