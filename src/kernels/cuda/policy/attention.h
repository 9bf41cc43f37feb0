#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "runner/kernel.h"

// The cost model that picks the tile of cuda.attention_persistent, and weighs that kernel against
// cuda.attention_tiled.
namespace runner::cuda::policy {

struct AttentionSizes {
  std::int64_t lines = 0;  ///< Query heads, of all sequences.
  std::int64_t tokens = 0;
  std::int64_t slots = 0;
  std::int64_t size = 0;
  std::int64_t value_size = 0;
  std::int64_t window = 0;  ///< 0 if there is none.
  std::int64_t multiprocessors = 0;
  int bias_bytes = 0;  ///< Of one element; 0 without a bias.
  bool causal = false;
  bool capped = false;

  [[nodiscard]] bool adjusts() const { return bias_bytes > 0 || capped; }
  /// Whether late queries see far more keys than early ones.
  [[nodiscard]] bool is_triangle() const {
    return causal && slots < 2 * tokens && (window == 0 || 2 * window > slots);
  }
  /// How many rows early the first tile of queries starts. In a triangle, the tile that has idle
  /// warpgroups should be the one with the fewest keys.
  [[nodiscard]] std::int64_t rows_before(std::int64_t tile_rows) const;
};

struct AttentionTile {
  int size;        ///< The largest head of queries and keys.
  int value_size;  ///< The values' columns in one pass.
  int keys;
  int groups;    ///< Consumer warpgroups, of 64 queries each.
  bool adjusts;  ///< Whether it has the code for a bias and a soft cap.
};

/// There is a kernel for each.
inline constexpr auto attention_tiles = std::to_array<AttentionTile>({
    {48, 48, 128, 3, false},
    {64, 64, 128, 2, false},
    {64, 64, 128, 3, false},
    {64, 64, 64, 3, true},
    {64, 64, 128, 2, true},
    {80, 80, 128, 2, false},
    {128, 128, 128, 2, false},
    {128, 128, 64, 2, true},
    {192, 192, 64, 2, false},
    {256, 256, 64, 2, true},
    {512, 256, 32, 2, false},
});

/// A block's shared memory: barriers and key masks, stages of queries, and stages of keys, values
/// and bias. Each of those is in panels of 64 columns.
struct AttentionMemory {
  static constexpr int max_stages = 4;
  static constexpr int control_bytes = 3 * 1024;

  static constexpr int panels(int columns) { return (columns + 63) / 64; }
  static constexpr int query_bytes(AttentionTile tile) {
    return panels(tile.size) * tile.groups * 64 * 128;
  }
  static constexpr int key_bytes(AttentionTile tile) { return panels(tile.size) * tile.keys * 128; }
  static constexpr int value_bytes(AttentionTile tile) {
    return panels(tile.value_size) * tile.keys * 128;
  }

  AttentionMemory(const AttentionSizes& sizes, const AttentionTile& tile);

  int bias_panels;
  int query_stages;
  int stages;
  int bytes;
};

struct AttentionTiling {
  std::size_t index = 0;  ///< In `attention_tiles`.
  double cost = 0;        ///< In microseconds.

  [[nodiscard]] Choice choice() const;
};

/// Times are in microseconds, or in nanoseconds if they are for one score.
struct AttentionCoefficients {
  struct {
    double launch, work, work_column, tile, score, adjusted_score, column, three_groups, idle_group;
  } persistent;
  struct {
    double launch, block, score, adjusted_score, column, lone_block;
  } tiled;
};

extern const AttentionCoefficients fitted_attention_coefficients;

double cost_of(const AttentionTile& tile, const AttentionSizes& sizes,
               const AttentionCoefficients& coefficients);
/// That of cuda.attention_tiled with its best choice.
double tiled_attention_cost(const AttentionSizes& sizes, const AttentionCoefficients& coefficients);

/// The tiles that can take these sizes, cheapest first.
std::vector<AttentionTiling> tilings(const AttentionSizes& sizes);

/// There must be a tiling for the sizes.
bool persistent_attention_is_fastest(const AttentionSizes& sizes);

}  // namespace runner::cuda::policy
