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
        operands{outer_hidden},
        state(pass_state(graph, config, outer, operands)) {}

  /// Ends the graph with `result`, and calls it from `caller`.
  Value finish(const Value& result, Graph& caller, const std::string& name) {
    graph.output("result", result);
    return caller.call(graph, operands, name).front();
  }

  Graph graph;
  Value hidden;
  std::vector<Operand> operands;
  AttentionState state;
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

  const auto qkv = graph.add(ops::Split{.sizes = {heads, kv_heads, kv_heads}, .dim = 1}, {x},
                             "split", {"q", "k", "v"});
  const Value query = graph.add(config.rope, {qkv[0], state.positions}, "rope_q");
  const Value key = graph.add(config.rope, {qkv[1], state.positions}, "rope_k");
  x = attend(graph, config, state, query, key, qkv[2]);
  x = layer.attention_out.apply(graph, ops::Linear{}, x, "out");
  return layer.shard.sum(graph, x, block.hidden);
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
  return layer.shard.sum(graph, x, block.hidden);
}

}  // namespace

Value call_layer(Graph& graph, const LlamaConfig& config, const LlamaLayer& layer,
                 const Value& hidden, const AttentionState& state, const std::string& name) {
  Block whole(name, config, hidden, state);
  Block first(name + ".attn", config, whole.hidden, whole.state);
  const Value mixed = first.finish(attention(first, config, layer), whole.graph, "attn");
  Block second(name + ".mlp", config, mixed, {});
  return whole.finish(second.finish(mlp(second, config, layer), whole.graph, "mlp"), graph, name);
}

}  // namespace runner::models
