#include "models/config_reader.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace runner::models {
namespace {

// Keeps sums and products of two sizes within 64 bits.
constexpr std::int64_t max_size = std::int64_t{1} << 30;

/// Puts quotes around each NaN, Infinity and -Infinity that is outside a string.
std::string with_quoted_numbers(std::string_view source) {
  std::string result;
  bool in_string = false;
  while (!source.empty()) {
    std::size_t taken = in_string && source[0] == '\\' ? 2 : 1;
    std::string_view quote;
    if (source[0] == '"') in_string = !in_string;
    for (const std::string_view number : {"NaN", "Infinity", "-Infinity"}) {
      if (in_string || !source.starts_with(number)) continue;
      taken = number.size();
      quote = "\"";
    }
    result.append(quote).append(source.substr(0, taken)).append(quote);
    source.remove_prefix(std::min(taken, source.size()));
  }
  return result;
}

}  // namespace

JsonField read_python_json(const std::filesystem::path& path) {
  constexpr std::size_t max_bytes = std::size_t{64} << 20U;
  return parse_json(with_quoted_numbers(read_whole_file(path, max_bytes)));
}

ConfigReader::ConfigReader(JsonField object) : object_(std::move(object)) {
  static_cast<void>(object_.object("a config"));
}

std::optional<JsonField> ConfigReader::find(std::string_view key) const {
  std::optional<JsonField> value = object_.find(key);
  if (value && value->is_null()) value.reset();
  return value;
}

bool ConfigReader::has(std::string_view key) const { return object_.find(key).has_value(); }

JsonField ConfigReader::at(std::string_view key) const { return object_.at(key, "the config"); }

std::int64_t ConfigReader::integer(std::string_view key,
                                   std::optional<std::int64_t> fallback) const {
  return fallback && !has(key) ? *fallback : at(key).integer(key);
}

double ConfigReader::number(std::string_view key, std::optional<double> fallback) const {
  return fallback && !has(key) ? *fallback : at(key).number(key);
}

bool ConfigReader::boolean(std::string_view key, bool fallback) const {
  return has(key) ? at(key).boolean(key) : fallback;
}

std::string ConfigReader::word(std::string_view key, std::string_view fallback) const {
  return has(key) ? at(key).string(key) : std::string(fallback);
}

std::string ConfigReader::choice(std::string_view key,
                                 std::initializer_list<std::string_view> supported) const {
  std::string given = word(key, *supported.begin());
  if (std::ranges::find(supported, given) == supported.end()) {
    at(key).refuse(Code::unsupported, "{} '{}' is not supported; these are: {}", key, given,
                   join(supported));
  }
  return given;
}

DType ConfigReader::dtype() const {
  for (const std::string_view key : {"dtype", "torch_dtype"}) {
    if (const auto value = find(key)) {
      const std::string name = value->string(key);
      return value->blame(key, [&] { return parse_dtype(name); });
    }
  }
  return DType::f32;
}

void ConfigReader::require(std::string_view key, std::string_view supported) const {
  const auto value = find(key);
  if (!value || value->dump() == supported) return;
  if (supported == "null") value->refuse(Code::unsupported, "{} is not supported", key);
  value->refuse(Code::unsupported, "{} = {} is not supported; only {} is", key, value->dump(),
                supported);
}

std::string ConfigReader::check_common_keys(std::initializer_list<std::string_view> model_types,
                                            bool may_be_quantized) const {
  std::string type = choice("model_type", model_types);
  if (!may_be_quantized) require("quantization_config", "null");
  require("per_layer_config", "{}");
  // These two send transformers to other files.
  require("configuration_files", "[]");
  if (const auto file = find("transformers_weights")) {
    if (file->string("transformers_weights") != "model.safetensors.index.json") {
      require("transformers_weights", R"("model.safetensors")");
    }
  }
  return type;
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
