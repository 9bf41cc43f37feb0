#pragma once

#include <string>

#include "models/llama_attention.h"
#include "models/llama_weights.h"

namespace runner::models {

/// Adds a call to one decoder layer, from and to hidden states [batch, tokens, hidden_size].
Value call_layer(Graph& graph, const LlamaConfig& config, const LlamaLayer& layer,
                 const Value& hidden, const AttentionState& state, const std::string& name);

}  // namespace runner::models
