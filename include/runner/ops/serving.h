#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

// The ops of a server's step. Sequences are packed along one axis of tokens, and whatever changes
// from step to step is a tensor. docs/reference/ops.md has the conventions.
namespace runner::ops {

/// (key_pages and value_pages [pages, page_size, kv_heads, size], key and value [tokens, kv_heads,
/// size], slots [tokens]): the two pools' next versions. A slot is page * page_size + the place in
/// the page; -1 marks padding, which is not written.
struct PagedKvWrite {
  static constexpr std::string_view name = "paged_kv_write";
};

/// (query [tokens, heads, size], key_pages and value_pages [pages, page_size, kv_heads, size],
/// block_table [batch, max_pages], kv_lengths [batch], query_offsets [batch + 1]?, attn_mask?,
/// sinks [heads]?) Without offsets, each sequence has one token. The parameters are those of
/// `Attention`.
struct PagedAttention {
  static constexpr std::string_view name = "paged_attention";
  bool is_causal = false;
  std::optional<double> scale{};
  std::optional<std::int64_t> sliding_window{};
  std::optional<double> softcap{};
  void fields(auto&& field) {
    field("is_causal", is_causal);
    field("scale", scale);
    field("sliding_window", sliding_window);
    field("softcap", softcap);
  }
};

/// (query [tokens, heads, size], key and value [kv_tokens, kv_heads, size], query_offsets
/// [batch + 1], kv_offsets [batch + 1]?) The parameters are those of `Attention`, without its soft
/// cap.
struct RaggedAttention {
  static constexpr std::string_view name = "ragged_attention";
  bool is_causal = false;
  std::optional<double> scale{};
  std::optional<std::int64_t> sliding_window{};
  void fields(auto&& field) {
    field("is_causal", is_causal);
    field("scale", scale);
    field("sliding_window", sliding_window);
  }
};

/// (logits [batch, vocabulary], seed, position, temperature?, top_k?, top_p?): i64 ids [batch].
/// Each operand after the first is [batch], or one value for all rows.
struct Sample {
  static constexpr std::string_view name = "sample";
};

}  // namespace runner::ops
