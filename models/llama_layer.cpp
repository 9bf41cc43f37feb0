#include "models/llama_layer.h"

#include "runner/ops.h"

namespace runner::models {
namespace {

/// The start of a nested graph, with its own inputs for the hidden states and for those parts of
/// an AttentionState that the caller has.
struct Block {
  Block(const std::string& name, const LlamaConfig& config, const Value& outer_hidden,
        const AttentionState& outer)
      : graph(name),
        hidden(graph.input("hidden", config.dtype, {"batch", "tokens", config.hidden_size})),
        operands{outer_hidden} {
    if (outer.positions) {
      state.positions = graph.input("positions", DType::i64, {"batch", "tokens"});
    }
    if (outer.kv_lengths) {
      state.kv_lengths = graph.input("kv_lengths", DType::i32, {"batch"});
      state.query_lengths = graph.input("query_lengths", DType::i32, {"batch"});
    }
    if (outer.key_cache) {
      state.key_cache = declare_cache(graph, config, "key_cache");
      state.value_cache = declare_cache(graph, config, "value_cache");
    }
    for (const Value& value : {outer.positions, outer.kv_lengths, outer.query_lengths,
                               outer.key_cache, outer.value_cache}) {
      if (value) operands.emplace_back(value);
    }
  }

  /// Ends the graph with `result`, and calls it from `caller`.
  Value finish(const Value& result, Graph& caller, const std::string& name) {
    graph.output("result", result);
    return caller.call(graph, operands, name).front();
  }

  Graph graph;
  Value hidden;
  AttentionState state;
  std::vector<Operand> operands;
};

Value attention(Block& block, const LlamaConfig& config, const LlamaLayer& layer) {
  Graph& graph = block.graph;
  const AttentionState& state = block.state;
  const std::int64_t heads = config.num_attention_heads;
  const std::int64_t kv_heads = config.num_key_value_heads;

  Value x = layer.attention_norm.apply(graph, ops::RmsNorm{.eps = config.rms_norm_eps},
                                       block.hidden, "norm");
  x = layer.qkv.apply(graph, ops::Linear{}, x, "qkv");
  x = graph.add(ops::Reshape{{"batch", "tokens", heads + 2 * kv_heads, config.head_dim}}, {x},
                "qkv_heads");
  x = graph.add(ops::Transpose{1, 2}, {x}, "qkv_by_head");

  // The query and key heads lie side by side, so one kernel turns both.
  Value qk = graph.add(ops::Narrow{.dim = 1, .start = 0, .length = heads + kv_heads}, {x}, "qk");
  qk = graph.add(config.rope, {qk, state.positions}, "rope");
  const auto turned =
      graph.add(ops::Split{.sizes = {heads, kv_heads}, .dim = 1}, {qk}, "split", {"q", "k"});
  std::vector<Value> kv{
      turned[1],
      graph.add(ops::Narrow{.dim = 1, .start = heads + kv_heads, .length = kv_heads}, {x}, "v")};
  if (state.key_cache) {
    kv = graph.add(ops::KvCacheWrite{},
                   {state.key_cache, state.value_cache, kv[0], kv[1], state.positions},
                   "cache_write", {"keys", "values"});
  }

  x = graph.add(ops::Attention{.is_causal = true},
                {turned[0], kv[0], kv[1], state.kv_lengths, state.query_lengths}, "attention");
  x = graph.add(ops::Transpose{1, 2}, {x}, "by_token");
  x = graph.add(ops::Reshape{{"batch", "tokens", heads * config.head_dim}}, {x}, "merged");
  x = layer.attention_out.apply(graph, ops::Linear{}, x, "out");
  return graph.add(ops::Add{}, {x, block.hidden}, "residual");
}

Value mlp(Block& block, const LlamaConfig& config, const LlamaLayer& layer) {
  Graph& graph = block.graph;
  const std::int64_t inner = config.intermediate_size;
  Value x =
      layer.mlp_norm.apply(graph, ops::RmsNorm{.eps = config.rms_norm_eps}, block.hidden, "norm");
  x = layer.gate_up.apply(graph, ops::Linear{}, x, "gate_up");
  const auto halves =
      graph.add(ops::Split{.sizes = {inner, inner}, .dim = -1}, {x}, "split", {"gate", "up"});
  x = graph.add(ops::Mul{}, {graph.add(ops::Silu{}, {halves[0]}, "act"), halves[1]}, "gated");
  x = layer.down.apply(graph, ops::Linear{}, x, "down");
  return graph.add(ops::Add{}, {x, block.hidden}, "residual");
}

}  // namespace

Value declare_cache(Graph& graph, const LlamaConfig& config, const std::string& name) {
  return graph.state(name, config.dtype,
                     {"batch", config.num_key_value_heads, "slots", config.head_dim});
}

Value call_layer(Graph& graph, const LlamaConfig& config, const LlamaLayer& layer,
                 const Value& hidden, const AttentionState& state, const std::string& name) {
  Block whole(name, config, hidden, state);
  Block first(name + ".attn", config, whole.hidden, whole.state);
  const Value mixed = first.finish(attention(first, config, layer), whole.graph, "attn");
  Block second(name + ".mlp", config, mixed, {});
  return whole.finish(second.finish(mlp(second, config, layer), whole.graph, "mlp"), graph, name);
}

}  // namespace runner::models
