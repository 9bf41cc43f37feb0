#include "models/llama_weights.h"

#include <cstring>

#include "models/checkpoint.h"
#include "src/base/format.h"

namespace runner::models {
namespace {

/// What a rank has of each layer.
struct Shares {
  Shares(const LlamaConfig& config, const Shard& shard)
      : queries(shard.heads(config.num_attention_heads, config.head_dim, "num_attention_heads")),
        keys(shard.heads(config.num_key_value_heads, config.head_dim, "num_key_value_heads")),
        inner(shard.balanced(config.intermediate_size)) {}

  Share queries;
  Share keys;
  Share inner;
};

LlamaLayer load_layer(const WeightLoader& loader, const LlamaConfig& config, const Shard& shard,
                      std::int64_t index) {
  const std::string layer = text("model.layers.{}.", index);
  const std::string attention = layer + "self_attn.";
  const std::string mlp = layer + "mlp.";
  const std::int64_t hidden = config.hidden_size;
  const std::int64_t inner = config.intermediate_size;
  const std::int64_t queries = config.num_attention_heads * config.head_dim;
  const std::int64_t keys = config.num_key_value_heads * config.head_dim;
  const Shares own(config, shard);
  const std::vector<WeightLoader::Part> qkv{{attention + "q_proj", queries, own.queries},
                                            {attention + "k_proj", keys, own.keys},
                                            {attention + "v_proj", keys, own.keys}};
  const std::vector<WeightLoader::Part> gate_up{{mlp + "gate_proj", inner, own.inner},
                                                {mlp + "up_proj", inner, own.inner}};
  const auto linear = [&](Module module) {
    return loader.quantized(std::move(module), config.quantization);
  };
  // The ranks' results of these two are added up, so only one may have the bias.
  const auto summed = [&](const std::string& name, std::int64_t columns, Share share, bool bias) {
    return linear(loader.columns_of({name, hidden}, columns, share, bias && shard.is_first()));
  };
  return {
      .attention_norm = loader.norm(layer + "input_layernorm", hidden, false),
      .qkv = linear(loader.joined(attention + "qkv_proj", qkv, hidden, config.qkv_bias)),
      .attention_out = summed(attention + "o_proj", queries, own.queries, config.output_bias),
      .mlp_norm = loader.norm(layer + "post_attention_layernorm", hidden, false),
      .gate_up = linear(loader.joined(mlp + "gate_up_proj", gate_up, hidden, config.mlp_bias)),
      .down = summed(mlp + "down_proj", inner, own.inner, config.mlp_bias),
      .shard = shard,
  };
}

}  // namespace

Checkpoint open_llama_checkpoint(const std::filesystem::path& folder, LlamaConfig& config) {
  Checkpoint checkpoint(folder, [tied = config.tie_word_embeddings](const std::string& name) {
    constexpr std::string_view prefix = "model.";
    std::vector<std::string> aliases;
    if (name.starts_with(prefix)) aliases.push_back(name.substr(prefix.size()));
    // A file holds a tied weight under either of its names.
    if (tied && name == "model.embed_tokens.weight") aliases.emplace_back("lm_head.weight");
    return aliases;
  });
  if (!config.tie_word_embeddings) return checkpoint;
  const std::optional<Tensor> table = checkpoint.find("model.embed_tokens.weight");
  const std::optional<Tensor> head = checkpoint.find("lm_head.weight");
  if (table && head && table->data() != head->data()) {
    config.tie_word_embeddings = table->dtype() == head->dtype() &&
                                 table->shape() == head->shape() &&
                                 std::memcmp(table->data(), head->data(), head->bytes()) == 0;
  }
  return checkpoint;
}

LlamaConfig share_of(LlamaConfig config, const Shard& shard) {
  const Shares own(config, shard);
  config.num_attention_heads = own.queries.count / config.head_dim;
  config.num_key_value_heads = own.keys.count / config.head_dim;
  config.intermediate_size = own.inner.count;
  return config;
}

LlamaWeights load_weights(const Context& context, const LlamaConfig& config,
                          const WeightSource& source, QuantizedCheckpoint* quantized) {
  const WeightLoader loader(context, source, config.dtype, quantized);
  const Shard shard(context);
  const std::int64_t words = config.vocab_size;
  const std::int64_t hidden = config.hidden_size;
  const std::string table = "model.embed_tokens";
  LlamaWeights weights;
  // By columns, so that every rank still sees an id that is out of range.
  weights.embedding = WeightLoader(context, source, config.dtype)
                          .columns_of({table, words}, hidden, shard.padded(hidden));
  for (std::int64_t i = 0; i < config.num_hidden_layers; ++i) {
    weights.layers.push_back(load_layer(loader, config, shard, i));
  }
  weights.final_norm = loader.norm("model.norm", hidden, false);
  if (!config.tie_word_embeddings || shard.is_spread()) {
    const std::string stored = config.tie_word_embeddings ? table : "lm_head";
    weights.head = loader.joined("lm_head", {{stored, words, shard.padded(words)}}, hidden, false);
  }
  // In f32, an int8 head would be the only weight of an fp8 model that each run dequantises.
  const bool keeps_head = config.quantization == Quantization::fp8 && config.dtype == DType::f32;
  // The logits suffer most from coarse weights, so the head is never coarser than int8.
  if (config.quantization != Quantization::none && !keeps_head) {
    weights.head = loader.quantized(
        weights.head.value_or(Module{"lm_head", weights.embedding.weight, {}}), Quantization::int8);
  }
  return weights;
}

}  // namespace runner::models
