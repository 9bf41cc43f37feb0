#include "kernels/cuda/conv.cuh"

// A convolution of up to four channels, such as a network's first, on tensor cores. A block keeps
// 64 filters in shared memory and walks over tiles of the output. It widens each tile's patch of
// the input to four channels, so that one step of the tensor core takes four taps.
namespace runner::cuda {
namespace {

constexpr int most_channels = 4;
constexpr int warps = 4;
constexpr int threads = warps * warp_size;
constexpr int blocks_per_multiprocessor = 4;
constexpr int warp_rows = 2;
constexpr int tile_height = warps * warp_rows;
constexpr int tile_width = 16;
constexpr int block_filters = 64;
/// Pixels or taps that a thread has in flight.
constexpr int unroll = 8;
constexpr int64_t most_shared_bytes = 96 * 1024;

struct Geometry {
  explicit Geometry(const ConvShape& shape)
      : steps(divide_up<int64_t>(shape.taps(), 4)),
        patch_height(reach(shape.y, tile_height, shape.weight.height)),
        patch_width(reach(shape.x, tile_width, shape.weight.width)) {}

  static int64_t reach(const ConvShape::Axis& axis, int64_t pixels, int64_t taps) {
    return std::min((pixels - 1) * axis.stride + (taps - 1) * axis.dilation + 1, most_shared_bytes);
  }

  /// The filters, each tap's place in the patch, and the patch.
  [[nodiscard]] int64_t shared_bytes() const {
    return steps * 4 * (block_filters * sizeof(uint2) + sizeof(int)) +
           patch_height * patch_width * sizeof(uint2);
  }

  int64_t steps, patch_height, patch_width;
};

struct Params : ConvAddresses {
  ConvShape shape;
  int steps = 0;
  int patch_width = 0;
  int patch_pixels = 0;
  int tiles_x = 0;
  int tiles_y = 0;
  int filter_tiles = 0;
  bool constant_filters = false;
};

/// Four channels, with zeros for those that are not there, and for all unless `valid`. It has no
/// branch, so that the loads of many calls overlap.
__device__ uint2 load_pixel(const void* data, unsigned offset, int stride, int channels,
                            bool valid) {
  const std::uint16_t* pixel = static_cast<const std::uint16_t*>(data) + (valid ? offset : 0);
  Word values[most_channels];
#pragma unroll
  for (int c = 0; c < most_channels; ++c) values[c] = pixel[min(c, channels - 1) * stride];
  const Word low = !valid ? 0 : channels > 1 ? ~0U : 0xffffU;
  const Word high = !valid || channels < 3 ? 0 : channels > 3 ? ~0U : 0xffffU;
  return {(values[0] | values[1] << 16U) & low, (values[2] | values[3] << 16U) & high};
}

/// Fills `to` with `load(index)`, with several loads in flight.
template <class Load>
__device__ void fill(uint2* to, int count, const Load& load) {
  for (int first = threadIdx.x; first < count; first += unroll * threads) {
    uint2 values[unroll];
#pragma unroll
    for (int u = 0; u < unroll; ++u) values[u] = load(min(first + u * threads, count - 1));
#pragma unroll
    for (int u = 0; u < unroll; ++u) {
      if (first + u * threads < count) to[first + u * threads] = values[u];
    }
  }
}

template <class T>
__global__ void __launch_bounds__(threads, blocks_per_multiprocessor)
    convolve_narrow(const __grid_constant__ Params p) {
  // The filters lie as [step][pair of 8-column tiles][lane][tile of the pair].
  extern __shared__ uint4 filters[];
  int* tap_places = reinterpret_cast<int*>(filters + p.steps * 4 * warp_size);
  auto* patch = reinterpret_cast<uint2*>(tap_places + p.steps * 4);
  const auto narrow = [](int64_t value) { return static_cast<int>(value); };
  const ConvShape& shape = p.shape;
  const Image& input = shape.input;
  const Image& output = shape.output;
  const int channels = narrow(input.channels);
  const int outputs = narrow(output.channels);
  const int taps = narrow(shape.taps());
  const int lane = threadIdx.x % warp_size;
  const int warp = threadIdx.x / warp_size;
  const int g = lane / 4;
  const int t = lane % 4;
  const int first_filter = blockIdx.x % p.filter_tiles * block_filters;

  if (!p.constant_filters) wait_for_previous_kernel();
  fill(reinterpret_cast<uint2*>(filters), p.steps * 4 * block_filters, [&](int index) {
    const int tap = index / 256 * 4 + index / 2 % 4;
    const int column = (index / 64 % 4 * 2 + index % 2) * 8 + index / 8 % 8;
    const int filter = first_filter + filter_of_column(column);
    const bool real = tap < taps && filter < outputs;
    return load_pixel(p.weight, (filter * taps + tap) * channels, 1, channels, real);
  });
  for (int tap = threadIdx.x; tap < p.steps * 4; tap += threads) {
    const int r = tap / narrow(shape.weight.width);
    const int s = tap % narrow(shape.weight.width);
    tap_places[tap] =
        tap < taps ? r * narrow(shape.y.dilation) * p.patch_width + s * narrow(shape.x.dilation)
                   : -1;
  }
  Pack<T, 8> bias[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int channel = first_filter + half * 32 + t * 8;
    bias[half] = load_channels<T>(p.bias, channel, p.bias != nullptr && channel < outputs);
  }
  begin_kernel();

  const int y_stride = narrow(shape.y.stride);
  const int x_stride = narrow(shape.x.stride);
  const float per_row = 1.F / static_cast<float>(p.patch_width);
  const int tiles = narrow(output.batch) * p.tiles_y * p.tiles_x;
  for (int tile = blockIdx.x / p.filter_tiles; tile < tiles; tile += gridDim.x / p.filter_tiles) {
    const int n = tile / (p.tiles_y * p.tiles_x);
    const int top = tile / p.tiles_x % p.tiles_y * tile_height;
    const int left = tile % p.tiles_x * tile_width;
    __syncthreads();
    fill(patch, p.patch_pixels, [&](int index) {
      const auto row = static_cast<int>((static_cast<float>(index) + 0.5F) * per_row);
      const unsigned y = top * y_stride - narrow(shape.y.padding) + row;
      const unsigned x = left * x_stride - narrow(shape.x.padding) + index - row * p.patch_width;
      const bool inside =
          y < static_cast<unsigned>(input.height) && x < static_cast<unsigned>(input.width);
      const unsigned offset =
          n * narrow(input.n_stride) + y * narrow(input.y_stride) + x * narrow(input.x_stride);
      return load_pixel(p.input, offset, narrow(input.c_stride), channels, inside);
    });
    __syncthreads();

    float sums[warp_rows][8][4];
#pragma unroll
    for (int i = 0; i < warp_rows * 32; ++i) {
      sums[i / 32][i / 4 % 8][i % 4] = bias[i / 16 % 2][i / 4 % 4 * 2 + i % 2];
    }
    const uint2* own = patch + warp * warp_rows * y_stride * p.patch_width + g * x_stride;
    for (int step = 0; step < p.steps; ++step) {
      const int place = tap_places[step * 4 + t];
      uint4 a[warp_rows];
#pragma unroll
      for (int row = 0; row < warp_rows; ++row) {
        const uint2* pixel = own + row * y_stride * p.patch_width + place;
        const uint2 near = place < 0 ? uint2{} : pixel[0];
        const uint2 far = place < 0 ? uint2{} : pixel[8 * x_stride];
        a[row] = {near.x, far.x, near.y, far.y};
      }
#pragma unroll
      for (int pair = 0; pair < 4; ++pair) {
        const uint4 b = filters[(step * 4 + pair) * warp_size + lane];
#pragma unroll
        for (int row = 0; row < warp_rows; ++row) {
          mma<T>(sums[row][2 * pair], a[row], b.x, b.y);
          mma<T>(sums[row][2 * pair + 1], a[row], b.z, b.w);
        }
      }
    }

#pragma unroll
    for (int i = 0; i < warp_rows * 4; ++i) {
      const int y = top + warp * warp_rows + i / 4;
      const int x = left + i / 2 % 2 * 8 + g;
      const int channel = first_filter + i % 2 * 32 + t * 8;
      if (y >= narrow(output.height) || x >= narrow(output.width) || channel >= outputs) continue;
      float values[8];
#pragma unroll
      for (int e = 0; e < 8; ++e) values[e] = sums[i / 4][i % 2 * 4 + e / 2][i / 2 % 2 * 2 + e % 2];
      const int offset =
          ((n * narrow(output.height) + y) * narrow(output.width) + x) * outputs + channel;
      finish_channels(shape.activation, values,
                      load_channels<T>(p.residual, offset, p.residual != nullptr),
                      static_cast<T*>(p.output) + offset);
    }
  }
}

Support supports(const Case& problem) {
  const ConvShape shape(problem);
  if (shape.input.channels > most_channels || Geometry(shape).shared_bytes() > most_shared_bytes) {
    return Support::no("it takes up to 4 channels, and patches that fit in shared memory");
  }
  const Support support = suits_tensor_cores(problem, shape);
  return support.supported && shape.output.height < warps ? Support::reluctantly() : support;
}

Prepared prepare(const Case& problem, const Choice& /*choice*/) {
  const ConvShape shape(problem);
  const Geometry geometry(shape);
  const auto tiles_of = [](int64_t size, int64_t tile) {
    return static_cast<int>(divide_up(size, tile));
  };
  const Params params{{},
                      shape,
                      static_cast<int>(geometry.steps),
                      static_cast<int>(geometry.patch_width),
                      static_cast<int>(geometry.patch_height * geometry.patch_width),
                      tiles_of(shape.output.width, tile_width),
                      tiles_of(shape.output.height, tile_height),
                      tiles_of(shape.output.channels, block_filters),
                      has_constant_filters(problem)};
  const int64_t walkers = std::min<int64_t>(
      shape.output.batch * params.tiles_y * params.tiles_x,
      divide_up(blocks_per_multiprocessor * problem.gpu->multiprocessors, params.filter_tiles));
  return prepared_launch<Params>(
      {.kernel =
           with_half_type(problem.inputs[0].dtype, []<class T>(T) { return &convolve_narrow<T>; }),
       .blocks = static_cast<unsigned>(walkers * params.filter_tiles),
       .threads = threads,
       .shared_bytes = static_cast<std::size_t>(geometry.shared_bytes()),
       .params = params});
}

}  // namespace

void add_narrow_conv_kernel(KernelDefs& defs) {
  add_for_convolutions(
      defs,
      own_kernel<Params>("cuda.conv_narrow", "",
                         {.priority = 30, .supports = supports, .prepare = prepare}),
      false);
}

}  // namespace runner::cuda
