#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace runner::ops {

/// (query [batch, heads, tokens, size], key and value [batch, kv_heads, slots, size],
/// kv_lengths [batch]?, query_lengths [batch]?, attn_mask?, key_mask?, sinks [heads]?)
struct Attention {
  static constexpr std::string_view name = "attention";
  bool is_causal = false;         ///< The last query lines up with the last key.
  std::optional<double> scale{};  ///< 1 / sqrt(size) if left out.
  /// A query sees only the keys that are fewer than this many places from its own.
  std::optional<std::int64_t> sliding_window{};
  /// The scaled scores become softcap * tanh(score / softcap), before any mask.
  std::optional<double> softcap{};
  void fields(auto&& field) {
    field("is_causal", is_causal);
    field("scale", scale);
    field("sliding_window", sliding_window);
    field("softcap", softcap);
  }
};

/// (key_cache and value_cache [batch, kv_heads, slots, size], key and value [batch, kv_heads,
/// tokens, size], positions [batch, tokens] or [tokens]): the two caches' next versions.
/// A position of -1 marks padding, which is not written.
struct KvCacheWrite {
  static constexpr std::string_view name = "kv_cache_write";
};

/// (input [batch, heads, tokens, size], positions [batch, tokens] or [tokens]?)
/// The parameters are Hugging Face's `rope_parameters`.
struct Rope {
  static constexpr std::string_view name = "rope";
  double theta = 10000;
  bool interleaved = false;           ///< Pairs (2i, 2i+1) rather than (i, i + size/2).
  std::string rope_type = "default";  ///< "default", "linear" or "llama3".
  double factor = 1;
  double low_freq_factor = 1;
  double high_freq_factor = 4;
  std::int64_t original_max_position_embeddings = 8192;
  void fields(auto&& field) {
    field("theta", theta);
    field("interleaved", interleaved);
    field("rope_type", rope_type);
    field("factor", factor);
    field("low_freq_factor", low_freq_factor);
    field("high_freq_factor", high_freq_factor);
    field("original_max_position_embeddings", original_max_position_embeddings);
  }
};

/// (mask [batch, tokens]): i32 lengths [batch] of rows that are ones followed by zeros.
struct MaskLengths {
  static constexpr std::string_view name = "mask_lengths";
};

}  // namespace runner::ops
