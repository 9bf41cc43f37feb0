#include "src/kernels/cuda/policy/gemm.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "src/base/arithmetic.h"
#include "src/kernels/cuda/policy/terms.h"

namespace runner::cuda::policy {
namespace {

constexpr int tile_k = 64;
constexpr int row_bytes = 2 * tile_k;

struct TileSize {
  int rows;
  int columns;
};

/// What one warpgroup computes. tile_gemm.cu has a kernel for each.
constexpr auto warpgroup_tiles = std::to_array<TileSize>({{64, 64},
                                                          {64, 96},
                                                          {64, 128},
                                                          {64, 160},
                                                          {64, 192},
                                                          {64, 256},
                                                          {128, 32},
                                                          {128, 64},
                                                          {128, 96},
                                                          {128, 128},
                                                          {128, 160},
                                                          {192, 128},
                                                          {256, 64}});
/// A choice of cuda.conv_tiled holds an index into these.
constexpr auto small_conv_tiles =
    std::to_array<TileSize>({{32, 64}, {64, 32}, {64, 64}, {128, 64}});

std::int64_t count_tiles(const GemmSizes& sizes, const Tiling& tiling) {
  return round_up<std::int64_t>(divide_up<std::int64_t>(sizes.rows, tiling.rows), tiling.cluster) *
         divide_up<std::int64_t>(sizes.columns, tiling.columns) * tiling.splits;
}

/// The blocks' work as a multiple of what the SMs take at once.
double load_of(const GemmSizes& sizes, const Tiling& tiling) {
  return ratio(count_tiles(sizes, tiling), sizes.multiprocessors);
}

double dram_bytes(const GemmSizes& sizes) {
  const auto rows = static_cast<double>(sizes.rows);
  const auto columns = static_cast<double>(sizes.columns);
  const auto channels = static_cast<double>(sizes.channels);
  return 2 * (rows * (channels + columns * (sizes.residual ? 2 : 1)) +
              columns * channels * static_cast<double>(sizes.taps));
}

double narrow_cost(const Tiling& tiling, const GemmSizes& sizes, const GemmCoefficients& all) {
  const auto& c = all.narrow;
  const auto rows = static_cast<double>(std::min<std::int64_t>(sizes.rows, tiling.rows));
  const double load = load_of(sizes, tiling);
  // Two blocks fit on an SM.
  const double waves = std::ceil(load / 2);
  const double steps = parts(sizes.k_steps(), tiling.splits);
  // With few stages, too few loads are in flight to hide the memory's latency.
  constexpr double memory_latency = 0.6;
  const int stages = NarrowMemory(sizes, tiling).stages;
  const double step = std::max(
      {c.step_latency, steps > stages ? memory_latency / (stages - 1) : 0,
       std::max(load / waves, 1.) * (rows + tiling.columns) * row_bytes * c.step_byte * nano});
  const double ends = c.ends + rows * tiling.columns * c.ends_value * nano / (1 + tiling.splits) +
                      (tiling.splits > 1 ? c.split + c.each_split * tiling.splits : 0);
  const double blocks = waves * (steps * step + ends) + c.block * load;
  return c.launch + blocks * (tiling.columns == 128 ? 1.2 : 1) +
         dram_bytes(sizes) * c.dram_byte * nano;
}

double wide_cost(const Tiling& tiling, const GemmSizes& sizes, const GemmCoefficients& all) {
  const auto& c = all.wide;
  const double load = load_of(sizes, tiling);
  const auto steps = static_cast<double>(sizes.k_steps());
  const double smooth = sizes.smooth ? 1 : 0;
  const double wave = tiling.cooperative
                          ? c.step_256 * steps + c.tile_256 + c.smooth_256 * smooth
                          : soft_max((c.step_128 + c.step_128_load * std::min(load, 1.)) * steps,
                                     c.smooth_128 * (1 + smooth));
  const double sharing = tiling.cluster == 1 ? 1 : load > 0.7 ? c.multicast : 1.01;
  return (std::ceil(load) * wave + c.launch) * sharing;
}

double tiles_cost(const Tiling& tiling, const GemmSizes& sizes, const GemmCoefficients& all) {
  const auto& c = all.tiles;
  const TileMemory memory(sizes, tiling);
  const double load = load_of(sizes, tiling);
  const double busy = std::min(load, 1.);
  const auto when = [](bool condition, double cost) { return condition ? cost : 0; };

  // A wgmma of under 64 columns waits for its operands from shared memory.
  const double mma = tiling.rows * std::max(tiling.columns, 32 + tiling.columns / 2) * nano *
                     (c.mma + c.mma_load * busy) * (tiling.cooperative ? c.cooperative_mma : 1);
  const double input_rows = tiling.rows * (sizes.taps > 1 ? c.im2col : 1);
  const double bytes =
      soft_max((input_rows + tiling.columns) * c.sm_byte,
               (input_rows + ratio(tiling.columns, tiling.cluster)) * c.l2_byte * busy) *
      row_bytes * nano;
  const double step = soft_max(soft_max(mma, bytes), c.latency / memory.stages) + c.step +
                      when(tiling.cluster > 1, c.multicast_step);
  // TMA is slow to fill a row with zeros, as the last step of each tap may need.
  const double filled =
      soft_max(step, (tiling.rows * c.filled_row +
                      ratio(tiling.columns, tiling.cluster) * c.filled_column * busy) *
                         nano);
  const double filled_share = sizes.channels % tile_k != 0 ? ratio(sizes.taps, sizes.k_steps()) : 0;
  const double main_loop =
      parts(sizes.k_steps(), tiling.splits) * std::lerp(step, filled, filled_share) + c.tile;

  // Its accumulators leave a warpgroup few registers for the epilogue.
  const bool is_crowded = tiling.rows == 192;
  const double value = c.value + when(is_crowded, sizes.smooth ? c.crowded_smooth : c.crowded) +
                       when(sizes.smooth && tiling.splits == 1, c.smooth_value) +
                       when(sizes.residual, c.residual_value) +
                       when(!sizes.has_aligned_rows(), c.unaligned_value) +
                       when(memory.box_columns == 32, c.half_boxes);
  const double epilogue = c.epilogue + tiling.rows * tiling.columns * value * nano *
                                           (tiling.cooperative ? c.cooperative_epilogue : 1);
  const double alone = main_loop + epilogue;
  const double later = tiling.cooperative ? alone : soft_max(main_loop, alone * c.overlap);
  const double partials = static_cast<double>(sizes.rows * sizes.columns) * tiling.splits;
  return c.launch +
         soft_max(alone + (std::ceil(load) - 1) * later, dram_bytes(sizes) * c.dram_byte * nano) +
         when(tiling.cluster > 1, c.multicast) +
         when(tiling.splits > 1, c.split + partials * c.split_value * nano);
}

double small_conv_cost(const Tiling& tiling, const GemmSizes& sizes, const GemmCoefficients& all) {
  const auto& c = all.small_conv;
  const double values = tiling.rows * tiling.columns * nano;
  // A K step of a small tile is bound by latency, so an even smaller tile is no faster.
  const double step = soft_max(values * c.step_value, c.step_latency);
  const double steps = parts(sizes.channels * sizes.taps, std::int64_t{tile_k} * tiling.splits);
  const double epilogue = values * (c.value + (sizes.residual ? c.residual_value : 0) +
                                    (sizes.smooth ? c.smooth_value / tiling.splits : 0)) +
                          (tiling.splits > 1 ? c.split + c.each_split * tiling.splits : 0);
  // Blocks that share an SM hide some of each other's stalls.
  const double load = load_of(sizes, tiling);
  const double waves = 1 + (std::ceil(load) - 1) * c.overlap;
  const auto empty =
      static_cast<double>(round_up<std::int64_t>(sizes.columns, tiling.columns) - sizes.columns);
  return c.launch + waves * (steps * step + epilogue) +
         load * steps * (empty * c.empty_column + tiling.columns * c.weight_column) * nano;
}

void add_tile_variants(const GemmSizes& sizes, const Tiling& plain, std::vector<Tiling>& all) {
  constexpr int least_stages = 3;
  constexpr int least_split_steps = 4;
  constexpr std::int64_t most_splits = 32;
  const auto add = [&](int cluster, std::int64_t splits) {
    Tiling tiling = plain;
    tiling.cluster = cluster;
    // No split may be left without a step.
    tiling.splits =
        static_cast<int>(divide_up(sizes.k_steps(), divide_up(sizes.k_steps(), splits)));
    if (TileMemory(sizes, tiling).stages >= least_stages) all.push_back(tiling);
  };
  add(1, 1);
  const std::int64_t tiles = count_tiles(sizes, plain);
  if (sizes.rows > plain.rows && 2 * tiles > sizes.multiprocessors) add(2, 1);
  const std::int64_t splits =
      std::min({sizes.multiprocessors / tiles, sizes.k_steps() / least_split_steps, most_splits});
  if (splits > 1 && sizes.has_aligned_rows() && sizes.second_steps == 0) add(1, splits);
}

std::vector<Tiling> unranked(GemmKernel kernel, const GemmSizes& sizes) {
  std::vector<Tiling> all;
  const auto add_splits = [&](TileSize tile, std::initializer_list<int> counts, std::int64_t most) {
    for (const int splits : counts) {
      if (splits == 1 || splits <= most)
        all.push_back({kernel, tile.rows, tile.columns, false, 1, splits});
    }
  };
  switch (kernel) {
    case GemmKernel::narrow:
      for (const int columns : {32, 64, 128})
        add_splits({64, columns}, {1, 2, 3, 4, 8}, sizes.k_steps());
      break;
    case GemmKernel::wide:
      for (const int cluster : {1, 2}) {
        for (const int columns : {128, 256})
          all.push_back({kernel, 128, columns, columns == 256, cluster});
      }
      break;
    case GemmKernel::tiles:
      for (const auto [rows, columns] : warpgroup_tiles) {
        if (sizes.transposed_weight && columns % tile_k != 0) continue;
        add_tile_variants(sizes, {kernel, rows, columns}, all);
        // A TMA box has at most 256 rows.
        if (rows <= 128) add_tile_variants(sizes, {kernel, 2 * rows, columns, true}, all);
      }
      break;
    case GemmKernel::small_conv:
      for (const TileSize tile : small_conv_tiles)
        add_splits(tile, {1, 2, 4, 8}, sizes.channels * sizes.taps / tile_k);
      break;
  }
  return all;
}

/// What GemmKernel::narrow loses behind another kernel, if it has several tiles of rows.
double crowding_cost(const Tiling& tiling, const GemmSizes& sizes) {
  // A launch that starts early puts two blocks on the first SMs that come free, however few blocks
  // it has. Those share the SM's bandwidth for the steps that their head start does not cover.
  constexpr double head_start = 12;
  // The widest tile has too few stages to gain from a head start.
  constexpr double few_stages = 3;
  const double load = load_of(sizes, tiling);
  const double late_steps = std::max(parts(sizes.k_steps(), tiling.splits) - head_start, 0.);
  return (tiling.columns == 128 ? few_stages : 0) +
         late_steps * (2 * std::ceil(load / 2) - std::max(load, 1.)) *
             (tiling.rows + tiling.columns) * row_bytes *
             fitted_gemm_coefficients.narrow.step_byte * nano;
}

/// The models are fitted to kernels alone. This adds what they gain or lose behind another kernel.
double cost_in_model(const Tiling& tiling, const GemmSizes& sizes) {
  // The set-up of a block, which is long for GemmKernel::tiles, overlaps the kernel before.
  constexpr double early_setup = 0.8;
  // A cluster waits until all of its SMs have room. For a multicast those are whole SMs, and it
  // gains little, since an image is mostly still in the L2 cache.
  constexpr double late_split = 0.5;
  constexpr double late_multicast = 3;
  const double alone = cost_of(tiling, sizes, fitted_gemm_coefficients);
  if (tiling.kernel == GemmKernel::tiles)
    return alone - early_setup + (tiling.cluster > 1 && sizes.taps > 1 ? late_multicast : 0);
  if (tiling.kernel == GemmKernel::small_conv && tiling.splits > 1) return alone + late_split;
  if (tiling.kernel == GemmKernel::narrow && sizes.rows > tiling.rows)
    return alone + crowding_cost(tiling, sizes);
  return alone;
}

double least_cost(GemmKernel kernel, const GemmSizes& sizes) {
  double least = HUGE_VAL;
  for (const Tiling& tiling : unranked(kernel, sizes))
    least = std::min(least, cost_in_model(tiling, sizes));
  // Small blocks fit beside their predecessor's, and load their weights while it runs. That shows
  // only where all of the weights then fit in their stages.
  constexpr double early_start = 1.5;
  constexpr double sm_stage_bytes = 96 << 10;
  const double weight_bytes =
      2 * parts(sizes.rows, 64) * static_cast<double>(sizes.columns * sizes.channels);
  const bool starts_early =
      kernel == GemmKernel::narrow &&
      weight_bytes <= sm_stage_bytes * static_cast<double>(sizes.multiprocessors);
  return least - (starts_early ? early_start : 0);
}

std::vector<std::int64_t> numbers_of(const Tiling& tiling) {
  const auto [kernel, rows, columns, cooperative, cluster, splits, cost] = tiling;
  if (kernel == GemmKernel::narrow) return {columns, splits};
  if (kernel == GemmKernel::wide) return {columns, cooperative ? 0 : 1, cluster};
  if (kernel == GemmKernel::small_conv) {
    const auto is_own = [&](TileSize tile) {
      return tile.rows == tiling.rows && tile.columns == tiling.columns;
    };
    return {std::ranges::find_if(small_conv_tiles, is_own) - small_conv_tiles.begin(), splits};
  }
  if (!cooperative && cluster == 1 && splits == 1) return {rows, columns};
  return {rows, columns, cooperative ? 1 : 0, cluster, splits};
}

}  // namespace

Choice Tiling::choice() const {
  if (kernel == GemmKernel::narrow)
    return {text("columns{}_splits{}", columns, splits), numbers_of(*this)};
  if (kernel == GemmKernel::wide) {
    return {text("columns{}_{}_cluster{}", columns, cooperative ? "shared" : "turns", cluster),
            numbers_of(*this)};
  }
  return {text("{}x{}{}{}{}", rows, columns, cooperative ? "_shared" : "",
               cluster > 1 ? "_cluster2" : "", splits > 1 ? text("_split{}", splits) : ""),
          numbers_of(*this)};
}

NarrowMemory::NarrowMemory(const GemmSizes& sizes, const Tiling& tiling) {
  constexpr int most_bytes = 111 * 1024;
  constexpr int alignment = 1024;
  const auto rows = static_cast<int>(std::min<std::int64_t>(sizes.rows, tiling.rows));
  box_rows = round_up(rows, 8);
  epilogue_rows = divide_up(rows, tiling.splits);
  const int stage_bytes = (box_rows + tiling.columns) * row_bytes;
  const int partials = tiling.splits * epilogue_rows * partials_stride(tiling.columns) * 4;
  // wgmma reads all rows of a tile, even past the last stage. Without a cluster, the partial sums
  // take the stages' place.
  const int others = alignment + std::max(0, tiling.rows * row_bytes - stage_bytes) +
                     (tiling.splits == 1 ? 0 : partials);
  stages = static_cast<int>(
      std::clamp<std::int64_t>(divide_up<std::int64_t>(sizes.k_steps(), tiling.splits), 2,
                               std::min(max_stages, (most_bytes - others) / stage_bytes)));
  bytes = std::max(stages * stage_bytes + others, partials);
}

TileMemory::TileMemory(const GemmSizes& sizes, const Tiling& tiling)
    : box_columns(tiling.columns % 64 == 0 ? 64 : 32),
      stage_bytes((tiling.rows + tiling.columns) * row_bytes) {
  constexpr int most_bytes = 227 * 1024;
  const int tile_boxes =
      tiling.rows / (tiling.cooperative ? 128 : 64) * tiling.columns / box_columns;
  // The whole residual arrives during the main loop, and unaligned rows leave in one pass.
  const bool stages_tile = sizes.residual || !sizes.has_aligned_rows();
  warp_boxes = tiling.splits > 1 ? 0 : stages_tile ? tile_boxes : std::min(tile_boxes, 2);
  const bool both_work = tiling.cooperative || count_tiles(sizes, tiling) > sizes.multiprocessors;
  const int others =
      fixed_bytes(tiling.columns) + (both_work ? 8 : 4) * warp_boxes * 16 * box_columns * 2;
  stages = std::min(max_stages, (most_bytes - others) / stage_bytes);
  bytes = others + stages * stage_bytes;
}

double cost_of(const Tiling& tiling, const GemmSizes& sizes, const GemmCoefficients& coefficients) {
  constexpr std::array costs{narrow_cost, wide_cost, tiles_cost, small_conv_cost};
  return costs.at(static_cast<std::size_t>(tiling.kernel))(tiling, sizes, coefficients);
}

std::vector<Tiling> tilings(GemmKernel kernel, const GemmSizes& sizes) {
  std::vector<Tiling> all = unranked(kernel, sizes);
  for (Tiling& tiling : all) tiling.cost = cost_in_model(tiling, sizes);
  std::ranges::stable_sort(all, {}, &Tiling::cost);
  return all;
}

bool beats(GemmKernel kernel, GemmKernel rival, const GemmSizes& sizes) {
  return least_cost(kernel, sizes) < least_cost(rival, sizes);
}

std::vector<Choice> choices_of(const std::vector<Tiling>& ranked, std::size_t most) {
  std::vector<Choice> choices;
  for (std::size_t i = 0; i < std::min(most, ranked.size()); ++i)
    choices.push_back(ranked[i].choice());
  return choices;
}

Tiling tiling_of(GemmKernel kernel, const GemmSizes& sizes, const Choice& choice) {
  for (const Tiling& tiling : unranked(kernel, sizes)) {
    if (numbers_of(tiling) == choice.data) return tiling;
  }
  fail(Code::unsupported, "the choice {} is not this kernel's", choice.name);
}

}  // namespace runner::cuda::policy
