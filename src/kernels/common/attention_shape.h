#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "runner/kernel.h"

namespace runner {

/// A case of `attention`, `paged_attention` or `ragged_attention`, in terms that suit all three.
struct AttentionShape {
  /// An item is a sequence, or a page. Packed tokens have an item stride of 0.
  struct OperandStrides {
    std::int64_t item = 0;
    std::int64_t head = 0;
    std::int64_t token = 0;
    std::int64_t element = 0;
  };
  /// The index of each optional input, or `absent`.
  struct Inputs {
    static constexpr std::size_t absent = SIZE_MAX;
    std::size_t kv_lengths = absent;
    std::size_t query_lengths = absent;
    std::size_t query_offsets = absent;
    std::size_t kv_offsets = absent;
    std::size_t block_table = absent;
    std::size_t mask = absent;  ///< The first of the two masks that is given.
    std::size_t key_mask = absent;
    std::size_t sinks = absent;
  };

  explicit AttentionShape(const Case& problem);

  [[nodiscard]] std::int64_t group() const { return heads / kv_heads; }
  [[nodiscard]] bool packed() const { return inputs.query_offsets != Inputs::absent; }
  [[nodiscard]] bool paged() const { return inputs.block_table != Inputs::absent; }
  [[nodiscard]] bool masked() const { return inputs.mask != Inputs::absent; }
  [[nodiscard]] bool has_two_masks() const { return inputs.key_mask != Inputs::absent; }
  [[nodiscard]] bool has_sinks() const { return inputs.sinks != Inputs::absent; }
  [[nodiscard]] bool has_lengths() const {
    return inputs.kv_lengths != Inputs::absent || inputs.query_lengths != Inputs::absent;
  }
  /// Whether more is done to the scores than scaling them.
  [[nodiscard]] bool adjusts_scores() const { return masked() || softcap > 0; }

  std::int64_t batch = 0;
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t tokens = 0;  ///< Per sequence, or in all if they are packed.
  std::int64_t slots = 0;   ///< The most keys that a sequence can have.
  /// The head sizes of the queries and keys, and of the values.
  std::int64_t size = 0;
  std::int64_t value_size = 0;
  std::int64_t pages = 0;
  std::int64_t page_size = 0;
  std::int64_t window = 0;       ///< 0 if there is none, or none that could hide a key.
  std::int64_t mask_period = 1;  ///< The mask repeats after so many sequences.
  float scale = 0;
  float softcap = 0;  ///< 0 if there is none.
  bool causal = false;
  bool has_fp8_cache = false;
  OperandStrides query, key, value, output, mask, key_mask;
  Inputs inputs;
};

enum AttentionFault : std::uint8_t {
  bad_kv_length,
  bad_query_length,
  bad_query_offset,
  bad_kv_offset,
  bad_page
};

std::string describe_attention_fault(const Case& problem, std::int64_t value, std::uint8_t code);

}  // namespace runner
