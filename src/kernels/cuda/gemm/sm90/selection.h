#pragma once

#include <cstdint>
#include <vector>

// The cost model that picks a GEMM kernel and its tiling for an untuned plan. Costs are in
// microseconds, fitted to tuning logs of Llama 1B and 8B, Qwen2 and BERT on an H100 and an H200.
namespace runner::cuda::sm90 {

/// The sizes of input[rows, k] * transpose(weight[columns, k]).
struct GemmSizes {
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t k = 0;
  std::int64_t multiprocessors = 0;
};

struct Tiling {
  std::int64_t columns = 0;
  std::int64_t cluster = 0;
  double cost = 0;
};

/// The tilings of cuda.gemm_narrow and of cuda.gemm_wide, cheapest first.
std::vector<Tiling> split_k_tilings(const GemmSizes& sizes);
std::vector<Tiling> persistent_tilings(const GemmSizes& sizes);

/// Compares split-K with the persistent GEMM if `needs_own_epilogue`, and otherwise with cuBLASLt.
bool split_k_is_fastest(GemmSizes sizes, bool needs_own_epilogue);

}  // namespace runner::cuda::sm90
