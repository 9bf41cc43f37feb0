#include "src/kernels/cuda/policy/general_conv.h"

#include <algorithm>

#include "src/kernels/cuda/policy/terms.h"

namespace runner::cuda::policy {

std::int64_t GeneralConvTiling::tiles(const GeneralConvSizes& sizes) const {
  return sizes.gemms * divide_up<std::int64_t>(sizes.pixels, pixels) *
         divide_up<std::int64_t>(sizes.filters, filters);
}

Choice GeneralConvTiling::choice() const {
  return {text("{}x{}{}", pixels, filters, splits > 1 ? text("_split{}", splits) : ""),
          {pixels, filters, splits}};
}

double cost_of(const GeneralConvTiling& tiling, const GeneralConvSizes& sizes,
               const GeneralConvCoefficients& c) {
  const double values = tiling.pixels * tiling.filters * nano;
  const double step = c.step + values * (sizes.is_f32 ? c.fma : c.mma) +
                      (tiling.pixels + tiling.filters) * (c.row + c.copy / sizes.copy_bytes) * nano;
  const double block = c.block + parts(sizes.k_steps, tiling.splits) * step + values * c.value;
  // Blocks that share an SM hide each other's stalls.
  const double waves = parts(tiling.tiles(sizes) * tiling.splits, sizes.multiprocessors);
  return c.launch + (waves + c.lone_block) * block +
         (tiling.splits > 1 ? c.split + c.each_split * values * tiling.splits : 0);
}

std::vector<GeneralConvTiling> tilings(const GeneralConvSizes& sizes) {
  constexpr std::int64_t most_splits = 16;
  std::vector<GeneralConvTiling> all;
  for (const auto& [pixels, filters] : {std::pair(128, 64), {64, 64}, {128, 32}, {128, 16}}) {
    const std::int64_t tiles = GeneralConvTiling{pixels, filters}.tiles(sizes);
    const std::int64_t most =
        std::min({4 * sizes.multiprocessors / tiles, sizes.k_steps / 2, most_splits});
    for (int splits = 1; splits == 1 || splits <= most; splits *= 2)
      all.push_back({pixels, filters, splits});
  }
  std::ranges::stable_sort(all, {}, [&](const GeneralConvTiling& tiling) {
    return cost_of(tiling, sizes, fitted_general_conv_coefficients);
  });
  return all;
}

}  // namespace runner::cuda::policy
