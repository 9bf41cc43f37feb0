#pragma once

#include <string>

#include "models/llama_weights.h"

namespace runner::models {

/// What a layer reads beside the hidden states. Those that a graph lacks are left empty.
struct AttentionState {
  Value positions{};
  Value kv_lengths{};
  Value query_lengths{};
  Value key_cache{};
  Value value_cache{};
};

/// Declares a KV cache as a state of `graph`.
Value declare_cache(Graph& graph, const LlamaConfig& config, const std::string& name);

/// Adds a call to one decoder layer, from and to hidden states [batch, tokens, hidden_size].
Value call_layer(Graph& graph, const LlamaConfig& config, const LlamaLayer& layer,
                 const Value& hidden, const AttentionState& state, const std::string& name);

}  // namespace runner::models
