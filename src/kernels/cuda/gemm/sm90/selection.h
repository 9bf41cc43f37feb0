#pragma once

#include <cstdint>
#include <vector>

// Which product, and which of its tilings, an untuned plan takes. The costs are in microseconds,
// fitted to what tuning logs for Llama 1B and 8B, Qwen2 and BERT on an H100 and an H200.
namespace runner::cuda::hopper {

/// Of [rows, depth] times [columns, depth].
struct Sizes {
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t depth = 0;
  std::int64_t multiprocessors = 0;
};

struct Tiling {
  std::int64_t columns = 0;
  std::int64_t cluster = 0;
  double cost = 0;
};

/// The cheapest first.
std::vector<Tiling> narrow_tilings(const Sizes& sizes);
std::vector<Tiling> wide_tilings(const Sizes& sizes);

/// Against the wide kernel if `beyond_library`, and else against cuBLASLt.
bool narrow_is_fastest(Sizes sizes, bool beyond_library);

}  // namespace runner::cuda::hopper
