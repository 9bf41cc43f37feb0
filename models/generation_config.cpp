#include "models/generation_config.h"

#include <algorithm>
#include <system_error>

#include "models/config_reader.h"
#include "src/base/elements.h"

namespace runner::models {
namespace {

using Ids = LogitRules::Ids;

/// One id, a list of them, or none.
Ids read_ids(const std::optional<JsonField>& json, std::string_view key) {
  if (!json) return {};
  if (!json->is_array()) return {json->integer(key)};
  Ids ids;
  for (const JsonField& id : json->array(key)) ids.push_back(id.integer(key));
  return ids;
}

Ids read_sequence(const JsonField& json, std::string_view key) {
  if (json.array(key).empty()) json.refuse(Code::format, "{} has an empty list of ids", key);
  return read_ids(json, key);
}

void read_sequences(const ConfigReader& options, LogitRules& rules) {
  if (const auto words = options.find("bad_words_ids")) {
    for (const JsonField& word : words->array("bad_words_ids")) {
      rules.bad_words_ids.push_back(read_sequence(word, "bad_words_ids"));
    }
  }
  const auto biases = options.find("sequence_bias");
  if (!biases) return;
  if (!biases->is_array()) {
    rules.unsupported.emplace_back("sequence_bias as an object");
    return;
  }
  for (const JsonField& entry : biases->array("sequence_bias")) {
    const std::vector<JsonField> pair = entry.array("sequence_bias");
    if (pair.size() != 2) entry.refuse_kind("an entry of sequence_bias", "ids and a bias");
    rules.sequence_bias.emplace_back(read_sequence(pair[0], "sequence_bias"),
                                     narrow_to_float(pair[1].number("sequence_bias")));
  }
}

void note_unsupported(const ConfigReader& options, LogitRules& rules) {
  for (const char* key : {"exponential_decay_length_penalty", "watermarking_config"}) {
    if (options.find(key)) rules.unsupported.emplace_back(key);
  }
  for (const auto& [key, neutral] : {std::pair{"guidance_scale", 1},
                                     {"encoder_repetition_penalty", 1},
                                     {"encoder_no_repeat_ngram_size", 0}}) {
    const auto value = options.find(key);
    if (value && value->number(key) != neutral) rules.unsupported.emplace_back(key);
  }
}

/// How to search and sample, and for how long, is the caller's to say, so those keys are not read.
LogitRules read_rules(const ConfigReader& options) {
  const auto count = [&](std::string_view key) {
    return options.find(key) ? std::max<std::int64_t>(options.integer(key), 0) : 0;
  };
  const auto ids = [&](std::string_view key) { return read_ids(options.find(key), key); };
  const auto least_id = [&](std::string_view key) {
    const Ids all = ids(key);
    return all.empty() ? std::nullopt : std::optional(std::ranges::min(all));
  };
  LogitRules rules{.no_repeat_ngram_size = count("no_repeat_ngram_size"),
                   .suppress_tokens = ids("suppress_tokens"),
                   .begin_suppress_tokens = ids("begin_suppress_tokens"),
                   .min_length = !options.find("min_new_tokens") ? count("min_length") : 0,
                   .min_new_tokens = count("min_new_tokens"),
                   .forced_bos_token_id = least_id("forced_bos_token_id"),
                   .forced_eos_token_id = least_id("forced_eos_token_id")};
  if (options.find("repetition_penalty")) {
    rules.repetition_penalty = narrow_to_float(options.number("repetition_penalty"));
  }
  read_sequences(options, rules);
  note_unsupported(options, rules);
  return rules;
}

}  // namespace

GenerationConfig read_generation_config(const std::filesystem::path& folder) {
  GenerationConfig config;
  const auto read = [&](const std::filesystem::path& file, bool with_rules) {
    with_json_file(file, [&](const JsonField& json) {
      const ConfigReader options(json);
      if (options.has("eos_token_id")) {
        config.eos_token_ids = read_ids(options.find("eos_token_id"), "eos_token_id");
      }
      if (options.find("decoder_start_token_id"))
        config.decoder_start_token_id = options.integer("decoder_start_token_id");
      if (with_rules) config.logit_rules = read_rules(options);
    });
  };
  const std::filesystem::path own = folder / "generation_config.json";
  std::error_code error;
  const bool has_own = std::filesystem::exists(own, error);
  read(folder / "config.json", !has_own);
  if (has_own) read(own, true);
  return config;
}

}  // namespace runner::models
