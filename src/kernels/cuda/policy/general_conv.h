#pragma once

#include <cstdint>
#include <vector>

#include "runner/kernel.h"

// The cost model that picks the tile of cuda.conv_general.
namespace runner::cuda::policy {

struct GeneralConvSizes {
  std::int64_t gemms = 1;  ///< One for each group and phase. The next three are a GEMM's sizes.
  std::int64_t pixels = 0;
  std::int64_t filters = 0;
  std::int64_t k_steps = 0;
  std::int64_t multiprocessors = 0;
  int copy_bytes = 0;  ///< What one instruction can load.
  bool is_f32 = false;
};

struct GeneralConvTiling {
  int pixels = 0;
  int filters = 0;
  int splits = 1;  ///< Of K.

  [[nodiscard]] std::int64_t tiles(const GeneralConvSizes& sizes) const;
  [[nodiscard]] Choice choice() const;
};

/// Times are in microseconds, or in nanoseconds if they are for one element or one copy.
struct GeneralConvCoefficients {
  double launch, block, step, fma, mma, row, copy, value, lone_block, split, each_split;
};

extern const GeneralConvCoefficients fitted_general_conv_coefficients;

double cost_of(const GeneralConvTiling& tiling, const GeneralConvSizes& sizes,
               const GeneralConvCoefficients& c);

/// Cheapest first.
std::vector<GeneralConvTiling> tilings(const GeneralConvSizes& sizes);

}  // namespace runner::cuda::policy
