#include "src/kernels/cuda/conv/depthwise.cuh"
#include "src/kernels/cuda/primitives/raw_vector.cuh"

// cuda.conv_depthwise_tiles: a depthwise convolution with a square filter of 3, 5 or 7, fully
// unrolled.
//
// A thread takes 2 channels of a tile of up to 4 x 7 pixels, and keeps the whole filter in
// registers. It converts each input to f32 once, and adds it to all the sums that it belongs to. So
// nearly all instructions of a large filter are multiply-adds, and all loads of a small tile are in
// flight at once.
namespace runner::cuda {
namespace {

constexpr int threads = 128;
constexpr int pair = 2;

struct Params : DepthwiseParams {
  bool constant_filters = false;
};

template <class T, int taps, int stride, int height, int width>
__global__ void __launch_bounds__(threads, taps == 7 ? 3 : 4)
    depthwise_tiles(const __grid_constant__ Params p) {
  using Channels = RawVector<T, pair>;
  constexpr int reach = (width - 1) * stride + taps;
  const auto load = [](const void* data, int offset, bool valid) {
    return valid ? Channels::load(static_cast<const T*>(data) + offset) : Channels{};
  };
  const auto [image, tile_y, tile_x, channel, is_real] = p.place(pair);
  if (!p.constant_filters) wait_for_previous_kernel();
  Channels filter[taps * taps];
#pragma unroll
  for (int i = 0; i < taps * taps; ++i) filter[i] = load(p.weight, i * p.channels + channel, true);
  const Channels bias = load(p.bias, channel, p.bias != nullptr);
  begin_kernel();
  if (!is_real) return;

  float sums[height][width * pair];
#pragma unroll
  for (int i = 0; i < height * width * pair; ++i)
    sums[i / (width * pair)][i % (width * pair)] = bias[i % pair];
  const int top = tile_y * height * stride - p.y.padding;
  const int left = tile_x * width * stride - p.x.padding;
  // The offset wraps around in the padding, and is right again for a pixel inside.
  const unsigned corner = image * p.batch_stride + channel +
                          static_cast<unsigned>(top) * p.y.in_stride +
                          static_cast<unsigned>(left) * p.x.in_stride;
#pragma unroll
  for (int row = 0; row < (height - 1) * stride + taps; ++row) {
    const unsigned columns =
        static_cast<unsigned>(top + row) < static_cast<unsigned>(p.y.in) ? p.x.in : 0;
    Channels inputs[reach];
#pragma unroll
    for (int i = 0; i < reach; ++i) {
      inputs[i] = load(
          p.input, static_cast<int>(corner + row * (p.y.in_stride + 0U) + i * (p.x.in_stride + 0U)),
          static_cast<unsigned>(left + i) < columns);
    }
#pragma unroll
    for (int y = 0; y < height; ++y) {
      const int r = row - y * stride;
      if (r < 0 || r >= taps) continue;
#pragma unroll
      for (int s = 0; s < taps; ++s) {
#pragma unroll
        for (int i = 0; i < width * pair; ++i)
          sums[y][i] += inputs[i / pair * stride + s][i % pair] * filter[r * taps + s][i % pair];
      }
    }
  }

#pragma unroll
  for (int y = 0; y < height; ++y) {
    if (tile_y * height + y >= p.y.out) return;
    const int first =
        ((image * p.y.out + tile_y * height + y) * p.x.out + tile_x * width) * p.channels + channel;
    const int columns = p.x.out - tile_x * width;
    if (p.residual != nullptr) {
#pragma unroll
      for (int x = 0; x < width; ++x) {
        const Channels residual = load(p.residual, first + x * p.channels, x < columns);
        sums[y][x * pair] += residual[0];
        sums[y][x * pair + 1] += residual[1];
      }
    }
    activate(p.activation, sums[y]);
#pragma unroll
    for (int x = 0; x < width; ++x) {
      if (x < columns)
        Channels::of({sums[y][x * pair], sums[y][x * pair + 1]})
            .store(static_cast<T*>(p.output) + (first + x * p.channels));
    }
  }
}

struct Tile {
  int taps, stride, height, width;
  void (*kernels[3])(Params);  ///< For f32, f16 and bf16.

  [[nodiscard]] Choice choice() const { return {text("{}x{}", height, width), {height, width}}; }
  [[nodiscard]] int64_t count_threads(const Image& output) const {
    return output.batch * divide_up<int64_t>(output.height, height) *
           divide_up<int64_t>(output.width, width) * output.channels / pair;
  }
};

template <int taps, int stride, int height, int width>
constexpr Tile tile_of() {
  return {taps,
          stride,
          height,
          width,
          {depthwise_tiles<float, taps, stride, height, width>,
           depthwise_tiles<__half, taps, stride, height, width>,
           depthwise_tiles<__nv_bfloat16, taps, stride, height, width>}};
}

const std::array tiles{tile_of<3, 1, 1, 2>(), tile_of<3, 1, 4, 4>(), tile_of<3, 1, 2, 7>(),
                       tile_of<3, 2, 1, 2>(), tile_of<3, 2, 2, 4>(), tile_of<5, 1, 1, 2>(),
                       tile_of<5, 1, 4, 4>(), tile_of<5, 1, 2, 7>(), tile_of<5, 2, 1, 2>(),
                       tile_of<5, 2, 2, 4>(), tile_of<7, 1, 1, 2>(), tile_of<7, 1, 4, 4>(),
                       tile_of<7, 1, 2, 7>()};

/// The tiles for this filter, those that issue the fewest instructions on the busiest SM first.
std::vector<Tile> ranked_tiles(const ConvShape& shape, const GpuInfo& gpu) {
  std::vector<Tile> ranked;
  std::ranges::copy_if(tiles, std::back_inserter(ranked), [&](const Tile& tile) {
    return shape.weight.height == tile.taps && shape.weight.width == tile.taps &&
           shape.y.stride == tile.stride && shape.x.stride == tile.stride &&
           shape.y.dilation * shape.x.dilation == 1;
  });
  std::ranges::stable_sort(ranked, {}, [&](const Tile& tile) {
    const int loads = ((tile.height - 1) * tile.stride + tile.taps) *
                          ((tile.width - 1) * tile.stride + tile.taps) +
                      tile.taps * tile.taps;
    const int instructions =
        100 + 6 * loads + tile.height * tile.width * pair * (tile.taps * tile.taps + 8);
    // With few warps, an SM waits for latencies, and takes as long as it would with one more block.
    return instructions *
           (divide_up(tile.count_threads(shape.output), int64_t{threads} * gpu.multiprocessors) +
            2);
  });
  return ranked;
}

Support supports(const Case& problem) {
  const ConvShape shape(problem);
  if (shape.output.channels % pair != 0 || ranked_tiles(shape, *problem.gpu).empty())
    return Support::no("it takes pairs of channels, and common square filters");
  return supports_depthwise(problem, pair);
}

std::vector<Choice> choices(const Case& problem, std::size_t /*most*/) {
  std::vector<Choice> all;
  for (const Tile& tile : ranked_tiles(ConvShape(problem), *problem.gpu))
    all.push_back(tile.choice());
  return all;
}

Prepared prepare(const Case& problem, const Choice& choice) {
  require_among(choices(problem, 0), choice);
  const ConvShape shape(problem);
  const std::vector<Tile> ranked = ranked_tiles(shape, *problem.gpu);
  const Tile& tile = *std::ranges::find(ranked, choice, &Tile::choice);
  const Params p{
      DepthwiseParams::of(shape, pair, divide_up<int64_t>(shape.output.height, tile.height),
                          divide_up<int64_t>(shape.output.width, tile.width)),
      has_constant_filters(problem)};
  const DType dtype = problem.inputs[0].dtype;
  return prepared_launch<Params>({.kernel = tile.kernels[dtype == DType::f32   ? 0
                                                         : dtype == DType::f16 ? 1
                                                                               : 2],
                                  .blocks = blocks_for(p.items, threads),
                                  .threads = threads,
                                  .params = p});
}

}  // namespace

void add_tiled_depthwise_conv_kernel(KernelDefs& defs) {
  add_for_convolutions(
      defs,
      own_kernel<Params>(
          "cuda.conv_depthwise_tiles", "",
          {.priority = 36, .supports = supports, .choices = choices, .prepare = prepare}),
      false);
}

}  // namespace runner::cuda
