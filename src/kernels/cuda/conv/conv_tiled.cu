#include "src/kernels/cuda/conv/conv_tiled.cuh"

#include "src/kernels/cuda/conv/selection.h"
#include "src/kernels/cuda/primitives/cluster.cuh"

namespace runner::cuda {
namespace {

using policy::GemmKernel;
using Params = ImplicitGemmParams;

struct Tile {
  int pixels, filters, stages;
  void (*f16)(Params);
  void (*bf16)(Params);
};

template <int pixels, int filters, int stages>
constexpr Tile tile_of() {
  return {pixels, filters, stages, implicit_gemm_conv<__half, pixels, filters, stages>,
          implicit_gemm_conv<__nv_bfloat16, pixels, filters, stages>};
}

/// In the policy's order. Two blocks of any of these tiles fit on an SM, so that a kernel can start
/// beside the previous one.
const std::array tiles{tile_of<32, 64, 7>(), tile_of<64, 32, 7>(), tile_of<64, 64, 5>(),
                       tile_of<128, 64, 3>()};

Support supports(const Case& problem) {
  const ConvShape shape(problem);
  if (shape.input.channels % 8 != 0) return Support::no("it takes a multiple of 8 channels");
  Support support = suits_tensor_cores(problem, shape);
  if (!support.supported) return support;
  if (!shape.input.has_vectors_of(8) || problem.inputs[0].alignment < vector_bytes) {
    return after_channels_last_copy(problem, 0);
  }
  const policy::GemmSizes sizes = gemm_sizes_of(problem, shape);
  // On other GPUs than sm_90, large cases are left to cuDNN.
  const double load =
      static_cast<double>(shape.output.count()) / (64 * 64) / problem.gpu->multiprocessors;
  support.reluctant = suits_warpgroup_conv(problem, shape).supported
                          ? policy::beats(GemmKernel::tiles, GemmKernel::small_conv, sizes)
                          : load > 1 && load * static_cast<double>(shape.gemm_k() + 128) > 1000;
  return support;
}

/// The costs of splitting K across a cluster are known only for sm_90.
std::vector<Choice> choices(const Case& problem, std::size_t most) {
  std::vector<policy::Tiling> ranked =
      policy::tilings(GemmKernel::small_conv, gemm_sizes_of(problem, ConvShape(problem)));
  if (problem.gpu->compute_capability != 90)
    std::erase_if(ranked, [](const policy::Tiling& tiling) { return tiling.splits > 1; });
  return policy::choices_of(ranked, most);
}

Params params_of(const Case& problem, const Tile& tile, int split_k) {
  const ConvShape shape(problem);
  const auto to_int = [](int64_t value) { return static_cast<int>(value); };
  const auto axis = [&](const ConvShape::Axis& own, int64_t Image::* size, int64_t stride) {
    return Params::Axis{to_int(shape.input.*size),
                        to_int(shape.output.*size),
                        to_int(shape.weight.*size),
                        to_int(own.stride),
                        to_int(own.padding),
                        to_int(own.dilation),
                        to_int(stride)};
  };
  Params p;
  p.y = axis(shape.y, &Image::height, shape.input.y_stride);
  p.x = axis(shape.x, &Image::width, shape.input.x_stride);
  p.batch_stride = to_int(shape.input.n_stride);
  p.channels = to_int(shape.input.channels);
  p.pixels = to_int(shape.output.pixels());
  p.filters = to_int(shape.output.channels);
  p.gemm_k = to_int(shape.gemm_k());
  p.pixel_tiles = divide_up(p.pixels, tile.pixels);
  p.filter_tiles = divide_up(p.filters, tile.filters);
  p.split_k = split_k;
  p.block_steps = divide_up(p.gemm_k, conv_tile_k * split_k);
  p.buffer_offset =
      std::min(p.block_steps, tile.stages) * (tile.pixels + tile.filters) * conv_row_bytes;
  p.activation = shape.activation;
  p.constant_filters = has_constant_filters(problem);
  return p;
}

Prepared prepare(const Case& problem, const Choice& choice) {
  const policy::Tiling tiling =
      policy::tiling_of(GemmKernel::small_conv, gemm_sizes_of(problem, ConvShape(problem)), choice);
  const Tile& tile = tiles[choice.data[0]];
  const Params p = params_of(problem, tile, tiling.splits);
  const std::size_t buffer =
      p.split_k > 1 ? tile.pixels * tile.filters * sizeof(float) + sizeof(DsmemBarrier) : 0;
  const Launcher<Params> launcher{problem.inputs[0].dtype == DType::f16 ? tile.f16 : tile.bf16,
                                  static_cast<unsigned>(p.pixel_tiles * p.filter_tiles * p.split_k),
                                  conv_threads,
                                  p.buffer_offset + buffer,
                                  p,
                                  p.split_k,
                                  true};
  return prepared_launch(launcher);
}

}  // namespace

void add_implicit_gemm_conv_kernel(KernelDefs& defs) {
  const KernelDef def{.priority = 25, .supports = supports, .choices = choices, .prepare = prepare};
  add_for_convolutions(defs, own_kernel<Params>("cuda.conv_tiled", "", def), false);
}

}  // namespace runner::cuda
