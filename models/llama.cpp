#include "runner/models/llama.h"

#include "models/llama_config.h"
#include "models/llama_layer.h"
#include "models/llama_serving.h"
#include "runner/ops.h"
#include "src/base/format.h"

namespace runner::models {

struct Llama::State {
  State(Context owner, LlamaConfig sizes, const WeightSource& source,
        QuantizedCheckpoint* quantized = nullptr)
      : context(std::move(owner)), config(std::move(sizes)), shard(context) {
    check_config(config);
    own = share_of(config, shard);
    weights = load_weights(context, config, source, quantized);
  }

  /// The last layer's output, [batch, tokens, hidden_size].
  Value layers(Graph& graph, const Value& ids, const Value& table,
               const AttentionState& state) const {
    Value hidden = graph.add(ops::Embedding{}, {ids, table}, "embed");
    hidden = shard.gather(graph, hidden, config.hidden_size, "embed");
    for (std::size_t i = 0; i < weights.layers.size(); ++i) {
      hidden = call_layer(graph, own, weights.layers[i], hidden,
                          state_of_layer(graph, own, state, i), text("layer.{}", i));
    }
    return hidden;
  }

  Value logits(Graph& graph, const Value& hidden, const Value& table) const {
    const Value normed =
        weights.final_norm.apply(graph, ops::RmsNorm{.eps = config.rms_norm_eps}, hidden, "norm");
    const Value part = weights.head ? weights.head->apply(graph, ops::Linear{}, normed, "lm_head")
                                    : graph.add(ops::Linear{}, {normed, table}, "lm_head");
    return shard.gather(graph, part, config.vocab_size, "logits");
  }

  Context context;
  LlamaConfig config;
  Shard shard;
  LlamaConfig own;  ///< With the sizes of this rank's part of a layer.
  LlamaWeights weights;
};

Llama::Llama(const Context& context, const std::filesystem::path& folder,
             std::optional<DType> dtype, Quantization quantization) {
  LlamaConfig config = read_llama_config(folder, true);
  const std::optional<QuantizationConfig> format = read_quantization_config(folder);
  config.dtype = dtype.value_or(config.dtype);
  config.quantization = quantization;
  QuantizedCheckpoint checkpoint(context, open_llama_checkpoint(folder, config), format);
  const WeightSource plain = [&](const std::string& name, const TensorDesc& desc) {
    return checkpoint.plain(name, desc.dtype);
  };
  state_ = std::make_shared<State>(context, config, plain, &checkpoint);
}

Llama::Llama(const Context& context, const LlamaConfig& config, const WeightSource& weights)
    : state_(std::make_shared<State>(context, config, weights)) {}

const Context& Llama::context() const { return state_->context; }
const LlamaConfig& Llama::config() const { return state_->config; }

Graph Llama::graph(const LlamaGraphOptions& options) const {
  Graph graph("llama");
  const Value ids = graph.input("input_ids", DType::i64, {"batch", "tokens"});
  AttentionState state;
  if (options.attention_mask) {
    const Value mask = graph.input("attention_mask", DType::i64, {"batch", "tokens"});
    // The causal mask lines the last query up with the last key, so both need the length.
    state.kv_lengths = state.query_lengths = graph.add(ops::MaskLengths{}, {mask}, "lengths");
  }
  const Value table = state_->weights.embedding.declare_weight(graph);
  graph.output("logits", state_->logits(graph, state_->layers(graph, ids, table, state), table));
  return graph;
}

Graph Llama::step_graph(const LlamaStepOptions& options) const {
  Graph graph("llama_step");
  const Value ids = graph.input("input_ids", DType::i64, {"batch", "tokens"});
  const AttentionState state{
      .positions = graph.input("position_ids", DType::i64, {"batch", "tokens"}),
      .kv_lengths = graph.input("kv_lengths", DType::i32, {"batch"}),
      .query_lengths = graph.input("query_lengths", DType::i32, {"batch"}),
  };
  const Value last_rows = graph.input("last_rows", DType::i32, {"batch"});
  const Value table = state_->weights.embedding.declare_weight(graph);

  Value hidden = state_->layers(graph, ids, table, state);
  hidden = graph.add(ops::Reshape{{"batch*tokens", config().hidden_size}}, {hidden}, "rows");
  hidden = graph.add(ops::Embedding{}, {last_rows, hidden}, "last_tokens");
  const Value logits = state_->logits(graph, hidden, table);
  graph.output("logits", logits);
  add_next_ids(graph, options, logits, state.kv_lengths);
  return graph;
}

Graph Llama::paged_step_graph(const LlamaStepOptions& options) const {
  Graph graph("llama_paged_step");
  const PagedInputs inputs(graph);
  const Value table = state_->weights.embedding.declare_weight(graph);

  Value hidden = state_->layers(graph, inputs.ids, table, inputs.state);
  hidden = graph.add(ops::Select{0, 0}, {hidden}, "rows");
  hidden = graph.add(ops::Embedding{}, {inputs.last_rows, hidden}, "last_tokens");
  const Value logits = state_->logits(graph, hidden, table);
  graph.output("logits", logits);
  add_next_ids(graph, options, logits, inputs.state.kv_lengths);
  return graph;
}

StepModel Llama::step_model() const {
  return {.context = context(),
          .step = paged_step_graph(),
          .end_ids = config().eos_token_ids,
          .logit_rules = config().logit_rules};
}

}  // namespace runner::models
