#pragma once

#include "src/kernels/cuda/gemm/mixed/tile.cuh"

// The way from the accumulators of the mixed-input GEMM to its results. They are transposed through
// memory, as [split, row, pair, 2]. In a cluster, each block gets the columns of some warps from
// all blocks, through DSMEM. Without clusters, a second kernel reads the splits from the scratch.
namespace runner::cuda::mixed {

/// The pairs of a tile whose sums this block adds up.
struct OwnPairs {
  __device__ OwnPairs(const Params& p, const Tile& tile) {
    const int most = warp_pairs * p.owner_warps;
    first = tile.split * most;
    count = max(min(tile_pairs - first, most), 0);
  }
  int first, count;
};

/// Where a tile's first split lies in the scratch.
__device__ inline float* scratch_of(const Params& p, const Tile& tile) {
  return p.partials + int64_t{tile.index} * p.splits * p.tile_rows * p.partials_stride();
}

/// `affine` belongs to the weight's rows g and g + 8. The stages must be free in all blocks.
template <int count>
__device__ void send_sums(const Params& p, const Tile& tile, const float (&acc)[count],
                          const float2 (&affine)[2], float* partials,
                          [[maybe_unused]] const DsmemBarrier& dsmem) {
  const auto thread = static_cast<int>(threadIdx.x);
  const int owner = p.owner_warps.divide(thread / warp_size);
  const int stride = p.partials_stride();
  const int first_row = thread % 4 * 2;
  float* const to = partials + (tile.split * tile.rows + first_row) * stride +
                    (thread / 4 - owner * p.owner_warps * warp_pairs) * 2;
  const auto send_all = [&](const auto& send) {
#pragma unroll
    for (int i = 0; i < count / 2; ++i) {
      const int row = i / 2 * 8 + i % 2;
      const float* sums = acc + i / 2 * 4 + i % 2;
      if (first_row + row < tile.rows) {
        send(row * stride,
             float2{sums[0] * affine[0].x + affine[0].y, sums[2] * affine[1].x + affine[1].y});
      }
    }
  };
#if __CUDA_ARCH__ >= 900
  if (p.splits > 1 && p.partials == nullptr) {
    const unsigned remote = dsmem.in_block(owner);
    const auto offset = static_cast<int>(shared_address(to) - shared_address(&dsmem));
    return send_all(
        [&](int at, float2 v) { DsmemBarrier::store_async(remote, offset + 4 * at, v); });
  }
#endif
  send_all([&](int at, float2 v) { *reinterpret_cast<float2*>(to + at) = v; });
}

/// Runs the epilogue, `width` pairs at a time. Its first operands load while `wait` waits for the
/// partial sums.
template <class T, int width, class Wait>
__device__ void store_results(const Params& p, const Tile& tile, const float* partials,
                              const Wait& wait) {
  const Epilogue& epilogue = p.epilogue;
  const OwnPairs own(p, tile);
  const int row_step = p.row_threads.divide(threads);
  int row = p.row_threads.divide(static_cast<int>(threadIdx.x));
  const int pair = (static_cast<int>(threadIdx.x) - row * p.row_threads) * width;
  const int column = epilogue.first_column(tile.first_pair + own.first + pair);
  const int end = pair < own.count && row < row_step && column < epilogue.columns ? tile.rows : 0;
  int output_row = 0;
  Epilogue::Operands<T, width> operands{};
  const auto request = [&] {
    if (row >= end) return;
    output_row = tile.output_row(p, row);
    operands = epilogue.load<T, width>(output_row, column);
  };
  request();
  wait();
#pragma unroll 1
  while (row < end) {
    const float* first = partials + row * p.partials_stride() + 2 * pair;
    const int own_row = output_row;
    const Epilogue::Operands<T, width> own_operands = operands;
    row += row_step;
    request();
    float x[2][width]{};
#pragma unroll 2
    for (int split = 0; split < p.splits; ++split, first += tile.rows * p.partials_stride()) {
      const auto sums = load_pack<2 * width>(first);
#pragma unroll
      for (int i = 0; i < 2 * width; ++i) x[i % 2][i / 2] += sums[i];
    }
    epilogue.finish(own_row, column, own_operands, x);
  }
}

template <class T, class Wait>
__device__ void store_results(const Params& p, const Tile& tile, const float* partials,
                              const Wait& wait) {
  p.in_vectors ? store_results<T, 4>(p, tile, partials, wait)
               : store_results<T, 1>(p, tile, partials, wait);
}

}  // namespace runner::cuda::mixed
