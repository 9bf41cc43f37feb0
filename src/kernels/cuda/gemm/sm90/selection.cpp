#include "src/kernels/cuda/gemm/sm90/selection.h"

#include <algorithm>
#include <cmath>

#include "src/base/buckets.h"

namespace runner::cuda::sm90 {
namespace {

constexpr std::int64_t split_k_tile_rows = 64;
constexpr std::int64_t persistent_tile_rows = 128;
constexpr std::int64_t tile_k = 64;
constexpr double step_bytes = 2 * tile_k;

double parts(std::int64_t whole, std::int64_t part) {
  return static_cast<double>(divide_up(whole, part));
}

/// Leaves out the time to read the weight, which all tilings spend.
double split_k_cost(const GemmSizes& sizes, const Tiling& tiling) {
  const auto columns = static_cast<double>(tiling.columns);
  const auto splits = static_cast<double>(tiling.cluster);
  const auto rows = static_cast<double>(std::min(sizes.rows, split_k_tile_rows));
  const double blocks =
      parts(sizes.columns, tiling.columns) * parts(sizes.rows, split_k_tile_rows) * splits;
  const double load = blocks / static_cast<double>(sizes.multiprocessors);
  const double waves = std::ceil(load / 2);
  // A K step is bound by the tensor cores' latency, or by loading its tiles at 100 bytes per ns.
  const double step =
      std::max(0.147, std::max(load / waves, 1.) * (rows + columns) * step_bytes / 100e3);
  const double ends =
      1 + rows * columns / 1100 / (1 + splits) + (splits > 1 ? 0.6 + 0.08 * splits : 0);
  const double steps = parts(sizes.k, tiling.cluster * tile_k);
  return (waves * (steps * step + ends) + 0.004 * blocks + 0.15 * splits) *
         (columns == 128 ? 1.2 : 1);
}

double persistent_cost(const GemmSizes& sizes, const Tiling& tiling) {
  const double tiles = parts(sizes.rows, persistent_tile_rows * tiling.cluster) *
                       static_cast<double>(tiling.cluster) * parts(sizes.columns, tiling.columns);
  const double load = tiles / static_cast<double>(sizes.multiprocessors);
  const double steps = parts(sizes.k, tile_k);
  const double wave =
      tiling.columns == 256 ? 0.6 * steps + 3 : (0.25 + 0.13 * std::min(load, 1.)) * steps;
  return (std::ceil(load) * wave + 4) * (tiling.cluster == 1 ? 1 : load > 0.7 ? 0.96 : 1.01);
}

double cublaslt_cost(const GemmSizes& sizes) {
  const double operations = 2 * static_cast<double>(sizes.columns * sizes.k);
  return 4.5 + operations * std::max(static_cast<double>(sizes.rows) / 700e6, 1 / 3e6);
}

template <class Cost>
std::vector<Tiling> ranked(std::vector<Tiling> tilings, const GemmSizes& sizes,
                           const Cost& cost_of) {
  for (Tiling& tiling : tilings) tiling.cost = cost_of(sizes, tiling);
  std::ranges::stable_sort(tilings, {}, &Tiling::cost);
  return tilings;
}

}  // namespace

std::vector<Tiling> split_k_tilings(const GemmSizes& sizes) {
  std::vector<Tiling> tilings;
  for (const std::int64_t columns : {32, 64, 128}) {
    for (const std::int64_t splits : {1, 2, 3, 4, 8}) {
      if (splits <= divide_up(sizes.k, tile_k)) tilings.push_back({columns, splits});
    }
  }
  return ranked(std::move(tilings), sizes, split_k_cost);
}

std::vector<Tiling> persistent_tilings(const GemmSizes& sizes) {
  return ranked({{128, 1}, {256, 1}, {128, 2}, {256, 2}}, sizes, persistent_cost);
}

bool split_k_is_fastest(GemmSizes sizes, bool needs_own_epilogue) {
  if (sizes.rows <= split_k_tile_rows) return true;
  // cuBLASLt is faster at streaming so large a weight to several row tiles.
  if (!needs_own_epilogue && sizes.columns * sizes.k > 8 << 20) return false;
  // Decide once per bucket, so that `prepare` has seen every kernel that a later setup picks.
  sizes.rows = fine_bucket(sizes.rows);
  const double other =
      needs_own_epilogue ? persistent_tilings(sizes)[0].cost : cublaslt_cost(sizes);
  return split_k_tilings(sizes)[0].cost <= other;
}

}  // namespace runner::cuda::sm90
