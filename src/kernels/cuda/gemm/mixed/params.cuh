#pragma once

#include "src/kernels/cuda/gemm/epilogue.cuh"
#include "src/kernels/cuda/primitives/tma.cuh"

// The parameters and the tiles of the mixed-input GEMM; see kernel.cuh.
namespace runner::cuda::mixed {

enum class Format : std::uint8_t { dense, int8, fp8, int4, fp4 };

inline constexpr int warps = 8;
inline constexpr int threads = warps * warp_size;
/// A warp takes 8 of the epilogue's pairs of columns, as the 16 rows of one MMA.
inline constexpr int warp_pairs = 8;
inline constexpr int tile_pairs = warps * warp_pairs;
inline constexpr int tile_columns = 2 * tile_pairs;
/// Quantised weights are unpacked in pieces of this many values, which share a scale.
inline constexpr int piece_k = 32;
inline constexpr int max_stages = 16;

/// The shared memory of one kernel instance. Each stage holds a K step of the weight and then of
/// the input.
struct Layout {
  Format format{};
  int rows = 0;  ///< Of the input, in a tile.
  bool warpgroups = false;

  [[nodiscard]] constexpr int bits() const {
    return format == Format::dense ? 16 : format == Format::int8 || format == Format::fp8 ? 8 : 4;
  }
  /// Longer steps have fewer barriers, as long as enough stages fit.
  [[nodiscard]] constexpr int step_k() const {
    if (rows * bits() <= 64 && warpgroups) return 256;
    return rows * bits() <= 256 && format != Format::dense ? 128 : 64;
  }
  [[nodiscard]] constexpr int weight_row_vectors() const { return step_k() * bits() / 128; }
  [[nodiscard]] constexpr int weight_bytes() const {
    return tile_columns * weight_row_vectors() * vector_bytes;
  }
  [[nodiscard]] constexpr int stage_bytes() const { return weight_bytes() + rows * step_k() * 2; }
  /// With two blocks on an SM, one's epilogue overlaps the other's MMAs, or the next GEMM's block
  /// already loads its weights.
  [[nodiscard]] constexpr int blocks_per_sm() const { return rows > 128 ? 1 : 2; }
  [[nodiscard]] constexpr int stages() const {
    return ((warpgroups ? 216 : 160) << 10) / blocks_per_sm() / stage_bytes();
  }
  /// Whether a step's wgmma may still run when the next step starts, which takes one stage.
  [[nodiscard]] constexpr bool overlaps_steps() const {
    return warpgroups && stages() > 4 && (format != Format::dense || rows > 16);
  }
  [[nodiscard]] constexpr int steps_ahead() const { return stages() - (overlaps_steps() ? 2 : 1); }
  [[nodiscard]] constexpr int pipeline_bytes() const { return stages() * stage_bytes(); }
};

/// What follows the stages in shared memory.
struct BlockState {
  float2 affine[tile_columns];  ///< For each weight row, what multiplies its sums and is added.
  DsmemBarrier dsmem;
  Mbarrier inputs[max_stages];  ///< If TMA loads the input.
};

/// Consecutive entries of the list of (token, choice) pairs, sorted by expert.
struct alignas(16) ExpertTile {
  int expert;  ///< Negative for ids that name no expert.
  int first;
  int count;
};

enum class Routing : std::uint8_t {
  none,    ///< One weight serves all rows.
  direct,  ///< Each (token, choice) pair is a tile of one row.
  summed,  ///< The same, and the blocks of a cluster take a token's choices and add them up.
  sorted,  ///< Tiles are listed in `Params::tiles`.
};

struct Params {
  RowTileMaps input_maps{};
  bool has_input_maps = false;
  int rows = 0;  ///< Of the result.
  int tile_rows = 0;
  int k = 0;
  int steps = 0;
  Divisor row_tiles{};
  Divisor column_tiles{};
  Divisor splits{1};  ///< Blocks for each tile. They form a cluster, unless there are `partials`.
  Divisor owner_warps{warps};  ///< How many warps' columns each block of a cluster adds up.
  Divisor row_threads{};       ///< In the epilogue.
  bool in_vectors = false;     ///< Whether the epilogue takes four pairs at a time.
  /// Whether the weight is loaded while the previous kernel runs. Ids are then read on trust, and
  /// checked afterwards.
  bool prefetches = false;
  unsigned input_stride = 0;  ///< In vectors, like the next two.
  unsigned weight_stride = 0;
  int64_t expert_stride = 0;
  int groups = 1;
  Divisor group_pieces{1 << 30};
  const uint4* input = nullptr;
  const uint4* weight = nullptr;
  /// With one group, 8-bit weights are not scaled as they are unpacked, but their sums are.
  bool scales_sums = false;
  DType scale_type{};
  const void* scales = nullptr;  ///< [experts, columns, groups]
  const std::uint8_t* zero_points = nullptr;
  float* partials = nullptr;

  Routing routing = Routing::none;
  int experts = 1;
  Divisor pairs_per_input{1};  ///< The number of choices, if they share their token's input.
  Indices ids{};
  const void* expert_bias = nullptr;
  const void* shares = nullptr;  ///< Each pair's weight in its token's sum.
  DType share_type{};
  const ExpertTile* tiles = nullptr;
  const int* order = nullptr;
  FaultSink fault{};

  Epilogue epilogue{};

  /// The floats between rows of partial sums, padded against bank conflicts.
  [[nodiscard]] __host__ __device__ int partials_stride() const {
    return 2 * warp_pairs * owner_warps + 4;
  }
};

using Kernel = void (*)(Params);

/// The kernel instances, by how they multiply: with wgmma, or with mma.sync from sm_80 on.
inline constexpr std::array warpgroup_rows{16, 32, 64, 128, 256};
inline constexpr std::array warp_rows{16, 64};
Kernel f16_warpgroup_kernel(Layout layout);
Kernel bf16_warpgroup_kernel(Layout layout);
Kernel warp_kernel(DType dtype, Layout layout);
/// Adds up the `partials` and runs the epilogue, on GPUs without clusters.
Kernel summing_kernel(DType dtype);

}  // namespace runner::cuda::mixed
