#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace runner {

/// What a generation config does to the logits before an id is chosen, greedily or not. The fields
/// have the names and meanings of Hugging Face's, and by default do nothing.
struct LogitRules {
  using Ids = std::vector<std::int64_t>;

  float repetition_penalty = 1;
  std::int64_t no_repeat_ngram_size = 0;
  std::vector<std::pair<Ids, float>> sequence_bias{};
  std::vector<Ids> bad_words_ids{};
  Ids suppress_tokens{};
  Ids begin_suppress_tokens{};
  std::int64_t min_length = 0;  ///< Counts the prompt too.
  std::int64_t min_new_tokens = 0;
  std::optional<std::int64_t> forced_bos_token_id{};
  std::optional<std::int64_t> forced_eos_token_id{};
  /// The names of the config's other rules. The model loads, but generation refuses them.
  std::vector<std::string> unsupported{};

  friend bool operator==(const LogitRules&, const LogitRules&) = default;
};

}  // namespace runner
