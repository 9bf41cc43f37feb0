#pragma once

#include "src/kernels/cuda/gemm/mixed/params.cuh"

// The small kernels around the experts' GEMM. A *pair* is one of a token's chosen experts.
namespace runner::cuda::experts {

inline constexpr int max_experts = 1023;

/// Lists the pairs by expert, and cuts each expert's into tiles. Spare tiles are empty.
struct SortParams {
  int pairs = 0;
  int experts = 0;
  Divisor tile_rows{};
  int tile_count = 0;
  Indices ids{};
  mixed::ExpertTile* tiles = nullptr;
  int* order = nullptr;
  FaultSink fault{};
};
Launcher<SortParams> sorting(int pairs, int experts, int tile_rows);

/// Gives each pair its input, with the columns in the order of its expert's weight.
struct PermuteParams {
  int k = 0;
  int experts = 0;
  int pairs_per_input = 1;
  int64_t input_stride = 0;
  Indices ids{};
  Indices permutation{};
  const std::uint16_t* input = nullptr;
  std::uint16_t* output = nullptr;
  FaultSink fault{};
};
Launcher<PermuteParams> permuting(int pairs, const PermuteParams& params);

/// Adds up each token's results times their shares, and any residual.
struct SumParams {
  int64_t count = 0;
  int64_t columns = 0;
  int choices = 0;
  DType share_type{};
  const void* input = nullptr;
  const void* shares = nullptr;
  const void* residual = nullptr;
  void* output = nullptr;
};
Launcher<SumParams> summing(DType dtype, const SumParams& params);

}  // namespace runner::cuda::experts
