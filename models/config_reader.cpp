#include "models/config_reader.h"

#include <algorithm>
#include <cmath>

#include "base/suggest.h"

namespace runner::models {
namespace {

// Keeps sums and products of two sizes within 64 bits.
constexpr std::int64_t max_size = std::int64_t{1} << 30;

}  // namespace

ConfigReader::ConfigReader(const Json& object) : object_(object) {
  static_cast<void>(object.object("a config"));
}

const Json* ConfigReader::find(std::string_view key) {
  known_.emplace_back(key);
  const Json* value = object_.find(key);
  return value == nullptr || value->is_null() ? nullptr : value;
}

const Json& ConfigReader::at(std::string_view key) {
  known_.emplace_back(key);
  return object_.at(key, "the config");
}

std::int64_t ConfigReader::integer(std::string_view key, std::optional<std::int64_t> fallback) {
  return fallback && find(key) == nullptr ? *fallback : at(key).integer(key);
}

double ConfigReader::number(std::string_view key, std::optional<double> fallback) {
  return fallback && find(key) == nullptr ? *fallback : at(key).number(key);
}

bool ConfigReader::boolean(std::string_view key, bool fallback) {
  const Json* value = find(key);
  return value == nullptr ? fallback : value->boolean(key);
}

std::string ConfigReader::choice(std::string_view key,
                                 std::initializer_list<std::string_view> supported) {
  const Json* value = find(key);
  if (value == nullptr) return std::string(*supported.begin());
  const std::string& word = value->string(key);
  if (std::ranges::find(supported, word) == supported.end()) {
    value->refuse(Code::unsupported, "{} '{}' is not supported; these are: {}", key, word,
                  join(supported));
  }
  return word;
}

DType ConfigReader::dtype() {
  DType result = DType::f32;
  for (const std::string_view key : {"torch_dtype", "dtype"}) {
    if (const Json* value = find(key)) {
      const std::string& name = value->string(key);
      result = value->blame(key, [&] { return parse_dtype(name); });
    }
  }
  return result;
}

void ConfigReader::require(std::string_view key, const Json& supported) {
  const Json* value = find(key);
  if (value == nullptr || compact(*value) == compact(supported)) return;
  if (supported.is_null()) value->refuse(Code::unsupported, "{} is not supported", key);
  value->refuse(Code::unsupported, "{} = {} is not supported; only {} is", key, compact(*value),
                compact(supported));
}

void ConfigReader::skip(std::initializer_list<std::string_view> keys) {
  known_.insert(known_.end(), keys.begin(), keys.end());
}

void ConfigReader::check_common_keys() {
  // Where the file came from, and notes for other programs.
  skip({"_name_or_path", "_commit_hash", "_attn_implementation_autoset", "_attn_implementation",
        "_flash_attn_2_enabled", "transformers_version", "transformers.js_config",
        "unsloth_version", "unsloth_fixed", "tokenizer_class", "torchscript", "use_bfloat16"});
  // Training, and the heads of tasks.
  skip({"initializer_range", "gradient_checkpointing", "finetuning_task", "problem_type",
        "id2label", "label2id", "num_labels", "_num_labels", "task_specific_params",
        "tf_legacy_loss", "tie_encoder_decoder"});
  // How transformers runs a model and what it returns.
  skip({"use_cache", "output_past", "return_dict", "output_attentions", "output_hidden_states",
        "chunk_size_feed_forward"});
  skip({"bos_token_id", "eos_token_id", "eos_token_ids", "pad_token_id", "sep_token_id",
        "max_length"});
  require("is_encoder_decoder", false);
  require("add_cross_attention", false);
  require("pruned_heads", Json::Object());
  require("quantization_config", {});
  require("auto_map", {});
}

void ConfigReader::finish() const {
  for (const auto& [key, value] : object_.object("a config")) {
    if (std::ranges::find(known_, key) != known_.end()) continue;
    value.refuse(Code::unsupported,
                 "the option '{}' is not known; remove it if it has no bearing on the outputs{}",
                 key, suggest(key, known_));
  }
}

void check_size(std::string_view name, std::int64_t size) {
  if (size < 1 || size > max_size) {
    fail(Code::argument, "{} is {}, but must be from 1 to {}", name, size, max_size);
  }
}

void check_dtype(DType dtype) {
  if (dtype != DType::f32 && dtype != DType::f16 && dtype != DType::bf16) {
    fail(Code::unsupported, "a model's dtype is f32, f16 or bf16, not {}", dtype);
  }
}

void check_eps(std::string_view name, double eps) {
  if (!std::isfinite(eps) || eps < 0) {
    fail(Code::argument, "{} is {}, but must be finite and not negative", name, eps);
  }
}

}  // namespace runner::models
