#pragma once

#include <cstdint>
#include <vector>

#include "runner/kernel.h"

// The cost model that picks the kernel and the tiling of a 16-bit GEMM or a dense convolution in an
// untuned plan. `opsrunner_policies` fits its coefficients; see docs/internals/contributing.md.
namespace runner::cuda::policy {

/// The sizes of input[rows, k] * transpose(weight[columns, k]), and what its epilogue costs.
struct GemmSizes {
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t channels = 0;  ///< K is channels * taps.
  std::int64_t taps = 1;
  std::int64_t multiprocessors = 0;
  bool residual = false;
  bool smooth = false;  ///< The activation does more than clamp.
  bool transposed_weight = false;
  /// The K steps of a second product that goes into the same sums.
  std::int64_t second_steps = 0;

  [[nodiscard]] bool has_aligned_rows() const { return columns % 8 == 0; }
  /// In steps of 64 that do not cross from one tap to the next.
  [[nodiscard]] std::int64_t k_steps() const {
    return taps * ((channels + 63) / 64) + second_steps;
  }
};

enum class GemmKernel : std::uint8_t {
  narrow,      ///< cuda.gemm_narrow
  wide,        ///< cuda.gemm_wide
  tiles,       ///< cuda.gemm_tiles and cuda.conv_warpgroup
  small_conv,  ///< cuda.conv_tiled
};

struct Tiling {
  GemmKernel kernel{};
  int rows = 0;
  int columns = 0;
  /// Whether two warpgroups share each tile. Otherwise they take alternate ones (ping-pong).
  bool cooperative = false;
  int cluster = 1;  ///< The blocks that share a weight's tile by multicast.
  int splits = 1;   ///< Of K.
  double cost = 0;  ///< In microseconds.

  /// Its name and numbers in plans, in FORCE and in the disk cache.
  [[nodiscard]] Choice choice() const;
};

/// The shared memory of a block of GemmKernel::narrow, which is under half of an SM's.
struct NarrowMemory {
  static constexpr int max_stages = 16;
  /// The floats between rows of partial sums, padded against bank conflicts.
  RUNNER_HOST_DEVICE static constexpr int partials_stride(int columns) { return columns + 8; }

  NarrowMemory(const GemmSizes& sizes, const Tiling& tiling);

  int box_rows;       ///< Of the input, in a stage.
  int epilogue_rows;  ///< How many of a tile's rows each block of a cluster reduces and stores.
  int stages;
  int bytes;
};

/// The shared memory of a block of GemmKernel::tiles.
struct TileMemory {
  static constexpr int max_stages = 8;
  static constexpr int barrier_bytes = 256;
  /// The barriers, and each consumer warp's bias.
  static constexpr int fixed_bytes(int columns) {
    return (barrier_bytes + 8 * 2 * columns + 1023) / 1024 * 1024;
  }

  TileMemory(const GemmSizes& sizes, const Tiling& tiling);

  int box_columns;  ///< A warp stages its results in boxes of 16 rows and so many columns.
  int warp_boxes;   ///< How many boxes a warp has room for: all of a tile's, or two.
  int stage_bytes;
  int stages;
  int bytes;
};

/// Times are in microseconds, or in nanoseconds if they are for one element or one byte.
struct GemmCoefficients {
  struct {
    double launch, step_latency, step_byte, ends, ends_value, split, each_split, block, dram_byte;
  } narrow;
  struct {
    double launch, step_256, tile_256, step_128, step_128_load, smooth_128, smooth_256, multicast;
  } wide;
  struct {
    double launch, mma, mma_load, cooperative_mma, sm_byte, l2_byte, im2col, latency, step, tile;
    double value, smooth_value, residual_value, unaligned_value, epilogue, cooperative_epilogue;
    double overlap, dram_byte, multicast, split, split_value, half_boxes, filled_row,
        multicast_step, crowded, crowded_smooth, filled_column;
  } tiles;
  struct {
    double launch, step_latency, step_value, value, smooth_value, split, each_split, overlap,
        residual_value, empty_column, weight_column;
  } small_conv;
};

extern const GemmCoefficients fitted_gemm_coefficients;

double cost_of(const Tiling& tiling, const GemmSizes& sizes, const GemmCoefficients& coefficients);

/// The kernel's tilings for these sizes, cheapest first.
std::vector<Tiling> tilings(GemmKernel kernel, const GemmSizes& sizes);

/// Whether the kernel's best tiling is cheaper than any of `rival`'s, among a model's other
/// kernels.
bool beats(GemmKernel kernel, GemmKernel rival, const GemmSizes& sizes);

/// The first `most` of the tilings, as a kernel's choices.
std::vector<Choice> choices_of(const std::vector<Tiling>& ranked, std::size_t most);

/// The tiling that `choice` stands for. It throws if there is none, as for a stale cache entry.
Tiling tiling_of(GemmKernel kernel, const GemmSizes& sizes, const Choice& choice);

}  // namespace runner::cuda::policy
