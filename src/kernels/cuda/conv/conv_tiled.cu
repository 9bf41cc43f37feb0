#include "src/kernels/cuda/conv/conv_tiled.cuh"

#include "src/kernels/cuda/primitives/cluster.cuh"

namespace runner::cuda {
namespace {

using Params = ConvTileParams;

struct Tile {
  int pixels, filters, stages;
  void (*f16)(Params);
  void (*bf16)(Params);
};

template <int pixels, int filters, int stages>
constexpr Tile tile_of() {
  return {pixels, filters, stages, convolve_tiles<__half, pixels, filters, stages>,
          convolve_tiles<__nv_bfloat16, pixels, filters, stages>};
}

/// Two blocks of any of them fit on a multiprocessor, so that one kernel can start beside another.
const std::array tiles{tile_of<32, 64, 7>(), tile_of<64, 32, 7>(), tile_of<64, 64, 5>(),
                       tile_of<128, 64, 3>()};
constexpr int most_split = 8;

Support supports(const Case& problem) {
  const ConvShape shape(problem);
  if (shape.input.channels % 8 != 0) return Support::no("it takes a multiple of 8 channels");
  Support support = suits_tensor_cores(problem, shape);
  if (!support.supported) return support;
  if (!shape.input.has_vectors_of(8) || problem.inputs[0].alignment < vector_bytes) {
    return after_channels_last_copy(problem, 0);
  }
  const ConvLoad load(shape, *problem.gpu);
  return load.tiles > 1 && load.products > 4e6 ? Support::reluctantly() : support;
}

int most_split_on(const GpuInfo& gpu) { return gpu.compute_capability == 90 ? most_split : 1; }

/// In about a multiprocessor's cycles.
int64_t estimate(const ConvShape& shape, const Tile& tile, int split, const GpuInfo& gpu) {
  const int64_t blocks = divide_up<int64_t>(shape.output.pixels(), tile.pixels) *
                         divide_up<int64_t>(shape.output.channels, tile.filters) * split;
  const int64_t steps = divide_up<int64_t>(shape.depth(), conv_step * split);
  // A step of a small tile is all latency, so it gains nothing by being smaller still.
  const int64_t step = std::max(tile.pixels * tile.filters / 6, 680) + tile.pixels / 32;
  const int64_t ending = tile.pixels * tile.filters / 8 + (split > 1 ? 1100 + 30 * split : 0);
  // Blocks that share a multiprocessor hide some of each other's waits.
  const int64_t rounds = divide_up<int64_t>(blocks, gpu.multiprocessors);
  return (3 * rounds + 1) * (steps * step + ending) / 4;
}

std::vector<Choice> choices(const Case& problem, std::size_t /*most*/) {
  const ConvShape shape(problem);
  std::vector<Choice> all;
  for (std::size_t i = 0; i < tiles.size(); ++i) {
    for (int split = 1; split <= most_split_on(*problem.gpu); split *= 2) {
      if (split > 1 && shape.depth() < conv_step * split) break;
      all.push_back({text("{}x{}{}", tiles[i].pixels, tiles[i].filters,
                          split == 1 ? "" : text("_split{}", split)),
                     {static_cast<int64_t>(i), split}});
    }
  }
  std::ranges::stable_sort(all, {}, [&](const Choice& choice) {
    return estimate(shape, tiles[choice.data[0]], static_cast<int>(choice.data[1]), *problem.gpu);
  });
  return all;
}

Params params_of(const Case& problem, const Tile& tile, int split) {
  const ConvShape shape(problem);
  const auto narrow = [](int64_t value) { return static_cast<int>(value); };
  const auto axis = [&](const ConvShape::Axis& own, int64_t Image::* size, int64_t stride) {
    return Params::Axis{narrow(shape.input.*size),
                        narrow(shape.output.*size),
                        narrow(shape.weight.*size),
                        narrow(own.stride),
                        narrow(own.padding),
                        narrow(own.dilation),
                        narrow(stride)};
  };
  Params p;
  p.y = axis(shape.y, &Image::height, shape.input.y_stride);
  p.x = axis(shape.x, &Image::width, shape.input.x_stride);
  p.batch_stride = narrow(shape.input.n_stride);
  p.channels = narrow(shape.input.channels);
  p.pixels = narrow(shape.output.pixels());
  p.filters = narrow(shape.output.channels);
  p.depth = narrow(shape.depth());
  p.pixel_tiles = divide_up(p.pixels, tile.pixels);
  p.filter_tiles = divide_up(p.filters, tile.filters);
  p.split = split;
  p.block_steps = divide_up(p.depth, conv_step * split);
  p.inbox_offset =
      std::min(p.block_steps, tile.stages) * (tile.pixels + tile.filters) * conv_row_bytes;
  p.activation = shape.activation;
  p.constant_filters = has_constant_filters(problem);
  return p;
}

Prepared prepare(const Case& problem, const Choice& choice) {
  require_among(choices(problem, 0), choice);
  const Tile& tile = tiles[choice.data[0]];
  const Params p = params_of(problem, tile, static_cast<int>(choice.data[1]));
  const std::size_t inbox =
      p.split > 1 ? tile.pixels * tile.filters * sizeof(float) + sizeof(Inbox) : 0;
  const Launcher<Params> launcher{problem.inputs[0].dtype == DType::f16 ? tile.f16 : tile.bf16,
                                  static_cast<unsigned>(p.pixel_tiles * p.filter_tiles * p.split),
                                  conv_threads, p.inbox_offset + inbox, p};
  // Kernels overlap only if they agree on how the multiprocessor's memory is divided.
  gpu::check(
      cudaFuncSetAttribute(launcher.address(), cudaFuncAttributePreferredSharedMemoryCarveout,
                           cudaSharedmemCarveoutMaxShared),
      "reserving shared memory");
  return prepared_launch(launcher);
}

void launch(const Arguments& arguments, Stream stream) {
  const auto& launcher = arguments.data<Launcher<Params>>();
  Params params = launcher.params;
  params.bind(arguments);
  launch_clusters(launcher, params.split, params, arguments.dependent, stream);
}

}  // namespace

void add_tiled_conv_kernel(KernelDefs& defs) {
  add_for_convolutions(defs,
                       {.name = "cuda.conv_tiled",
                        .priority = 25,
                        .supports = supports,
                        .choices = choices,
                        .prepare = prepare,
                        .launch = launch,
                        .dependent_launch = true},
                       false);
}

}  // namespace runner::cuda
