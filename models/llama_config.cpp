#include "models/llama_config.h"

#include <system_error>

#include "models/config_reader.h"

namespace runner::models {
namespace {

void require_whole_rotation(ConfigReader& options) {
  if (options.number("partial_rotary_factor", 1) != 1) options.require("partial_rotary_factor", 1);
}

/// `json` is transformers 5's "rope_parameters", or the "rope_scaling" of earlier versions.
void read_rope_parameters(const Json& json, ops::Rope& rope) {
  ConfigReader options(json);
  rope.theta = options.number("rope_theta", rope.theta);
  options.skip({"type"});
  const char* key = options.find("rope_type") != nullptr ? "rope_type" : "type";
  rope.rope_type = options.choice(key, {"default", "linear", "llama3"});
  if (rope.rope_type != "default") rope.factor = options.number("factor");
  if (rope.rope_type == "llama3") {
    rope.low_freq_factor = options.number("low_freq_factor");
    rope.high_freq_factor = options.number("high_freq_factor");
    rope.original_max_position_embeddings = options.integer("original_max_position_embeddings");
  }
  require_whole_rotation(options);
  options.finish();
}

ops::Rope read_rope(ConfigReader& options) {
  ops::Rope rope;
  rope.theta = options.number("rope_theta", rope.theta);
  // SmolLM2 carries this from its trainer. transformers would ignore a true.
  options.require("rope_interleaved", false);
  require_whole_rotation(options);
  const Json* scaling = options.find("rope_scaling");
  const Json* parameters = options.find("rope_parameters");
  ops::Rope scaled = rope;
  if (parameters != nullptr) read_rope_parameters(*parameters, rope);
  if (scaling == nullptr) return rope;
  read_rope_parameters(*scaling, scaled);
  if (parameters != nullptr && Op(scaled) != Op(rope)) {
    scaling->refuse(Code::format, "rope_scaling and rope_parameters disagree; keep one of them");
  }
  return scaled;
}

void require_causal_lm(ConfigReader& options) {
  const Json* architectures = options.find("architectures");
  if (architectures == nullptr) return;
  for (const Json& entry : architectures->array("architectures")) {
    const std::string& name = entry.string("an architecture");
    if (!name.ends_with("ForCausalLM") && name != "LlamaModel" && name != "MistralModel" &&
        name != "Qwen2Model") {
      entry.refuse(Code::unsupported, "architectures: {} is not supported, only a causal LM", name);
    }
  }
}

/// The layers with a window must be the last ones.
void read_window(ConfigReader& options, const Json& json, const std::string& type,
                 LlamaConfig& config) {
  constexpr std::int64_t usual_window = 4096;
  constexpr std::int64_t usual_full_layers = 28;
  const bool qwen = type == "qwen2";
  if (type == "llama") options.require("sliding_window", {});
  if (qwen) options.require("use_mrope", false);
  // Qwen2's window and its layers matter only once it is switched on.
  if (qwen ? options.boolean("use_sliding_window", false) : type == "mistral") {
    // Here null is not the same as leaving the key out.
    if (options.find("sliding_window") != nullptr || json.find("sliding_window") == nullptr) {
      config.sliding_window = options.integer("sliding_window", usual_window);
    }
    if (qwen) config.max_window_layers = options.integer("max_window_layers", usual_full_layers);
  } else if (qwen) {
    options.skip({"sliding_window", "max_window_layers"});
  }
  const Json* types = options.find("layer_types");
  if (types == nullptr) return;
  std::int64_t layer = 0;
  for (const Json& entry : types->array("layer_types")) {
    const bool slides = config.sliding_window && layer >= config.max_window_layers;
    const std::string& given = entry.string("a layer type");
    if (given != (slides ? "sliding_attention" : "full_attention")) {
      entry.refuse(Code::unsupported, "layer_types: {} is not supported for layer {}, which has {}",
                   given, layer, slides ? "a window" : "no window");
    }
    ++layer;
  }
}

void read_eos(const Json* json, std::vector<std::int64_t>& ids) {
  if (json == nullptr) return;
  ids.clear();
  const auto* list = json->get_if<Json::Array>();
  for (const Json& id : list != nullptr ? *list : Json::Array(1, *json)) {
    ids.push_back(id.integer("eos_token_id"));
  }
}

LlamaConfig read_config(const Json& json) {
  ConfigReader options(json);
  const std::string type = options.choice("model_type", {"llama", "mistral", "qwen2"});
  const bool qwen = type == "qwen2";
  options.check_common_keys();
  // max_position_embeddings bounds nothing, and pretraining_tp only reorders sums.
  options.skip(
      {"attention_dropout", "max_position_embeddings", "pretraining_tp", "is_llama_config"});
  options.choice("hidden_act", {"silu", "swish"});
  require_causal_lm(options);

  LlamaConfig config;
  read_window(options, json, type, config);
  config.dtype = options.dtype();
  config.vocab_size = options.integer("vocab_size");
  config.hidden_size = options.integer("hidden_size");
  config.intermediate_size = options.integer("intermediate_size");
  config.num_hidden_layers = options.integer("num_hidden_layers");
  const std::int64_t heads = config.num_attention_heads = options.integer("num_attention_heads");
  check_size("num_attention_heads", heads);
  config.num_key_value_heads = options.integer("num_key_value_heads", heads);
  config.head_dim = options.integer("head_dim", config.hidden_size / heads);
  config.rms_norm_eps = options.number("rms_norm_eps", config.rms_norm_eps);
  config.rope = read_rope(options);
  if (qwen) {
    config.qkv_bias = true;
  } else {
    config.qkv_bias = config.output_bias = options.boolean("attention_bias", false);
    config.mlp_bias = options.boolean("mlp_bias", false);
  }
  config.tie_word_embeddings = options.boolean("tie_word_embeddings", false);
  read_eos(options.find("eos_token_id"), config.eos_token_ids);
  options.finish();
  check_config(config);
  return config;
}

}  // namespace

LlamaConfig read_llama_config(const std::filesystem::path& folder) {
  LlamaConfig config = with_json_file(folder / "config.json", read_config);
  const std::filesystem::path generation = folder / "generation_config.json";
  if (std::error_code error; std::filesystem::exists(generation, error)) {
    with_json_file(generation, [&](const Json& json) {
      read_eos(ConfigReader(json).find("eos_token_id"), config.eos_token_ids);
    });
  }
  return config;
}

void check_config(const LlamaConfig& config) {
  check_dtype(config.dtype);
  check_size("vocab_size", config.vocab_size);
  check_size("hidden_size", config.hidden_size);
  check_size("intermediate_size", config.intermediate_size);
  check_size("num_hidden_layers", config.num_hidden_layers);
  check_size("num_attention_heads", config.num_attention_heads);
  check_size("num_key_value_heads", config.num_key_value_heads);
  check_size("head_dim", config.head_dim);
  if (config.sliding_window) check_size("sliding_window", *config.sliding_window);
  check_eps("rms_norm_eps", config.rms_norm_eps);
  if (config.num_attention_heads % config.num_key_value_heads != 0) {
    fail(Code::shape, "num_attention_heads ({}) is not a multiple of num_key_value_heads ({})",
         config.num_attention_heads, config.num_key_value_heads);
  }
  if (config.head_dim % 2 != 0) {
    fail(Code::shape, "head_dim is {}, but rope needs an even size", config.head_dim);
  }
}

}  // namespace runner::models
