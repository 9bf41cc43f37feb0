#pragma once

#include "src/kernels/common/epilogue_activation.h"
#include "src/kernels/cuda/gemm/sm90/tile_order.cuh"
#include "src/kernels/cuda/primitives/tma.cuh"

namespace runner::cuda::sm90 {

/// What the epilogue of tile_gemm.cuh reads and writes. The kernel that sums split-K takes it too.
struct TileResults {
  int rows = 0;
  int columns = 0;
  int splits = 1;
  bool residual_first = false;
  EpilogueActivation activation{};
  const void* bias = nullptr;
  const void* second_bias = nullptr;  ///< Only beside `bias`, and for aligned rows.
  const void* residual = nullptr;
  void* output = nullptr;
  float* partials = nullptr;            ///< [splits, rows, columns], if K is split.
  std::uint32_t* non_finite = nullptr;  ///< See `Arguments::non_finite`.
};

/// An input and its weight.
struct TileSource {
  struct Axis {
    Divisor out_size{};
    int taps = 1;
    int stride = 1;
    int padding = 0;
    int dilation = 1;
  };

  RowTileMaps input_maps{};  ///< An image has only the first.
  CUtensorMap weight_map{};
  Axis y{}, x{};
  Divisor chunks{};  ///< The K steps of one tap.
  int k_steps = 0;
  bool im2col = false;
};

struct TileGemmParams : TileResults {
  /// With two, their products are added up, and K is not split.
  int source_count = 1;
  TileOrder order{};
  int k_steps = 0;
  int split_steps = 0;  ///< The K steps of each split but the last.
  int tile_rows = 0;
  int cluster = 1;
  int stages = 0;
  int warp_boxes = 0;
  bool cooperative = false;
  bool transposed_weight = false;
  bool constant_weight = false;
  CUtensorMap residual_map{};
  CUtensorMap output_map{};
  TileSource sources[2]{};

  [[nodiscard]] __device__ int first_step(int item) const {
    return order.split(item) * split_steps;
  }
  [[nodiscard]] __device__ int steps(int item) const {
    return min(split_steps, k_steps - first_step(item));
  }
  [[nodiscard]] __device__ int steps(int item, const TileSource& source) const {
    return min(steps(item), source.k_steps);
  }
};

}  // namespace runner::cuda::sm90
