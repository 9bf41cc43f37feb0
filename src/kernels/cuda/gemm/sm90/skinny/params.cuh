#pragma once

#include "src/kernels/cuda/gemm/few_rows.cuh"
#include "src/kernels/cuda/primitives/tma.cuh"
#include "src/kernels/cuda/primitives/wgmma.cuh"
#include "src/kernels/cuda/quant/unpack.cuh"

// The parameters of cuda.gemm_skinny, and what one of its blocks computes; see kernel.cuh.
namespace runner::cuda::sm90::skinny {

inline constexpr int warps = 8;
inline constexpr int threads = warps * warp_size;
inline constexpr int max_rows = 8;
/// A band is this many of the epilogue's pairs of columns, which are the 16 rows of one MMA.
inline constexpr int band_pairs = 8;
inline constexpr int warp_bands = 2;
/// A step is one vector for each of the four lanes of an MMA row.
inline constexpr int step_vectors = 4;
/// A stage of a warp's ring has two steps, which are one row of a TMA box.
inline constexpr int stage_steps = 2;
inline constexpr int box_bytes = band_pairs * stage_steps * step_vectors * vector_bytes;
inline constexpr int stage_bytes = 2 * warp_bands * box_bytes;
inline constexpr int max_stages = 6;
/// A span is a stretch of K that one warp takes.
inline constexpr int span_stages = 2;
inline constexpr int span_steps = span_stages * stage_steps;
inline constexpr int span_vectors = span_steps * step_vectors;

struct Barriers {
  Mbarrier weights[warps][max_stages];
  Mbarrier inputs[2];
  Mbarrier norm_weight;
  DsmemBarrier dsmem;
};

struct Params : FewRowOperands {
  CUtensorMap weight_map{};
  int spans = 0;
  int stages = 0;
  int tile_bands = 0;  ///< A cluster has this many, and the first `longer_tiles` one more.
  int longer_tiles = 0;
  Divisor cluster{1};      ///< Blocks that split K.
  Divisor warp_splits{1};  ///< Warps that split a block's part of K.
  int busy_warps = 0;
  Divisor owner_pairs{1};  ///< The most pairs that one block of a cluster adds up.
  int team_bits = 0;       ///< log2 of the threads that prepare one row of the input.
  int stage_stride = 0;    ///< The vectors from one staged row to the next.
  /// In vectors of shared memory, which starts with the warps' rings.
  int input_offset = 0;
  int norm_offset = 0;
  int partials_offset = 0;
  int barriers_offset = 0;
  Divisor group_steps{1 << 30};

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): it is called by its own type.
  void bind(const Arguments& arguments) {
    constexpr int64_t words = vector_bytes / 2;
    FewRowOperands::bind(arguments);
    weight_map =
        tiled_tensor_map({weight, 2, {vectors * words, epilogue.columns}, {weight_stride * words}},
                         {band_pairs}, CU_TENSOR_MAP_L2_PROMOTION_L2_256B);
  }
};

/// One block's pairs of columns and its range of K. It goes through that in chunks, each of which
/// has one span for each of the warps that split it.
struct Tile {
  explicit __device__ Tile(const Params& p) {
    const int index = p.cluster.divide(static_cast<int>(blockIdx.x));
    rank = static_cast<int>(blockIdx.x) - index * p.cluster;
    first_pair = (index * p.tile_bands + min(index, p.longer_tiles)) * band_pairs;
    pairs = (p.tile_bands + (index < p.longer_tiles ? 1 : 0)) * band_pairs;
    const int first_span = p.cluster.divide(p.spans * rank);
    const int end_span = p.cluster.divide(p.spans * (rank + 1));
    chunks = p.warp_splits.divide(end_span - first_span + p.warp_splits - 1);
    first_vector = first_span * span_vectors;
    end_vector = min(end_span * span_vectors, p.vectors);
  }

  int rank, first_pair, pairs, chunks, first_vector, end_vector;
};

}  // namespace runner::cuda::sm90::skinny
