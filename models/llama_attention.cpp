#include "models/llama_attention.h"

#include "base/format.h"
#include "runner/ops/views.h"

namespace runner::models {
namespace {

Value declare_cache(Graph& graph, const LlamaConfig& config, const std::string& name) {
  return graph.state(name, config.dtype,
                     {"batch", config.num_key_value_heads, "slots", config.head_dim});
}

}  // namespace

AttentionState state_of_layer(Graph& graph, const LlamaConfig& config, AttentionState state,
                              std::size_t layer) {
  if (state.positions) {
    state.key_cache = declare_cache(graph, config, text("key_cache.{}", layer));
    state.value_cache = declare_cache(graph, config, text("value_cache.{}", layer));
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
  pass(state.kv_lengths, "kv_lengths", DType::i32, {"batch"});
  pass(state.query_lengths, "query_lengths", DType::i32, {"batch"});
  if (outer.key_cache) {
    operands.insert(operands.end(), {outer.key_cache, outer.value_cache});
    state.key_cache = declare_cache(nested, config, "key_cache");
    state.value_cache = declare_cache(nested, config, "value_cache");
  }
  return state;
}

Value attend(Graph& graph, const LlamaConfig& config, const AttentionState& state,
             const Value& query, const Value& key, const Value& value) {
  std::vector<Value> kv{key, value};
  if (state.key_cache) {
    kv = graph.add(ops::KvCacheWrite{},
                   {state.key_cache, state.value_cache, key, value, state.positions}, "cache_write",
                   {"keys", "values"});
  }
  Value x = graph.add(ops::Attention{.is_causal = true},
                      {query, kv[0], kv[1], state.kv_lengths, state.query_lengths}, "attention");
  x = graph.add(ops::Transpose{1, 2}, {x}, "by_token");
  return graph.add(ops::Reshape{{"batch", "tokens", config.num_attention_heads * config.head_dim}},
                   {x}, "merged");
}

}  // namespace runner::models
