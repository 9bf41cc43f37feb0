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
  const void* residual = nullptr;
  void* output = nullptr;
  float* partials = nullptr;            ///< [splits, rows, columns], if K is split.
  std::uint32_t* non_finite = nullptr;  ///< See `Arguments::non_finite`.
};

struct TileGemmParams : TileResults {
  struct Axis {
    Divisor out_size{};
    int taps = 1;
    int stride = 1;
    int padding = 0;
    int dilation = 1;
  };

  /// One map for full tiles, and one for the last, partial tile of a matrix. TMA is slow to fill
  /// rows that are out of bounds with zeros.
  CUtensorMap input_maps[2]{};
  CUtensorMap weight_map{};
  CUtensorMap residual_map{};
  CUtensorMap output_map{};
  TileOrder order{};
  Axis y{}, x{};
  Divisor chunks{};  ///< The K steps of one tap.
  int k_steps = 0;
  int split_steps = 0;  ///< The K steps of each split but the last.
  int tile_rows = 0;
  int cluster = 1;
  int stages = 0;
  int warp_boxes = 0;
  bool cooperative = false;
  bool im2col = false;
  bool transposed_weight = false;
  bool constant_weight = false;

  [[nodiscard]] __device__ int first_step(int item) const {
    return order.split(item) * split_steps;
  }
  [[nodiscard]] __device__ int steps(int item) const {
    return min(split_steps, k_steps - first_step(item));
  }
};

}  // namespace runner::cuda::sm90
