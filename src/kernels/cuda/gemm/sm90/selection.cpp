#include "src/kernels/cuda/gemm/sm90/selection.h"

#include <algorithm>
#include <cmath>

#include "src/base/buckets.h"

namespace runner::cuda::hopper {
namespace {

constexpr std::int64_t narrow_rows = 64;
constexpr std::int64_t wide_rows = 128;
constexpr std::int64_t step_depth = 64;
constexpr double step_bytes = 2 * step_depth;

double parts(std::int64_t whole, std::int64_t part) {
  return static_cast<double>(divide_up(whole, part));
}

/// Without what all tilings spend on the weight.
double narrow_cost(const Sizes& sizes, const Tiling& tiling) {
  const auto columns = static_cast<double>(tiling.columns);
  const auto splits = static_cast<double>(tiling.cluster);
  const auto rows = static_cast<double>(std::min(sizes.rows, narrow_rows));
  const double blocks =
      parts(sizes.columns, tiling.columns) * parts(sizes.rows, narrow_rows) * splits;
  const double load = blocks / static_cast<double>(sizes.multiprocessors);
  const double waves = std::ceil(load / 2);
  // A step waits for the tensor cores' latency, or for its bytes at 100 a nanosecond.
  const double step =
      std::max(0.147, std::max(load / waves, 1.) * (rows + columns) * step_bytes / 100e3);
  const double ends =
      1 + rows * columns / 1100 / (1 + splits) + (splits > 1 ? 0.6 + 0.08 * splits : 0);
  const double steps = parts(sizes.depth, tiling.cluster * step_depth);
  return (waves * (steps * step + ends) + 0.004 * blocks + 0.15 * splits) *
         (columns == 128 ? 1.2 : 1);
}

double wide_cost(const Sizes& sizes, const Tiling& tiling) {
  const double tiles = parts(sizes.rows, wide_rows * tiling.cluster) *
                       static_cast<double>(tiling.cluster) * parts(sizes.columns, tiling.columns);
  const double load = tiles / static_cast<double>(sizes.multiprocessors);
  const double steps = parts(sizes.depth, step_depth);
  const double wave =
      tiling.columns == 256 ? 0.6 * steps + 3 : (0.25 + 0.13 * std::min(load, 1.)) * steps;
  return (std::ceil(load) * wave + 4) * (tiling.cluster == 1 ? 1 : load > 0.7 ? 0.96 : 1.01);
}

double library_cost(const Sizes& sizes) {
  const double operations = 2 * static_cast<double>(sizes.columns * sizes.depth);
  return 4.5 + operations * std::max(static_cast<double>(sizes.rows) / 700e6, 1 / 3e6);
}

template <class Cost>
std::vector<Tiling> ranked(std::vector<Tiling> tilings, const Sizes& sizes, const Cost& cost_of) {
  for (Tiling& tiling : tilings) tiling.cost = cost_of(sizes, tiling);
  std::ranges::stable_sort(tilings, {}, &Tiling::cost);
  return tilings;
}

}  // namespace

std::vector<Tiling> narrow_tilings(const Sizes& sizes) {
  std::vector<Tiling> tilings;
  for (const std::int64_t columns : {32, 64, 128}) {
    for (const std::int64_t splits : {1, 2, 3, 4, 8}) {
      if (splits <= divide_up(sizes.depth, step_depth)) tilings.push_back({columns, splits});
    }
  }
  return ranked(std::move(tilings), sizes, narrow_cost);
}

std::vector<Tiling> wide_tilings(const Sizes& sizes) {
  return ranked({{128, 1}, {256, 1}, {128, 2}, {256, 2}}, sizes, wide_cost);
}

bool narrow_is_fastest(Sizes sizes, bool beyond_library) {
  if (sizes.rows <= narrow_rows) return true;
  // cuBLASLt is faster at streaming a weight of this size to several tiles of rows.
  if (!beyond_library && sizes.columns * sizes.depth > 8 << 20) return false;
  // One answer for a bucket, so that `prepare` has met all the kernels that a later setup takes.
  sizes.rows = fine_bucket(sizes.rows);
  const double other = beyond_library ? wide_tilings(sizes)[0].cost : library_cost(sizes);
  return narrow_tilings(sizes)[0].cost <= other;
}

}  // namespace runner::cuda::hopper
