#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "runner/models/llama.h"

// The part of a layer that depends on how a graph keeps its keys and values.
namespace runner::models {

/// What a layer reads beside the hidden states. Those that a graph lacks are left empty.
struct AttentionState {
  Value positions{};
  Value kv_lengths{};
  Value query_lengths{};
  Value key_cache{};
  Value value_cache{};
  // Only with paged caches, where all tokens are in one row of the hidden states.
  Value cache_slots{};
  Value query_offsets{};
  Value block_table{};
  std::optional<std::int64_t> window{};
};

/// `state` as one layer sees it. That layer's caches become states of `graph`.
AttentionState state_of_layer(Graph& graph, const LlamaConfig& config, AttentionState state,
                              std::size_t layer);

/// Declares in a nested graph the parts that `outer` has, and appends those to the call's operands.
AttentionState pass_state(Graph& nested, const LlamaConfig& config, const AttentionState& outer,
                          std::vector<Operand>& operands);

/// Caches the keys and values, and attends. From [batch, heads, tokens, head_dim] each, to
/// [batch, tokens, heads * head_dim].
Value attend(Graph& graph, const LlamaConfig& config, const AttentionState& state,
             const Value& query, const Value& key, const Value& value);

}  // namespace runner::models
