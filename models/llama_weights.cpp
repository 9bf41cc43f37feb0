#include "models/llama_weights.h"

#include "base/format.h"
#include "models/checkpoint.h"

namespace runner::models {
namespace {

LlamaLayer load_layer(const WeightLoader& loader, const LlamaConfig& config, std::int64_t index) {
  const std::string layer = text("model.layers.{}.", index);
  const std::string attention = layer + "self_attn.";
  const std::string mlp = layer + "mlp.";
  const std::int64_t hidden = config.hidden_size;
  const std::int64_t inner = config.intermediate_size;
  const std::int64_t queries = config.num_attention_heads * config.head_dim;
  const std::int64_t keys = config.num_key_value_heads * config.head_dim;
  const std::vector<WeightLoader::Part> qkv{
      {attention + "q_proj", queries}, {attention + "k_proj", keys}, {attention + "v_proj", keys}};
  const std::vector<WeightLoader::Part> gate_up{{mlp + "gate_proj", inner},
                                                {mlp + "up_proj", inner}};
  const auto linear = [&](Module module) {
    return loader.quantized(std::move(module), config.quantization);
  };
  return {
      .attention_norm = loader.norm(layer + "input_layernorm", hidden, false),
      .qkv = linear(loader.joined(attention + "qkv_proj", qkv, hidden, config.qkv_bias)),
      .attention_out =
          linear(loader.matrix(attention + "o_proj", hidden, queries, config.output_bias)),
      .mlp_norm = loader.norm(layer + "post_attention_layernorm", hidden, false),
      .gate_up = linear(loader.joined(mlp + "gate_up_proj", gate_up, hidden, config.mlp_bias)),
      .down = linear(loader.matrix(mlp + "down_proj", hidden, inner, config.mlp_bias)),
  };
}

}  // namespace

WeightSource open_llama_checkpoint(const std::filesystem::path& folder, const LlamaConfig& config) {
  return open_checkpoint(folder, [tied = config.tie_word_embeddings](const std::string& name) {
    constexpr std::string_view prefix = "model.";
    std::vector<std::string> aliases;
    if (name.starts_with(prefix)) aliases.push_back(name.substr(prefix.size()));
    // A file holds a tied weight under either of its names.
    if (tied && name == "model.embed_tokens.weight") aliases.emplace_back("lm_head.weight");
    return aliases;
  });
}

LlamaWeights load_weights(const Context& context, const LlamaConfig& config,
                          const WeightSource& source) {
  const WeightLoader loader(context, source, config.dtype);
  LlamaWeights weights;
  weights.embedding = loader.matrix("model.embed_tokens", config.vocab_size, config.hidden_size);
  for (std::int64_t i = 0; i < config.num_hidden_layers; ++i) {
    weights.layers.push_back(load_layer(loader, config, i));
  }
  weights.final_norm = loader.norm("model.norm", config.hidden_size, false);
  if (!config.tie_word_embeddings) {
    weights.head = loader.matrix("lm_head", config.vocab_size, config.hidden_size);
  }
  // The logits suffer most from coarse weights, so the head is never coarser than int8.
  if (config.quantization == Quantization::int8 || config.quantization == Quantization::int4) {
    const Tensor head = weights.head.value_or(weights.embedding).weight;
    weights.head = loader.quantized({"lm_head", head, {}}, Quantization::int8);
  }
  return weights;
}

}  // namespace runner::models
