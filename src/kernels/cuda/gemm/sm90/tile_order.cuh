#pragma once

#include <algorithm>

#include "runner/device.h"
#include "src/kernels/cuda/primitives/divisor.cuh"

namespace runner::cuda::sm90 {

/// The order in which a persistent GEMM's blocks take their tiles. The blocks of a cluster take
/// adjacent row tiles of the same columns, which count as one item. Items go column by column
/// through a band of row tiles, whose input stays in the L2 cache.
class TileOrder {
 public:
  static constexpr int tall_band = 16;

  TileOrder() = default;
  TileOrder(std::int64_t row_tiles, std::int64_t column_tiles, int cluster, int splits,
            const GpuInfo& gpu, int band_tiles = tall_band)
      : cluster_(cluster), band_(std::max(band_tiles / cluster, 1)) {
    const std::int64_t heights = divide_up<std::int64_t>(row_tiles, cluster);
    if (heights * column_tiles * splits > INT32_MAX / 32)
      fail(Code::unsupported, "there are too many tiles");
    in_split_ = Divisor(heights * column_tiles);
    count = in_split_ * splits;
    clusters = std::min(count, gpu.multiprocessors / cluster);
    in_band_ = Divisor(band_ * column_tiles);
    last_band_ = static_cast<int>(heights - 1) / band_;
    heights_[0] = Divisor(band_);
    heights_[1] = Divisor(heights - std::int64_t{last_band_} * band_);
  }

  [[nodiscard]] unsigned blocks() const { return clusters * cluster_; }

  /// This block's first item. Its later ones follow at intervals of `clusters`.
  [[nodiscard]] __device__ int first() const {
    return cluster_.divide(static_cast<int>(blockIdx.x));
  }
  [[nodiscard]] __device__ int rank() const {
    return cluster_.remainder(static_cast<int>(blockIdx.x));
  }
  /// Which part of K the item takes.
  [[nodiscard]] __device__ int split(int item) const { return in_split_.divide(item); }

  /// This block's column tile in x, and its row tile in y, which may lie just beyond the last.
  [[nodiscard]] __device__ int2 at(int item) const {
    const int index = in_split_.remainder(item);
    const int band = in_band_.divide(index);
    const int within = index - band * in_band_;
    const Divisor& height = heights_[band == last_band_ ? 1 : 0];
    return {height.divide(within), (band * band_ + height.remainder(within)) * cluster_ + rank()};
  }

  int count = 0;  ///< Of items.
  int clusters = 1;

 private:
  Divisor cluster_{};
  int band_ = 1;
  Divisor in_split_{};
  Divisor in_band_{};
  Divisor heights_[2]{};  ///< The height of a full band, and of the last one.
  int last_band_ = 0;
};

}  // namespace runner::cuda::sm90
