#include "models/logit_edits.h"

#include <algorithm>
#include <cmath>

#include "src/base/format.h"

namespace runner::models {

RuledSequence::RuledSequence(const LlamaConfig& config, const TokenIds& prompt)
    : config_(&config), prompt_length_(std::ssize(prompt)) {
  for (const std::int64_t id : prompt) append(id);
}

void RuledSequence::append(std::int64_t id) {
  tokens_.push_back(id);
  const float penalty = config_->logit_rules.repetition_penalty;
  if (penalty != 1) penalties_[id].penalty = penalty;
}

/// Whether the tokens end with all but the last id of `sequence`. As in transformers, they must be
/// at least as many as the whole of it.
bool RuledSequence::leads_to(const TokenIds& sequence) const {
  return sequence.size() <= tokens_.size() &&
         std::equal(sequence.rbegin() + 1, sequence.rend(), tokens_.rbegin());
}

TokenIds RuledSequence::banned() const {
  const LogitRules& rules = config_->logit_rules;
  const TokenIds& eos = config_->eos_token_ids;
  TokenIds ids = rules.suppress_tokens;
  const auto ban = [&](const TokenIds& more) { ids.insert(ids.end(), more.begin(), more.end()); };
  const bool forces_first = rules.forced_bos_token_id && prompt_length_ == 1;
  if (length() == prompt_length_ + (forces_first ? 1 : 0)) ban(rules.begin_suppress_tokens);
  if (length() < rules.min_length || length() - prompt_length_ < rules.min_new_tokens) ban(eos);
  for (const TokenIds& word : rules.bad_words_ids) {
    const bool is_eos = word.size() == 1 && std::ranges::find(eos, word[0]) != eos.end();
    if (!is_eos && leads_to(word)) ids.push_back(word.back());
  }
  if (const std::int64_t size = rules.no_repeat_ngram_size; size > 0) {
    for (std::int64_t last = size - 1; last < length(); ++last) {
      if (std::equal(tokens_.end() - (size - 1), tokens_.end(), &tokens_[last - (size - 1)])) {
        ids.push_back(tokens_[last]);
      }
    }
  }
  return ids;
}

std::map<std::int64_t, LogitEdit> RuledSequence::edits() const {
  std::map<std::int64_t, LogitEdit> result = penalties_;
  for (const auto& [sequence, bias] : config_->logit_rules.sequence_bias) {
    if (leads_to(sequence)) result[sequence.back()].bias += bias;
  }
  for (const std::int64_t id : banned()) result[id].bias = -HUGE_VALF;
  result.erase(result.begin(), result.lower_bound(0));
  result.erase(result.lower_bound(config_->vocab_size), result.end());
  return result;
}

std::optional<std::int64_t> RuledSequence::forced(std::int64_t max_new_tokens) const {
  const LogitRules& rules = config_->logit_rules;
  if (rules.forced_eos_token_id && length() - prompt_length_ + 1 == max_new_tokens) {
    return rules.forced_eos_token_id;
  }
  return length() == 1 ? rules.forced_bos_token_id : std::nullopt;
}

void check_logit_rules(const LlamaConfig& config) {
  const LogitRules& rules = config.logit_rules;
  if (!rules.unsupported.empty()) {
    fail(Code::unsupported,
         "the generation config has {}, which is not supported; remove it, or generate without "
         "the logit rules",
         join(rules.unsupported));
  }
  if (!std::isfinite(rules.repetition_penalty) || rules.repetition_penalty <= 0) {
    fail(Code::argument, "repetition_penalty is {}, but must be finite and above 0",
         rules.repetition_penalty);
  }
  if (std::ranges::any_of(rules.bad_words_ids, [](const TokenIds& ids) { return ids.empty(); }) ||
      std::ranges::any_of(rules.sequence_bias, [](const auto& own) { return own.first.empty(); })) {
    fail(Code::argument, "bad_words_ids or sequence_bias has an empty list of ids");
  }
  for (const auto& id : {rules.forced_bos_token_id, rules.forced_eos_token_id}) {
    if (id && (*id < 0 || *id >= config.vocab_size)) {
      fail(Code::argument, "the forced token id {} is outside the vocabulary, [0, {})", *id,
           config.vocab_size);
    }
  }
}

}  // namespace runner::models
