#include "models/llama_config.h"

#include <optional>

#include "models/config_reader.h"
#include "models/generation_config.h"

namespace runner::models {
namespace {

/// What transformers takes for a key that is left out.
struct Defaults {
  std::int64_t vocab_size = 32000;
  std::int64_t intermediate_size = 11008;
  std::int64_t max_position_embeddings = 2048;
  std::optional<std::int64_t> num_key_value_heads{};
  static constexpr std::int64_t hidden_size = 4096;
  static constexpr std::int64_t layers = 32;
  static constexpr std::int64_t heads = 32;
  static constexpr std::int64_t sliding_window = 4096;
  static constexpr std::int64_t max_window_layers = 28;

  static Defaults of(const std::string& type) {
    if (type == "mistral") return {32000, 14336, 131072, 8};
    return type == "qwen2" ? Defaults{151936, 22016, 32768, 32} : Defaults{};
  }
};

/// `json` is transformers 5's "rope_parameters", or the "rope_scaling" of earlier versions. What it
/// lacks may stand in the config around it.
ops::Rope read_rope_parameters(const JsonField& json, const ConfigReader& outer,
                               const Defaults& defaults) {
  const ConfigReader own(json);
  const auto holder = [&](std::string_view key) { return own.has(key) ? own : outer; };
  for (const std::string_view key : {"full_attention", "sliding_attention"})
    own.require(key, "null");
  ops::Rope rope;
  rope.theta = holder("rope_theta").number("rope_theta", rope.theta);
  rope.rope_type =
      own.choice(own.has("rope_type") ? "rope_type" : "type", {"default", "linear", "llama3"});
  if (rope.rope_type == "default") return rope;

  rope.factor = own.number("factor");
  constexpr std::string_view partial = "partial_rotary_factor";
  if (const auto share = holder(partial).find(partial); share && share->number(partial) != 1) {
    holder(partial).require(partial, "1");
  }
  if (rope.rope_type == "llama3") {
    rope.low_freq_factor = own.number("low_freq_factor");
    rope.high_freq_factor = own.number("high_freq_factor");
    // For this key alone, the outer config comes first.
    constexpr std::string_view original = "original_max_position_embeddings";
    rope.original_max_position_embeddings =
        outer.has(original) ? outer.integer(original)
        : own.has(original)
            ? own.integer(original)
            : outer.integer("max_position_embeddings", defaults.max_position_embeddings);
  }
  return rope;
}

ops::Rope read_rope(const ConfigReader& options, const Defaults& defaults) {
  const auto read = [&](std::string_view key) -> std::optional<ops::Rope> {
    const auto json = options.find(key);
    if (!json || json->object(key).empty()) return std::nullopt;
    return read_rope_parameters(*json, options, defaults);
  };
  const std::optional<ops::Rope> scaled = read("rope_scaling");
  const std::optional<ops::Rope> current = read("rope_parameters");
  if (scaled && current && Op(*scaled) != Op(*current)) {
    options.at("rope_scaling")
        .refuse(Code::format, "rope_scaling and rope_parameters disagree; keep one of them");
  }
  return scaled    ? *scaled
         : current ? *current
                   : read_rope_parameters(parse_json("{}"), options, defaults);
}

/// A model with one of these heads does not give a language model's logits.
void refuse_other_heads(const ConfigReader& options) {
  const auto architectures = options.find("architectures");
  if (!architectures) return;
  for (const JsonField& entry : architectures->array("architectures")) {
    const std::string name = entry.string("an architecture");
    if (name.ends_with("Classification") || name.ends_with("QuestionAnswering")) {
      entry.refuse(Code::unsupported, "architectures: {} is not supported, only a causal LM", name);
    }
  }
}

/// The number of first layers without a window. All layers after them must have one.
std::int64_t count_full_layers(const JsonField& types, const LlamaConfig& config, bool has_window) {
  const std::vector<JsonField> entries = types.array("layer_types");
  if (std::ssize(entries) != config.num_hidden_layers) {
    types.refuse(Code::format, "layer_types has {} entries, but num_hidden_layers is {}",
                 entries.size(), config.num_hidden_layers);
  }
  std::int64_t full = 0;
  for (std::int64_t layer = 0; layer < std::ssize(entries); ++layer) {
    const std::string given = entries[layer].string("a layer type");
    if (given == "full_attention" && full == layer) {
      ++full;
    } else if (given != "sliding_attention" || !has_window) {
      entries[layer].refuse(Code::unsupported, "layer_types: {} is not supported for layer {}; {}",
                            given, layer,
                            has_window ? "the layers with a window must be the last ones"
                                       : "the model has no window");
    }
  }
  return full;
}

void read_window(const ConfigReader& options, const std::string& type, LlamaConfig& config) {
  const bool qwen = type == "qwen2";
  const bool slides = qwen ? options.boolean("use_sliding_window", false) : type == "mistral";
  // Here null is not the same as leaving the key out.
  if (slides && (options.find("sliding_window") || !options.has("sliding_window"))) {
    config.sliding_window = options.integer("sliding_window", Defaults::sliding_window);
  }
  if (const auto types = options.find("layer_types")) {
    const std::int64_t full = count_full_layers(*types, config, config.sliding_window.has_value());
    if (config.sliding_window) config.max_window_layers = full;
  } else if (qwen) {
    if (slides) {
      config.max_window_layers = options.integer("max_window_layers", Defaults::max_window_layers);
    }
  } else if (!config.sliding_window) {
    // No mask of transformers heeds these here, but its KV cache does, and then drops tokens.
    options.require("sliding_window", "null");
    options.require("attention_chunk_size", "null");
  }
}

LlamaConfig read_config(const JsonField& json, bool may_be_quantized) {
  const ConfigReader options(json);
  const std::string type =
      options.check_common_keys({"llama", "mistral", "qwen2"}, may_be_quantized);
  const Defaults defaults = Defaults::of(type);
  static_cast<void>(options.choice("hidden_act", {"silu", "swish"}));
  options.require("is_causal", "true");
  options.require("is_encoder_decoder", "false");
  options.require("num_kv_shared_layers", "0");
  refuse_other_heads(options);

  LlamaConfig config;
  config.dtype = options.dtype();
  config.vocab_size = options.integer("vocab_size", defaults.vocab_size);
  config.hidden_size = options.integer("hidden_size", Defaults::hidden_size);
  config.intermediate_size = options.integer("intermediate_size", defaults.intermediate_size);
  config.num_hidden_layers = options.integer("num_hidden_layers", Defaults::layers);
  const std::int64_t heads = options.integer("num_attention_heads", Defaults::heads);
  check_size("num_attention_heads", heads);
  config.num_attention_heads = heads;
  constexpr std::string_view kv_heads = "num_key_value_heads";
  const bool is_null = options.has(kv_heads) && !options.find(kv_heads);
  config.num_key_value_heads =
      is_null && type != "mistral"
          ? heads
          : options.integer(kv_heads, defaults.num_key_value_heads.value_or(heads));
  // Qwen2 does not fill in a null.
  const bool has_head_dim =
      type == "qwen2" ? options.has("head_dim") : options.find("head_dim").has_value();
  config.head_dim = has_head_dim ? options.integer("head_dim") : config.hidden_size / heads;
  config.rms_norm_eps = options.number("rms_norm_eps", config.rms_norm_eps);
  config.rope = read_rope(options, defaults);
  read_window(options, type, config);
  config.qkv_bias = type == "qwen2";
  if (type == "llama") {
    config.qkv_bias = config.output_bias = options.boolean("attention_bias", false);
    config.mlp_bias = options.boolean("mlp_bias", false);
  }
  config.tie_word_embeddings = options.boolean("tie_word_embeddings", false);
  check_config(config);
  return config;
}

}  // namespace

LlamaConfig read_llama_config(const std::filesystem::path& folder) {
  return read_llama_config(folder, false);
}

LlamaConfig read_llama_config(const std::filesystem::path& folder, bool may_be_quantized) {
  LlamaConfig config = with_json_file(folder / "config.json", [&](const JsonField& json) {
    return read_config(json, may_be_quantized);
  });
  GenerationConfig generation = read_generation_config(folder);
  config.eos_token_ids = std::move(generation.eos_token_ids);
  config.logit_rules = std::move(generation.logit_rules);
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
