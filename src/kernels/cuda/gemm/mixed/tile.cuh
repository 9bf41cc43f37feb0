#pragma once

#include "src/kernels/cuda/gemm/mixed/params.cuh"

// What one block of the mixed-input GEMM computes, and how it copies that into its stages.
namespace runner::cuda::mixed {

struct Tile {
  __device__ Tile(const Params& p, int block) {
    index = p.splits.divide(block);
    split = block - index * p.splits;
    // Blocks that read the same weights are neighbours, so that they meet in the L2 cache.
    const bool by_expert = p.routing == Routing::sorted;
    row_tile = by_expert ? p.column_tiles.divide(index) : p.row_tiles.remainder(index);
    first_pair =
        (by_expert ? p.column_tiles.remainder(index) : p.row_tiles.divide(index)) * tile_pairs;
    first_row = p.routing == Routing::none ? row_tile * p.tile_rows : row_tile;
    rows = p.routing == Routing::none ? min(p.rows - first_row, p.tile_rows) : 1;
    const bool splits_k = p.routing != Routing::summed;
    first_step = splits_k ? p.splits.divide(p.steps * split) : 0;
    all_steps = (splits_k ? p.splits.divide(p.steps * (split + 1)) : p.steps) - first_step;
  }

  /// The row of the result, or the (token, choice) pair.
  [[nodiscard]] __device__ int output_row(const Params& p, int row) const {
    return p.routing == Routing::sorted ? p.order[first_row + row] : first_row + row;
  }
  [[nodiscard]] __device__ int pair(const Params& p, int row) const {
    return p.routing == Routing::summed ? first_row * p.splits + split : output_row(p, row);
  }

  /// Starts reading the id, unless the routing is none or sorted. It goes past the L1 cache, which
  /// a read before the PDL wait would leave stale.
  [[nodiscard]] __device__ int64_t request_id(const Params& p) const {
    if (p.routing == Routing::none || p.routing == Routing::sorted) return 0;
    return p.ids.is_i64 ? static_cast<const volatile int64_t*>(p.ids.data)[pair(p, 0)]
                        : static_cast<const volatile int*>(p.ids.data)[pair(p, 0)];
  }
  __device__ void take_id(const Params& p, int64_t id) {
    expert = id >= 0 && id < p.experts ? static_cast<int>(id) : -1;
  }
  __device__ void take_sorted(const Params& p) {
    const ExpertTile own = p.tiles[row_tile];
    expert = own.expert;
    first_row = own.first;
    rows = own.count;
  }

  [[nodiscard]] __device__ int steps() const { return expert < 0 ? 0 : all_steps; }

  /// The weight's row for one of the tile's. A warp's rows g and g + 8 are the columns of a pair.
  [[nodiscard]] __device__ int column(const Params& p, int tile_row) const {
    const int first = p.epilogue.first_column(first_pair + tile_row / 16 * 8 + tile_row % 8);
    return min(first + tile_row / 8 % 2 * p.epilogue.distance, p.epilogue.columns - 1);
  }

  int index, split, row_tile, first_pair, first_row, rows, first_step, all_steps;
  int expert = 0;
};

/// Where a vector lies among rows of `row_vectors`. The XOR spreads eight rows over all banks, and
/// for rows of eight vectors it is wgmma's 128-byte swizzle.
template <int row_vectors>
__device__ unsigned swizzled(int row, int vector) {
  return (row * row_vectors + (vector ^ (row * row_vectors / 8 % row_vectors))) * vector_bytes;
}

/// Each thread copies the same vector of several rows of the weight, and of the input. The input
/// lies in panels of 64 columns. What is beyond K becomes zeros.
template <Layout layout>
class Loader {
 public:
  __device__ Loader(const Params& p, const Tile& tile) {
#pragma unroll
    for (int i = 0; i < weight_copies; ++i) {
      weight_rows_[i] = tile.column(p, (thread_ + i * threads) / weight_vectors) * p.weight_stride;
      // This keeps the compiler from putting the work off until after the PDL wait.
      asm volatile("" : "+r"(weight_rows_[i]));
    }
  }

  __device__ void aim_at_weight(const Params& p, const Tile& tile) {
    const int vector = tile.first_step * weight_vectors + thread_ % weight_vectors;
    weight_ = p.weight + max(tile.expert, 0) * p.expert_stride + vector;
    weight_left_ = p.k / (128 / layout.bits()) - vector;
  }

  __device__ void aim_at_input(const Params& p, const Tile& tile) {
    const int vector = tile.first_step * input_vectors + thread_ % input_vectors;
    input_ = p.input + vector;
    input_left_ = p.k / 8 - vector;
    rows_left_ = tile.rows - thread_ / input_vectors;
#pragma unroll
    for (int i = 0; i < input_copies; ++i) {
      const int row = min((thread_ + i * threads) / input_vectors, tile.rows - 1);
      input_rows_[i] = p.pairs_per_input.divide(tile.pair(p, row)) * p.input_stride;
    }
  }

  /// These start copying the next step into the stage at this address.
  __device__ void request_weight(unsigned stage) {
    const unsigned to =
        stage + swizzled<weight_vectors>(thread_ / weight_vectors, thread_ % weight_vectors);
#pragma unroll
    for (int i = 0; i < weight_copies; ++i) {
      asm volatile(
          "cp.async.cg.shared.global.L2::256B [%0], [%1], 16, %2;" ::"r"(to + i * threads * 16),
          "l"(weight_ + weight_rows_[i]), "r"(weight_left_ > 0 ? vector_bytes : 0)
          : "memory");
    }
    weight_ += weight_vectors;
    weight_left_ -= weight_vectors;
  }

  __device__ void request_input(unsigned stage) {
    constexpr int row_step = threads / input_vectors;
    const unsigned to = stage + layout.weight_bytes() +
                        thread_ % input_vectors / 8 * layout.rows * 128 +
                        swizzled<8>(thread_ / input_vectors, thread_ % 8);
#pragma unroll
    for (int i = 0; i < input_copies; ++i) {
      if (i * row_step < rows_left_)
        cp_async(shared_pointer(to + i * row_step * 128), input_ + input_rows_[i], input_left_ > 0);
    }
    input_ += input_vectors;
    input_left_ -= input_vectors;
  }

 private:
  static constexpr int weight_vectors = layout.weight_row_vectors();
  static constexpr int weight_copies = tile_columns * weight_vectors / threads;
  static constexpr int input_vectors = layout.step_k() / 8;
  static constexpr int input_copies = (layout.rows * input_vectors + threads - 1) / threads;

  int thread_ = static_cast<int>(threadIdx.x);
  const uint4* weight_;
  const uint4* input_;
  int weight_left_, input_left_, rows_left_;
  unsigned weight_rows_[weight_copies];
  unsigned input_rows_[input_copies];
};

/// Loads the input with TMA, in place of Loader, where its rows need no gathering. That spares all
/// threads their copies, and a fence in each step.
template <Layout layout>
class TmaInput {
 public:
  static_assert(layout.stages() <= max_stages);

  /// The barriers are ready after the next __syncthreads.
  __device__ TmaInput(const Params& p, const Tile& tile, BlockState& state)
      : p_(p),
        barriers_(state.inputs),
        k_(tile.first_step * layout.step_k()),
        first_row_(tile.first_row),
        rows_(tile.rows) {
    if constexpr (layout.warpgroups) {
      if (!is_used() || threadIdx.x != 0) return;
      prefetch_tensor_map(map());
      for (int stage = 0; stage < layout.stages(); ++stage) barriers_[stage].init(1);
      fence_mbarrier_init();
    }
  }

  [[nodiscard]] __device__ bool is_used() const {
    return layout.warpgroups && layout.format != Format::dense && layout.format != Format::fp4 &&
           p_.has_input_maps;
  }

  __device__ void request(unsigned stage) {
    if constexpr (layout.warpgroups) {
      if (threadIdx.x != 0) return;
      Mbarrier& barrier = barriers_[filled_.stage];
      barrier.arrive_expect_tx(rows_ * layout.step_k() * 2);
#pragma unroll
      for (int panel = 0; panel < layout.step_k() / tma_box_width; ++panel) {
        tma_load(shared_pointer(stage + layout.weight_bytes() + panel * layout.rows * 128), barrier,
                 map(), {k_ + panel * tma_box_width, first_row_});
      }
      k_ += layout.step_k();
      filled_.advance(layout.stages());
    }
  }

  __device__ void wait() {
    if constexpr (layout.warpgroups) {
      barriers_[read_.stage].wait(read_.phase);
      read_.advance(layout.stages());
    }
  }

 private:
  [[nodiscard]] __device__ const CUtensorMap& map() const {
    return p_.input_maps.maps[rows_ < layout.rows ? 1 : 0];
  }

  const Params& p_;
  Mbarrier* barriers_;
  int k_, first_row_, rows_;
  PipelineState filled_, read_;
};

}  // namespace runner::cuda::mixed
