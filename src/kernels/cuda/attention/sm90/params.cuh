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

/// Whether the first mask differs from query to query. Otherwise it serves as the key mask.
inline bool has_bias(const AttentionShape& shape) {
  return shape.masked() && (shape.mask.token != 0 || shape.has_two_masks());
}

/// What the kernels that load by TMA need, for heads of up to `max_size`.
inline Support supports_tma_attention(const Case& problem, int64_t max_size) {
  constexpr int64_t most_elements = int64_t{1} << 38;
  if (problem.gpu->compute_capability != 90) return Support::no("it needs a GPU of sm_90");
  Support support = supports_tensor_core_attention(problem, max_size);
  for (std::size_t i = 0; support.supported && i < 3; ++i) {
    const auto [least, most] = std::ranges::minmax(problem.inputs[i].strides);
    if (least == 0 || most > most_elements) return Support::after_copy_of(i);
  }
  return support;
}

/// The map of [items, heads, tokens, words], for boxes of `box_tokens`. `words` are 16 bits each.
inline CUtensorMap map_of(const AttentionOperand& operand, std::array<int64_t, 4> sizes,
                          int box_tokens, int64_t element_words = 1) {
  // The stride of an axis of size 1 may be anything, but TMA wants a multiple of 16 bytes.
  const auto stride = [&](int64_t size, int64_t given) {
    return size > 1 ? given * element_words : 8;
  };
  const auto [items, heads, tokens, words] = sizes;
  return tiled_tensor_map(
      {operand.data,
       4,
       {words, tokens, heads, items},
       {stride(tokens, operand.token), stride(heads, operand.head), stride(items, operand.item)}},
      {box_tokens, 1, 1}, CU_TENSOR_MAP_L2_PROMOTION_L2_128B);
}

/// Here `mask` is a bias that differs from query to query, and `key_mask` any other mask.
struct TmaAttentionParams : AttentionParams {
  TmaAttentionParams() = default;
  explicit TmaAttentionParams(const Case& problem) : AttentionParams(problem) {
    const bool is_biased = has_bias(AttentionShape(problem));
    if (!is_biased) {
      inputs.key_mask = std::exchange(inputs.mask, AttentionShape::Inputs::absent);
      key_mask = mask;
      key_mask_period = mask_period;
    }
    all_heads = Divisor(heads());
    to_log2 = is_biased || softcap > 0 ? log2_e : scale * log2_e;
    key_mask_unit = is_biased || softcap > 0 ? 1 : 1 / scale;
  }

  /// Call this once the addresses are bound.
  void map_operands(int box_queries, int box_keys) {
    query_map = map_of(query, {batch, heads(), tokens, size}, box_queries);
    key_map = map_of(key, {batch, kv_heads, slots, size}, box_keys);
    value_map = map_of(value, {batch, kv_heads, slots, value_size}, box_keys);
  }

  CUtensorMap query_map{};
  CUtensorMap key_map{};
  CUtensorMap value_map{};
  Divisor all_heads{};
  Divisor key_mask_period{};
  /// Scores are kept as plain products, unless there is a bias or a soft cap.
  float to_log2 = 0;
  float key_mask_unit = 0;
};

struct PersistentAttentionParams : TmaAttentionParams {
  CUtensorMap bias_map{};
  CUtensorMap output_map{};
  WorkOrder order{};
  /// A line of the order is one part of the values' columns, of one head of one sequence.
  Divisor column_tiles{};
  int rows_before = 0;  ///< See policy::AttentionSizes.
  int query_stages = 0;
  int stages = 0;
  int bias_panels = 0;  ///< In one tile; 0 without a bias.
  /// Whether the last tile of keys moves back to end with the sequence, beyond which may lie NaN.
  bool shifts_last_tile = false;

  [[nodiscard]] __device__ AttentionWork work(WorkOrder::Place place, int rows, int columns,
                                              bool reports) const {
    const int head = column_tiles.divide(place.line);
    AttentionWork own{all_heads.divide(head), all_heads.remainder(head),
                      place.row_tile * rows - rows_before,
                      column_tiles.remainder(place.line) * columns};
    own.seq = sequence(own.item, reports);
    // Rows before 0 must not widen the range, since what lies before the first window may be NaN.
    own.keys = visible(own.seq, max(own.first_row, 0), own.first_row + rows - 1);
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
