#include "models/llama_attention.h"

#include <utility>

#include "models/llama_serving.h"
#include "runner/ops/views.h"
#include "src/base/format.h"

namespace runner::models {
namespace {

Value declare_cache(Graph& graph, const LlamaConfig& config, const AttentionState& state,
                    const std::string& name) {
  const std::int64_t heads = config.num_key_value_heads;
  return graph.state(name, config.dtype,
                     state.block_table ? Dims{"pages", "page_size", heads, config.head_dim}
                                       : Dims{"batch", heads, "slots", config.head_dim});
}

Value attend_dense(Graph& graph, const AttentionState& state, const Value& query, const Value& key,
                   const Value& value) {
  std::vector<Value> kv{key, value};
  if (state.key_cache) {
    kv = graph.add(ops::KvCacheWrite{},
                   {state.key_cache, state.value_cache, key, value, state.positions}, "cache_write",
                   {"keys", "values"});
  }
  const Value x =
      graph.add(ops::Attention{.is_causal = true, .sliding_window = state.window},
                {query, kv[0], kv[1], state.kv_lengths, state.query_lengths}, "attention");
  return graph.add(ops::Transpose{1, 2}, {x}, "by_token");
}

}  // namespace

AttentionState state_of_layer(Graph& graph, const LlamaConfig& config, AttentionState state,
                              std::size_t layer) {
  if (std::cmp_greater_equal(layer, config.max_window_layers)) state.window = config.sliding_window;
  if (state.positions) {
    state.key_cache = declare_cache(graph, config, state, text("key_cache.{}", layer));
    state.value_cache = declare_cache(graph, config, state, text("value_cache.{}", layer));
  }
  return state;
}

AttentionState pass_state(Graph& nested, const LlamaConfig& config, const AttentionState& outer,
                          std::vector<Operand>& operands) {
  AttentionState state = outer;
  const auto pass = [&](Value& value, const char* name, DType dtype, const Dims& shape) {
    if (!value) return;
    operands.emplace_back(value);
    value = nested.input(name, dtype, shape);
  };
  pass(state.positions, "positions", DType::i64, {"batch", "tokens"});
  pass(state.kv_lengths, "kv_lengths", DType::i32, {"sequences"});
  pass(state.query_lengths, "query_lengths", DType::i32, {"sequences"});
  pass(state.cache_slots, "cache_slots", DType::i64, {"tokens"});
  pass(state.query_offsets, "query_offsets", DType::i32, {"sequences+1"});
  pass(state.block_table, "block_table", DType::i32, {"sequences", "max_pages"});
  if (outer.key_cache) {
    operands.insert(operands.end(), {outer.key_cache, outer.value_cache});
    state.key_cache = declare_cache(nested, config, state, "key_cache");
    state.value_cache = declare_cache(nested, config, state, "value_cache");
  }
  return state;
}

Value attend(Graph& graph, const LlamaConfig& config, const AttentionState& state,
             const Value& query, const Value& key, const Value& value) {
  const Value x =
      (state.block_table ? attend_paged : attend_dense)(graph, state, query, key, value);
  return graph.add(ops::Reshape{{"batch", "tokens", config.num_attention_heads * config.head_dim}},
                   {x}, "merged");
}

}  // namespace runner::models
