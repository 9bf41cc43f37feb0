#include "runner/models/bert.h"

#include "models/bert_config.h"
#include "models/checkpoint.h"
#include "models/weights.h"
#include "runner/ops.h"
#include "src/base/format.h"

namespace runner::models {
namespace {

struct BertLayer {
  Module qkv;
  Module attention_out;
  Module attention_norm;
  Module up;
  Module down;
  Module mlp_norm;
};

/// A model with a head puts "bert." first, and early checkpoints keep TensorFlow's norm names.
std::vector<std::string> aliases(const std::string& name) {
  std::vector<std::string> result{"bert." + name};
  const bool weight = name.ends_with("LayerNorm.weight");
  if (weight || name.ends_with("LayerNorm.bias")) {
    const std::string early = name.substr(0, name.rfind('.')) + (weight ? ".gamma" : ".beta");
    result.insert(result.end(), {early, "bert." + early});
  }
  return result;
}

BertLayer load_layer(const WeightLoader& loader, const BertConfig& config, std::int64_t index) {
  const std::string layer = text("encoder.layer.{}.", index);
  const std::string self = layer + "attention.self.";
  const std::int64_t hidden = config.hidden_size;
  const std::int64_t inner = config.intermediate_size;
  const std::vector<WeightLoader::Part> qkv{
      {self + "query", hidden}, {self + "key", hidden}, {self + "value", hidden}};
  const auto linear = [&](Module module) {
    return loader.quantized(std::move(module), config.quantization);
  };
  return {
      .qkv = linear(loader.joined(self + "qkv", qkv, hidden, true)),
      .attention_out =
          linear(loader.matrix(layer + "attention.output.dense", hidden, hidden, true)),
      .attention_norm = loader.norm(layer + "attention.output.LayerNorm", hidden, true),
      .up = linear(loader.matrix(layer + "intermediate.dense", inner, hidden, true)),
      .down = linear(loader.matrix(layer + "output.dense", hidden, inner, true)),
      .mlp_norm = loader.norm(layer + "output.LayerNorm", hidden, true),
  };
}

Value declare_hidden(Graph& graph, const BertConfig& config) {
  return graph.input("hidden", config.dtype, {"batch", "tokens", config.hidden_size});
}

Value declare_lengths(Graph& graph, bool masked) {
  return masked ? graph.input("lengths", DType::i32, {"batch"}) : Value();
}

/// `lengths` may be empty.
Value call(Graph& graph, const Graph& callee, const Value& hidden, const Value& lengths,
           const std::string& name) {
  std::vector<Operand> operands{hidden};
  if (lengths) operands.emplace_back(lengths);
  return graph.call(callee, operands, name).front();
}

Graph attention_graph(const BertConfig& config, const BertLayer& layer, bool masked,
                      const std::string& name) {
  Graph graph(name);
  const Value hidden = declare_hidden(graph, config);
  const Value lengths = declare_lengths(graph, masked);
  const std::int64_t heads = config.num_attention_heads;

  Value x = layer.qkv.apply(graph, ops::Linear{}, hidden, "qkv");
  x = graph.add(ops::Reshape{{"batch", "tokens", 3 * heads, config.hidden_size / heads}}, {x},
                "qkv_heads");
  x = graph.add(ops::Transpose{1, 2}, {x}, "qkv_by_head");
  const auto qkv = graph.add(ops::Split{.sizes = {heads, heads, heads}, .dim = 1}, {x}, "split",
                             {"q", "k", "v"});
  // Only keys are masked, as in transformers, so padding tokens get its values too.
  x = graph.add(ops::Attention{}, {qkv[0], qkv[1], qkv[2], lengths}, "attention");
  x = graph.add(ops::Transpose{1, 2}, {x}, "by_token");
  x = graph.add(ops::Reshape{{"batch", "tokens", config.hidden_size}}, {x}, "merged");
  x = layer.attention_out.apply(graph, ops::Linear{}, x, "out");
  x = graph.add(ops::Add{}, {x, hidden}, "residual");
  const ops::LayerNorm norm{.eps = config.layer_norm_eps};
  graph.output("result", layer.attention_norm.apply(graph, norm, x, "norm"));
  return graph;
}

Graph mlp_graph(const BertConfig& config, const BertLayer& layer, const std::string& name) {
  Graph graph(name);
  const Value hidden = declare_hidden(graph, config);
  Value x = layer.up.apply(graph, ops::Linear{}, hidden, "up");
  x = graph.add(activation(config), {x}, "act");
  x = layer.down.apply(graph, ops::Linear{}, x, "down");
  x = graph.add(ops::Add{}, {x, hidden}, "residual");
  const ops::LayerNorm norm{.eps = config.layer_norm_eps};
  graph.output("result", layer.mlp_norm.apply(graph, norm, x, "norm"));
  return graph;
}

Graph layer_graph(const BertConfig& config, const BertLayer& layer, bool masked,
                  const std::string& name) {
  Graph graph(name);
  Value x = declare_hidden(graph, config);
  const Value lengths = declare_lengths(graph, masked);
  x = call(graph, attention_graph(config, layer, masked, name + ".attn"), x, lengths, "attn");
  graph.output("result", call(graph, mlp_graph(config, layer, name + ".mlp"), x, {}, "mlp"));
  return graph;
}

}  // namespace

struct Bert::State {
  State(Context owner, BertConfig sizes, const WeightSource& source)
      : context(std::move(owner)), config(std::move(sizes)) {
    check_config(config);
    const WeightLoader loader(context, source, config.dtype);
    const std::int64_t hidden = config.hidden_size;
    words = loader.matrix("embeddings.word_embeddings", config.vocab_size, hidden);
    positions =
        loader.matrix("embeddings.position_embeddings", config.max_position_embeddings, hidden);
    types = loader.matrix("embeddings.token_type_embeddings", config.type_vocab_size, hidden);
    norm = loader.norm("embeddings.LayerNorm", hidden, true);
    for (std::int64_t i = 0; i < config.num_hidden_layers; ++i) {
      layers.push_back(load_layer(loader, config, i));
    }
  }

  /// `type_ids` may be empty.
  Value embed(Graph& graph, const Value& ids, const Value& type_ids) const {
    Value x = words.apply(graph, ops::Embedding{}, ids, "words");
    const Value places = graph.add(ops::Narrow{.dim = 0, .start = 0, .length = "tokens"},
                                   {positions.declare_weight(graph)}, "positions");
    const Value kinds = type_ids ? types.apply(graph, ops::Embedding{}, type_ids, "types")
                                 : graph.add(ops::Select{.dim = 0, .index = 0},
                                             {types.declare_weight(graph)}, "types");
    x = graph.add(ops::Add{}, {x, kinds}, "add_types");
    x = graph.add(ops::Add{}, {x, places}, "add_positions");
    return norm.apply(graph, ops::LayerNorm{.eps = config.layer_norm_eps}, x, "embed_norm");
  }

  Context context;
  BertConfig config;
  Module words;
  Module positions;
  Module types;
  Module norm;
  std::vector<BertLayer> layers;
};

Bert::Bert(const Context& context, const std::filesystem::path& folder, std::optional<DType> dtype,
           Quantization quantization) {
  BertConfig config = read_bert_config(folder);
  config.dtype = dtype.value_or(config.dtype);
  config.quantization = quantization;
  state_ = std::make_shared<State>(context, config, Checkpoint(folder, aliases));
}

Bert::Bert(const Context& context, const BertConfig& config, const WeightSource& weights)
    : state_(std::make_shared<State>(context, config, weights)) {}

const Context& Bert::context() const { return state_->context; }
const BertConfig& Bert::config() const { return state_->config; }

Graph Bert::graph(const BertGraphOptions& options) const {
  Graph graph("bert");
  const auto input = [&](const char* name, bool wanted) {
    return wanted ? graph.input(name, DType::i64, {"batch", "tokens"}) : Value();
  };
  const Value ids = input("input_ids", true);
  const Value mask = input("attention_mask", options.attention_mask);
  const Value type_ids = input("token_type_ids", options.token_type_ids);
  const Value lengths = mask ? graph.add(ops::MaskLengths{}, {mask}, "lengths") : Value();

  Value hidden = state_->embed(graph, ids, type_ids);
  for (std::size_t i = 0; i < state_->layers.size(); ++i) {
    const std::string name = text("layer.{}", i);
    const Graph layer = layer_graph(config(), state_->layers[i], options.attention_mask, name);
    hidden = call(graph, layer, hidden, lengths, name);
  }
  graph.output("last_hidden_state", hidden);
  return graph;
}

}  // namespace runner::models
