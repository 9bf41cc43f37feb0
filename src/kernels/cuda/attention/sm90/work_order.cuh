#pragma once

#include <algorithm>

#include "src/base/arithmetic.h"
#include "src/kernels/cuda/primitives/divisor.cuh"

namespace runner::cuda::sm90 {

/// Deals the row tiles of all lines to the blocks of cuda.attention_persistent, without atomics.
///
/// The blocks take *items* in rounds, forwards and backwards in turn, which evens out their loads
/// as long as the items get no longer. Most go line by line, so that the keys and values in use fit
/// in the L2 cache. Under a causal mask, such an item is a pair of one line's late tile and the
/// next line's early one, so all are equally long. The last lines go in single tiles, latest first.
class WorkOrder {
 public:
  struct Place {
    int line;
    int row_tile;
  };

  WorkOrder() = default;
  WorkOrder(int lines, int row_tiles, int blocks, bool pairs)
      : row_tiles_(row_tiles), pairs_(pairs) {
    constexpr int last_rounds = 3;
    first_lines_ = std::max(lines - divide_up(last_rounds * blocks, row_tiles), 0) / 2 * 2;
    last_lines_ = Divisor(lines - first_lines_);
    first_items_ = first_lines_ * row_tiles / (pairs ? 2 : 1);
    items_ = first_items_ + last_lines_ * row_tiles;
  }

  /// Calls `visit` with each of this block's places.
  template <class Visitor>
  __device__ void for_each(const Visitor& visit) const {
    const auto blocks = static_cast<int>(gridDim.x);
    const auto block = static_cast<int>(blockIdx.x);
#pragma unroll 1
    for (int turn = 0;;) {
      const int round = turn / 2;
      const int item = round * blocks + (round % 2 == 0 ? block : blocks - 1 - block);
      if (item >= items_) return;
      const bool is_second = turn % 2 != 0;
      turn += pairs_ && item < first_items_ ? 1 : 2;
      visit(place_of(item, is_second));
    }
  }

 private:
  [[nodiscard]] __device__ Place place_of(int item, bool is_second) const {
    if (item >= first_items_) {
      return {first_lines_ + last_lines_.remainder(item - first_items_),
              row_tiles_ - 1 - last_lines_.divide(item - first_items_)};
    }
    const int line = row_tiles_.divide(item) * (pairs_ ? 2 : 1);
    const int tile = row_tiles_.remainder(item);
    return is_second ? Place{line + 1, tile} : Place{line, row_tiles_ - 1 - tile};
  }

  Divisor row_tiles_{};
  Divisor last_lines_{};
  int first_lines_ = 0;
  int first_items_ = 0;
  int items_ = 0;
  bool pairs_ = false;
};

}  // namespace runner::cuda::sm90
