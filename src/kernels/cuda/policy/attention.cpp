#include "src/kernels/cuda/policy/attention.h"

#include <algorithm>

#include "src/base/arithmetic.h"
#include "src/kernels/cuda/policy/terms.h"

namespace runner::cuda::policy {
namespace {

/// The tiles of keys that a tile of queries runs over: on average, and at most.
struct KeyTiles {
  KeyTiles(const AttentionSizes& sizes, std::int64_t rows, std::int64_t keys) {
    const std::int64_t span =
        sizes.window == 0 ? sizes.slots : rows + (sizes.causal ? 1 : 2) * (sizes.window - 1);
    most = parts(std::min(span, sizes.slots), keys);
    mean = most;
    if (!sizes.causal) return;
    // A sample of a long sequence's tiles is enough.
    constexpr std::int64_t most_samples = 32;
    const std::int64_t row_tiles = std::max<std::int64_t>(divide_up(sizes.tokens, rows), 1);
    const std::int64_t samples = std::min(row_tiles, most_samples);
    const std::int64_t before = sizes.rows_before(rows);
    double sum = 0;
    for (std::int64_t i = 0; i < samples; ++i) {
      const std::int64_t end = ((2 * i + 1) * row_tiles / (2 * samples) + 1) * rows - before;
      sum +=
          parts(std::clamp<std::int64_t>(sizes.slots - sizes.tokens + end, 1, sizes.slots), keys);
    }
    mean = std::min(most, sum / static_cast<double>(samples));
  }

  double mean;
  double most;
};

/// The time for works of these lengths on `places` that take them longest first.
double makespan(double works, double places, double mean, double longest) {
  return mean == longest ? std::ceil(works / places) * mean
                         : soft_max(longest, works / places * mean);
}

}  // namespace

std::int64_t AttentionSizes::rows_before(std::int64_t tile_rows) const {
  return is_triangle() ? (round_up(tokens, tile_rows) - tokens) / 64 * 64 : 0;
}

AttentionMemory::AttentionMemory(const AttentionSizes& sizes, const AttentionTile& tile)
    : bias_panels(panels(tile.keys * sizes.bias_bytes / 2)) {
  constexpr int room = 227 * 1024 - control_bytes;
  const int stage_bytes =
      key_bytes(tile) + value_bytes(tile) + bias_panels * tile.groups * 64 * 128;
  query_stages = 2 * query_bytes(tile) + 2 * stage_bytes <= room ? 2 : 1;
  stages = std::min(max_stages, (room - query_stages * query_bytes(tile)) / stage_bytes);
  bytes = control_bytes + query_stages * query_bytes(tile) + stages * stage_bytes;
}

Choice AttentionTiling::choice() const {
  const AttentionTile& tile = attention_tiles.at(index);
  return {text("{}x{}_size{}", 64 * tile.groups, tile.keys, tile.size),
          {64L * tile.groups, tile.keys, tile.size}};
}

double cost_of(const AttentionTile& tile, const AttentionSizes& sizes,
               const AttentionCoefficients& coefficients) {
  const auto& c = coefficients.persistent;
  const std::int64_t rows = 64L * tile.groups;
  // Warpgroups skip the tiles of a window that they do not see, and those without queries skip all.
  const KeyTiles tiles(sizes, sizes.window > 0 ? (rows + 64) / 2 : rows, tile.keys);
  const double row_tiles = parts(sizes.tokens, rows);
  const double groups = parts(sizes.tokens, 64) / row_tiles;
  const double score = (c.score + (sizes.adjusts() ? c.adjusted_score : 0) +
                        c.column * (tile.size + tile.value_size)) *
                       (tile.groups == 3 ? c.three_groups : 1);
  const double each =
      c.tile + 64 * tile.keys * score * nano * (groups + c.idle_group * (tile.groups - groups));
  const double fixed = c.work + c.work_column * static_cast<double>(rows * tile.value_size) * nano;
  const double works =
      static_cast<double>(sizes.lines) * row_tiles * parts(sizes.value_size, tile.value_size);
  return c.launch + makespan(works, static_cast<double>(sizes.multiprocessors),
                             fixed + tiles.mean * each, fixed + tiles.most * each);
}

double tiled_attention_cost(const AttentionSizes& sizes,
                            const AttentionCoefficients& coefficients) {
  const auto& c = coefficients.tiled;
  const std::int64_t size = std::max(sizes.size, sizes.value_size);
  if (size > 256) return HUGE_VAL;
  const KeyTiles tiles(sizes, 64, 64);
  const double columns = size <= 64 ? 128 : size <= 128 ? 256 : 512;
  const double each =
      64 * 64 * (c.score + (sizes.adjusts() ? c.adjusted_score : 0) + c.column * columns) * nano;
  const double blocks = static_cast<double>(sizes.lines) * parts(sizes.tokens, 64);
  // Several blocks share an SM. One alone cannot keep it busy.
  return c.launch + soft_max((c.block + tiles.most * each) * c.lone_block,
                             blocks / static_cast<double>(sizes.multiprocessors) *
                                 (c.block + tiles.mean * each));
}

std::vector<AttentionTiling> tilings(const AttentionSizes& sizes) {
  const std::int64_t size = std::max(sizes.size, sizes.value_size);
  std::vector<AttentionTiling> all;
  for (std::size_t i = 0; i < attention_tiles.size(); ++i) {
    const AttentionTile& tile = attention_tiles.at(i);
    const bool fits = size <= tile.size && tile.size <= std::max<std::int64_t>(2 * size, 64) &&
                      (tile.adjusts || !sizes.adjusts()) &&
                      AttentionMemory(sizes, tile).stages >= 2;
    const AttentionTiling tiling{i, cost_of(tile, sizes, fitted_attention_coefficients)};
    // A tile without the code for a bias comes first, and makes the same one with it needless.
    if (fits && std::ranges::find(all, tiling.choice(), &AttentionTiling::choice) == all.end())
      all.push_back(tiling);
  }
  std::ranges::stable_sort(all, {}, &AttentionTiling::cost);
  return all;
}

bool persistent_attention_is_fastest(const AttentionSizes& sizes) {
  return tilings(sizes)[0].cost < tiled_attention_cost(sizes, fitted_attention_coefficients);
}

}  // namespace runner::cuda::policy
