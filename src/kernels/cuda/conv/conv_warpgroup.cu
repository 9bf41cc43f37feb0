#include "src/kernels/cuda/conv/conv_warpgroup.cuh"

namespace runner::cuda {
namespace {

using Params = WarpgroupConvParams;

struct Tile {
  int pixels, filters;
  /// The cost of each K step of 64, and the fixed cost of a tile. Both are fitted on an H200.
  int step_cycles, tile_cycles;
  void (*f16)(Params);
  void (*bf16)(Params);
};

template <int pixels, int filters>
constexpr Tile tile_of(int step_cycles, int tile_cycles) {
  return {pixels,
          filters,
          step_cycles,
          tile_cycles,
          persistent_conv<__half, pixels, filters>,
          persistent_conv<__nv_bfloat16, pixels, filters>};
}

const std::array tiles{tile_of<128, 128>(560, 300), tile_of<192, 128>(900, 3000),
                       tile_of<64, 128>(350, 250),  tile_of<128, 64>(355, 250),
                       tile_of<256, 64>(660, 450),  tile_of<64, 64>(260, 400)};
constexpr int max_shared_bytes = 227 * 1024;
constexpr int element_bytes = 2;
constexpr auto l2_promotion = CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
/// Some drivers encode the im2col tensor map of a smaller tensor wrongly.
constexpr std::size_t min_input_bytes = 128 * 1024;

struct Ready {
  Launcher<Params> launcher;
  ConvShape shape;
  Tile tile;
};

/// How far the last window's corner lies beyond the last pixel.
int64_t overhang(const ConvShape::Axis& axis, int64_t taps) {
  return axis.padding - (taps - 1) * axis.dilation;
}

Support supports(const Case& problem) {
  const ConvShape shape(problem);
  const auto fits_map = [](const ConvShape::Axis& axis, int64_t taps) {
    return axis.stride <= 8 && axis.padding < 128 && (taps - 1) * axis.dilation < 128;
  };
  if (problem.gpu->compute_capability != 90) return Support::no("it needs sm_90");
  if (shape.input.channels % 8 != 0 ||
      problem.inputs[0].numel() * size_of(problem.inputs[0].dtype) < min_input_bytes ||
      !fits_map(shape.y, shape.weight.height) || !fits_map(shape.x, shape.weight.width) ||
      shape.activation.kind > ConvActivation::Kind::silu) {
    return Support::no(
        "it takes large images of a multiple of 8 channels, small windows, and no GELU");
  }
  Support support = suits_tensor_cores(problem, shape);
  if (!support.supported) return support;
  if (!is_channels_last(problem, 0)) return after_channels_last_copy(problem, 0);
  // This kernel has no split-K, and cannot overlap the previous kernel, so small cases suit it
  // badly.
  const ConvWork load(shape, *problem.gpu);
  return load.tiles < 1. / 3 || load.multiply_adds < 3e6 ? Support::reluctantly() : support;
}

int64_t count_tiles(const ConvShape& shape, const Tile& tile) {
  return divide_up<int64_t>(shape.output.pixels(), tile.pixels) *
         divide_up<int64_t>(shape.output.channels, tile.filters);
}

/// The estimated run time, in SM cycles.
int64_t estimate(const ConvShape& shape, const Tile& tile, const GpuInfo& gpu) {
  const int64_t steps = shape.taps() * divide_up<int64_t>(shape.input.channels, conv_chunk);
  const int64_t waves = divide_up<int64_t>(count_tiles(shape, tile), gpu.multiprocessors);
  return waves * (steps * tile.step_cycles + tile.tile_cycles) + tile.pixels * tile.filters / 8;
}

std::vector<Choice> choices(const Case& problem, std::size_t /*most*/) {
  const ConvShape shape(problem);
  auto ranked = tiles;
  std::ranges::stable_sort(ranked, {},
                           [&](const Tile& tile) { return estimate(shape, tile, *problem.gpu); });
  std::vector<Choice> all;
  all.reserve(ranked.size());
  for (const Tile& tile : ranked) {
    all.push_back({text("{}x{}", tile.pixels, tile.filters), {tile.pixels, tile.filters}});
  }
  return all;
}

Prepared prepare(const Case& problem, const Choice& choice) {
  const auto tile = std::ranges::find_if(tiles, [&](const Tile& own) {
    return choice.data == std::vector<int64_t>{own.pixels, own.filters};
  });
  if (tile == tiles.end())
    fail(Code::unsupported, "the choice {} is not this kernel's", choice.name);
  const ConvShape shape(problem);
  const auto to_int = [](int64_t value) { return static_cast<int>(value); };
  const auto axis = [&](const ConvShape::Axis& own, int64_t Image::* size) {
    return Params::Axis{to_int(shape.output.*size), to_int(shape.weight.*size), to_int(own.stride),
                        to_int(own.padding), to_int(own.dilation)};
  };
  Params p{};
  p.y = axis(shape.y, &Image::height);
  p.x = axis(shape.x, &Image::width);
  p.chunks = divide_up(to_int(shape.input.channels), conv_chunk);
  p.filters = to_int(shape.output.channels);
  p.filter_tiles = divide_up(p.filters, tile->filters);
  p.tiles = to_int(count_tiles(shape, *tile));
  p.pointwise = shape.taps() == 1 && p.y.stride * p.x.stride == 1 && p.y.padding + p.x.padding == 0;
  p.has_residual = problem.has(3);
  p.activation = shape.activation;

  const int blocks = std::min(p.tiles, problem.gpu->multiprocessors);
  const int stage_bytes = (tile->pixels + tile->filters) * conv_chunk * element_bytes;
  const int other_bytes =
      swizzle_bytes + (p.tiles > blocks ? 2 : 1) * tile->pixels * tile->filters * element_bytes;
  p.stages = std::min(conv_max_stages, (max_shared_bytes - other_bytes) / stage_bytes);
  const Launcher<Params> launcher{
      problem.inputs[0].dtype == DType::f16 ? tile->f16 : tile->bf16, static_cast<unsigned>(blocks),
      3 * warpgroup_threads, static_cast<std::size_t>(other_bytes + p.stages * stage_bytes), p};
  launcher.load();
  return Prepared::of(Ready{launcher, shape, *tile});
}

/// The map of a dense [pixels, channels] matrix, for boxes of `box_pixels`.
CUtensorMap matrix_map(const void* data, const Image& image, int box_pixels) {
  return tiled_tensor_map({data, 2, {image.channels, image.pixels()}, {image.channels}},
                          {box_pixels}, l2_promotion);
}

/// The map of the [filters, taps, channels] weight, for boxes of one tap of `box_filters`.
CUtensorMap weight_map(const void* data, const ConvShape& shape, int box_filters) {
  const int64_t channels = shape.input.channels;
  const TmaTensor tensor{data,
                         3,
                         {channels, shape.taps(), shape.output.channels},
                         {channels, channels * shape.taps()}};
  return tiled_tensor_map(tensor, {1, box_filters}, l2_promotion);
}

CUtensorMap im2col_map(const void* data, const ConvShape& shape, int box_pixels) {
  const Image image = shape.input.packed(true);
  const TmaTensor tensor{data,
                         4,
                         {image.channels, image.width, image.height, image.batch},
                         {image.x_stride, image.y_stride, image.n_stride}};
  const auto to_ints = [](int64_t x, int64_t y) {
    return std::array{static_cast<int>(x), static_cast<int>(y)};
  };
  const Im2colWindow window{
      to_ints(-shape.x.padding, -shape.y.padding),
      to_ints(overhang(shape.x, shape.weight.width), overhang(shape.y, shape.weight.height)),
      to_ints(shape.x.stride, shape.y.stride)};
  return im2col_tensor_map(tensor, window, box_pixels, l2_promotion);
}

void launch(const Arguments& arguments, Stream stream) {
  const auto& [launcher, shape, tile] = arguments.data<Ready>();
  Params p = launcher.params;
  p.input = p.pointwise ? matrix_map(arguments.inputs[0], shape.input, tile.pixels)
                        : im2col_map(arguments.inputs[0], shape, tile.pixels);
  p.weight = weight_map(arguments.inputs[1], shape, tile.filters);
  p.bias = arguments.input<void>(2);
  if (p.has_residual) p.residual = matrix_map(arguments.inputs[3], shape.output, 16);
  p.output = matrix_map(arguments.outputs[0], shape.output, 16);
  launcher.launch(p, arguments.dependent, stream);
}

}  // namespace

void add_warpgroup_conv_kernel(KernelDefs& defs) {
  add_for_convolutions(defs,
                       {.name = "cuda.conv_warpgroup",
                        .priority = 27,
                        .supports = supports,
                        .choices = choices,
                        .prepare = prepare,
                        .launch = launch,
                        .dependent_launch = true},
                       false);
}

}  // namespace runner::cuda
