#pragma once

#include "src/kernels/cuda/attention/attention.cuh"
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
  int works = 0;
  int row_tiles = 0;
  /// A line is one part of the values' columns, of one head of one sequence. The lines of a section
  /// have keys and values that fit in the L2 cache together.
  Divisor column_tiles{};
  Divisor all_heads{};
  Divisor section_lines[2]{};  ///< Of a full section, and of the last one.
  Divisor section_works{};
  int last_section = 0;
  int query_stages = 0;
  int stages = 0;
  int bias_panels = 0;  ///< In one tile; 0 without a bias.
  Divisor key_mask_period{};
  /// Scores are kept as plain products, unless there is a bias or a soft cap.
  float to_log2 = 0;
  float key_mask_unit = 0;
  /// Whether a score may be near the lowest float, and so must not be scaled before the row's
  /// maximum is subtracted.
  bool subtracts_first = false;
  /// Whether the last tile of keys moves back to end with the sequence, beyond which may lie NaN.
  bool shifts_last_tile = false;

  /// A block's work in round `round`, or -1. Odd rounds go backwards, to even out a causal mask.
  [[nodiscard]] __device__ int work_in(int round) const {
    const auto blocks = static_cast<int>(gridDim.x);
    const auto block = static_cast<int>(blockIdx.x);
    const int index = round * blocks + (round % 2 == 0 ? block : blocks - 1 - block);
    return index < works ? index : -1;
  }

  /// Within a section, the last rows go first, since under a causal mask they have the most keys.
  [[nodiscard]] __device__ AttentionWork work(int index, int rows, int columns,
                                              bool reports) const {
    const int section = section_works.divide(index);
    const int within = index - section * section_works;
    const Divisor& lines = section_lines[section == last_section ? 1 : 0];
    const int line = section * section_lines[0] + lines.remainder(within);
    const int head = column_tiles.divide(line);
    AttentionWork own{all_heads.divide(head), all_heads.remainder(head),
                      (row_tiles - 1 - lines.divide(within)) * rows,
                      column_tiles.remainder(line) * columns};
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
