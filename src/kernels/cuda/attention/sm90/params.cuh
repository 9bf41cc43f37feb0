#pragma once

#include "src/kernels/cuda/attention/attention.cuh"
#include "src/kernels/cuda/attention/sm90/work_order.cuh"
#include "src/kernels/cuda/policy/attention.h"
#include "src/kernels/cuda/primitives/tma.cuh"

namespace runner::cuda::sm90 {

/// The rows of one head that a block takes at a time.
struct AttentionWork {
  int item = 0;
  int head = 0;
  int first_row = 0;
  int first_column = 0;  ///< Of the values.
  Sequence seq{};
  KeyRange keys{};
};

/// In this kernel, `mask` is a bias that differs from query to query, and `key_mask` any other
/// mask.
struct PersistentAttentionParams : AttentionParams {
  CUtensorMap query_map{};
  CUtensorMap key_map{};
  CUtensorMap value_map{};
  CUtensorMap bias_map{};
  CUtensorMap output_map{};
  WorkOrder order{};
  /// A line of the order is one part of the values' columns, of one head of one sequence.
  Divisor column_tiles{};
  Divisor all_heads{};
  int query_stages = 0;
  int stages = 0;
  int bias_panels = 0;  ///< In one tile; 0 without a bias.
  Divisor key_mask_period{};
  /// Scores are kept as plain products, unless there is a bias or a soft cap.
  float to_log2 = 0;
  float key_mask_unit = 0;
  /// Whether the last tile of keys moves back to end with the sequence, beyond which may lie NaN.
  bool shifts_last_tile = false;

  [[nodiscard]] __device__ AttentionWork work(WorkOrder::Place place, int rows, int columns,
                                              bool reports) const {
    const int head = column_tiles.divide(place.line);
    AttentionWork own{all_heads.divide(head), all_heads.remainder(head), place.row_tile * rows,
                      column_tiles.remainder(place.line) * columns};
    own.seq = sequence(own.item, reports);
    own.keys = visible(own.seq, own.first_row, own.first_row + rows - 1);
    // TMA reads the bias from multiples of 16 bytes.
    if (bias_panels > 0) own.keys.begin &= ~7;
    return own;
  }

  /// Where the tile that holds the keys from `first` on starts.
  [[nodiscard]] __device__ int tile_start(const AttentionWork& own, int first, int keys) const {
    return shifts_last_tile ? min(first, own.seq.keys - keys) : first;
  }
};

}  // namespace runner::cuda::sm90
