#include "models/bert_config.h"

#include "models/config_reader.h"
#include "runner/ops/elementwise.h"

namespace runner::models {
namespace {

BertConfig read_config(const JsonField& json) {
  const ConfigReader options(json);
  options.check_common_keys({"bert"});
  // transformers 5 has dropped the other kinds, and would leave out weights that they trained.
  options.require("position_embedding_type", R"("absolute")");
  options.require("is_causal", "false");
  for (const std::string_view key : {"is_decoder", "add_cross_attention"}) {
    if (options.boolean(key, false)) options.require(key, "false");
  }

  BertConfig config;
  config.dtype = options.dtype();
  const auto read = [&](std::string_view key, std::int64_t& size) {
    size = options.integer(key, size);
  };
  read("vocab_size", config.vocab_size);
  read("hidden_size", config.hidden_size);
  read("intermediate_size", config.intermediate_size);
  read("num_hidden_layers", config.num_hidden_layers);
  read("num_attention_heads", config.num_attention_heads);
  read("max_position_embeddings", config.max_position_embeddings);
  read("type_vocab_size", config.type_vocab_size);
  config.layer_norm_eps = options.number("layer_norm_eps", config.layer_norm_eps);
  config.hidden_act = options.word("hidden_act", config.hidden_act);
  check_config(config);
  return config;
}

}  // namespace

BertConfig read_bert_config(const std::filesystem::path& folder) {
  return with_json_file(folder / "config.json", read_config);
}

void check_config(const BertConfig& config) {
  check_dtype(config.dtype);
  check_size("vocab_size", config.vocab_size);
  check_size("hidden_size", config.hidden_size);
  check_size("intermediate_size", config.intermediate_size);
  check_size("num_hidden_layers", config.num_hidden_layers);
  check_size("num_attention_heads", config.num_attention_heads);
  check_size("max_position_embeddings", config.max_position_embeddings);
  check_size("type_vocab_size", config.type_vocab_size);
  check_eps("layer_norm_eps", config.layer_norm_eps);
  if (config.hidden_size % config.num_attention_heads != 0) {
    fail(Code::shape, "hidden_size ({}) is not a multiple of num_attention_heads ({})",
         config.hidden_size, config.num_attention_heads);
  }
  activation(config);
}

Op activation(const BertConfig& config) {
  const std::string& name = config.hidden_act;
  if (name == "gelu") return ops::Gelu{};
  if (name == "gelu_new" || name == "gelu_pytorch_tanh") return ops::Gelu{.approximate = "tanh"};
  if (name == "relu") return ops::Relu{};
  fail(Code::unsupported,
       "hidden_act '{}' is not supported; these are: gelu, gelu_new, gelu_pytorch_tanh, relu",
       name);
}

}  // namespace runner::models
