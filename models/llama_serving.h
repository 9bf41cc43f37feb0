#pragma once

#include "models/llama_attention.h"

// The parts of a step graph that a server needs: paged caches, and sampling.
namespace runner::models {

/// Declares the inputs of Llama::paged_step_graph, but for those of sampling.
struct PagedInputs {
  explicit PagedInputs(Graph& graph);

  Value ids;  ///< [1, tokens], as the layers take them.
  AttentionState state;
  Value last_rows;
};

/// From [1, heads, tokens, head_dim] each, to [tokens, heads, head_dim].
Value attend_paged(Graph& graph, const AttentionState& state, const Value& query, const Value& key,
                   const Value& value);

/// Adds the output `next_ids`, if the options ask for it.
void add_next_ids(Graph& graph, const LlamaStepOptions& options, const Value& logits,
                  const Value& kv_lengths);

}  // namespace runner::models
