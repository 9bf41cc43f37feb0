#include "src/kernels/cuda/gemm/sm90/tile_gemm.cuh"

#include "src/kernels/cuda/gemm/sm90/tile_gemm.h"

namespace runner::cuda::sm90 {
namespace {

constexpr int sum_threads = 256;
constexpr int sum_width = 4;
/// Results with up to this many columns are written row by row, which the memory does faster.
constexpr int short_row = 1024;
constexpr auto l2_promotion = CU_TENSOR_MAP_L2_PROMOTION_L2_256B;

/// Adds up the parts of a split K, in a fixed order, and applies the epilogue.
template <class T>
__global__ void __launch_bounds__(sum_threads) sum_splits(const __grid_constant__ TileResults p) {
  const int count = p.rows * p.columns;
  const int first = static_cast<int>(global_thread()) * sum_width;
  const auto add = [&](float (&values)[sum_width], const auto* data, int offset) {
    if (data == nullptr) return;
    const auto terms = load_pack<sum_width>(data + offset);
#pragma unroll
    for (int e = 0; e < sum_width; ++e) values[e] += terms[e];
  };
  begin_kernel();
  if (first >= count) return;
  float values[sum_width]{};
  add(values, static_cast<const T*>(p.bias), first % p.columns);
#pragma unroll 8
  for (int split = 0; split < p.splits; ++split) add(values, p.partials, split * count + first);
  const auto* residual = static_cast<const T*>(p.residual);
  if (p.residual_first) add(values, residual, first);
  apply_named_activation(p.activation, values);
  if (!p.residual_first) add(values, residual, first);
  apply_steps(p.activation.then, values);
  const auto rounded = RawVector<T, sum_width>::of(values);
  rounded.store(static_cast<T*>(p.output) + first);
  mark_non_finite<T>(rounded.words, p.non_finite);
}

struct Ready {
  TileGemm gemm;
  int tile_columns = 0;
  int box_columns = 0;
  Launcher<TileGemmParams> tiles{};
  Launcher<TileResults> sum{};
  TileGemmKernel marking = nullptr;
};

std::size_t scratch_bytes(const policy::GemmSizes& sizes, const policy::Tiling& tiling) {
  return tiling.splits > 1 ? sizes.rows * sizes.columns * tiling.splits * sizeof(float) : 0;
}

/// How far the last window's corner lies beyond the last pixel.
int64_t overhang(const ConvShape::Axis& axis, int64_t taps) {
  return axis.padding - (taps - 1) * axis.dilation;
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
  return im2col_tensor_map(tensor, window, box_pixels, CU_TENSOR_MAP_L2_PROMOTION_L2_128B);
}

/// The weight is [columns, taps, channels], or [K, 1, columns] if it is transposed.
CUtensorMap weight_map(const void* data, const TileGemm::Product& product, const Ready& ready) {
  const int64_t columns = ready.gemm.sizes.columns;
  const int64_t stride = product.weight_stride;
  const int cluster = ready.tiles.params.cluster;
  if (ready.gemm.sizes.transposed_weight) {
    return tiled_tensor_map({data, 3, {columns, 1, product.channels}, {stride, stride}},
                            {1, tma_box_width / cluster}, l2_promotion);
  }
  return tiled_tensor_map(
      {data, 3, {product.channels, product.taps, columns}, {product.channels, stride}},
      {1, ready.tile_columns / cluster}, l2_promotion);
}

int to_int(int64_t value) { return static_cast<int>(value); }

/// It lacks the tensor maps.
TileSource source_of(const TileGemm::Product& product) {
  TileSource source{.chunks = Divisor(divide_up<int64_t>(product.channels, tma_box_width))};
  source.k_steps = source.chunks * to_int(product.taps);
  source.im2col = product.windows.has_value();
  if (const auto& windows = product.windows) {
    const auto axis = [&](const ConvShape::Axis& own, int64_t Image::* size) {
      return TileSource::Axis{Divisor(windows->output.*size), to_int(windows->weight.*size),
                              to_int(own.stride), to_int(own.padding), to_int(own.dilation)};
    };
    source.y = axis(windows->y, &Image::height);
    source.x = axis(windows->x, &Image::width);
  }
  return source;
}

}  // namespace

Support supports_tile_gemm(const Case& problem) {
  if (problem.gpu->compute_capability != 90) return Support::no("it needs a GPU of sm_90");
  if (problem.inputs[0].dtype == DType::f32) return Support::no("it takes f16 and bf16");
  if (problem.inputs[0].numel() == 0) return Support::no("a size is 0");
  return Support::yes();
}

std::vector<Choice> TileGemm::choices(const Case& problem, std::size_t most) const {
  std::vector<policy::Tiling> ranked = policy::tilings(policy::GemmKernel::tiles, sizes);
  std::erase_if(ranked, [&](const policy::Tiling& tiling) {
    return scratch_bytes(sizes, tiling) > problem.scratch_limit;
  });
  return policy::choices_of(ranked, most);
}

Prepared TileGemm::prepare(const Case& problem, const Choice& choice) const {
  const policy::Tiling tiling = policy::tiling_of(policy::GemmKernel::tiles, sizes, choice);
  const policy::TileMemory memory(sizes, tiling);
  TileGemmParams p{{to_int(sizes.rows), to_int(sizes.columns), tiling.splits, residual_first,
                    EpilogueActivation::of(problem.op)}};
  p.order = TileOrder(divide_up(p.rows, tiling.rows), divide_up(p.columns, tiling.columns),
                      tiling.cluster, tiling.splits, *problem.gpu,
                      p.columns <= short_row ? 1 : TileOrder::tall_band);
  p.source_count = to_int(std::ssize(products));
  std::ranges::transform(products, p.sources, source_of);
  p.k_steps = to_int(sizes.k_steps());
  p.split_steps = divide_up(p.k_steps, tiling.splits);
  p.tile_rows = tiling.rows;
  p.cluster = tiling.cluster;
  // Stages that would stay empty are left to the next kernel's blocks, which can then start early.
  const int64_t block_steps = int64_t{p.split_steps} * divide_up(p.order.count, p.order.clusters);
  p.stages = to_int(std::clamp<int64_t>(block_steps, 2, memory.stages));
  p.warp_boxes = memory.warp_boxes;
  p.cooperative = tiling.cooperative;
  p.transposed_weight = sizes.transposed_weight;
  p.constant_weight = std::ranges::all_of(
      products, [&](const Product& own) { return problem.inputs[own.first_operand + 1].constant; });

  Ready ready{*this, tiling.columns, memory.box_columns};
  with_half_type(problem.inputs[0].dtype, [&]<class T>(T) {
    const int group_rows = tiling.rows / (tiling.cooperative ? 2 : 1);
    ready.marking = tile_gemm_for<T, true>(group_rows, tiling.columns);
    ready.tiles = {
        tile_gemm_for<T, false>(group_rows, tiling.columns),
        p.order.blocks(),
        3 * warpgroup_threads,
        static_cast<std::size_t>(memory.bytes - (memory.stages - p.stages) * memory.stage_bytes),
        p,
        tiling.cluster,
        true};
    ready.sum = {sum_splits<T>, blocks_for(sizes.rows * sizes.columns, sum_threads * sum_width),
                 sum_threads};
  });
  ready.tiles.load();
  if (tiling.splits > 1) ready.sum.load();
  return Prepared::of(ready, scratch_bytes(sizes, tiling));
}

void TileGemm::launch(const Arguments& arguments, Stream stream) {
  const auto& ready = arguments.data<Ready>();
  const TileGemm& gemm = ready.gemm;
  TileGemmParams p = ready.tiles.params;
  p.residual = arguments.input<void>(3);
  p.output = arguments.outputs[0];
  p.non_finite = arguments.non_finite;
  p.partials = p.splits > 1 ? static_cast<float*>(arguments.scratch) : nullptr;

  const auto result_map = [&](const void* data) {
    return tiled_tensor_map({data, 2, {p.columns, p.rows}, {p.columns}}, {16},
                            CU_TENSOR_MAP_L2_PROMOTION_L2_128B, ready.box_columns);
  };
  for (int i = 0; i < p.source_count; ++i) {
    const Product& own = gemm.products[i];
    TileSource& source = p.sources[i];
    const void* input = arguments.inputs[own.first_operand];
    if (own.windows) {
      source.input_maps.maps[0] = im2col_map(input, *own.windows, p.tile_rows);
    } else {
      source.input_maps = {{input, 2, {own.channels, p.rows}, {own.input_stride}}, p.tile_rows};
    }
    source.weight_map = weight_map(arguments.inputs[own.first_operand + 1], own, ready);
    (p.bias == nullptr ? p.bias : p.second_bias) = arguments.input<void>(own.first_operand + 2);
  }
  // The kernel prefetches this map, even where it has no use for it.
  p.output_map = gemm.sizes.has_aligned_rows() ? result_map(p.output) : p.sources[0].weight_map;
  if (p.residual != nullptr) p.residual_map = result_map(p.residual);
  launch_marking(ready.tiles, ready.marking, p, arguments, stream);
  if (p.splits > 1) ready.sum.launch(p, arguments.dependent, stream);
}

}  // namespace runner::cuda::sm90
