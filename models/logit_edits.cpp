#include "models/logit_edits.h"

#include <algorithm>
#include <cmath>

#include "src/base/format.h"

namespace runner::models {
namespace {

void check(const LogitRules& rules, std::int64_t vocabulary) {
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
    if (id && (*id < 0 || *id >= vocabulary)) {
      fail(Code::argument, "the forced token id {} is outside the vocabulary, [0, {})", *id,
           vocabulary);
    }
  }
}

}  // namespace

RuledSequence::RuledSequence(LogitRules rules, TokenIds end_ids, std::int64_t vocabulary,
                             const TokenIds& prompt, CountPenalties counts)
    : rules_(std::move(rules)),
      end_ids_(std::move(end_ids)),
      vocabulary_(vocabulary),
      counts_(counts),
      prompt_length_(std::ssize(prompt)) {
  check(rules_, vocabulary);
  for (const std::int64_t id : prompt) append(id);
}

void RuledSequence::append(std::int64_t id) {
  tokens_.push_back(id);
  if (rules_.repetition_penalty != 1) penalties_[id].penalty = rules_.repetition_penalty;
  if (length() <= prompt_length_ || (counts_.presence == 0 && counts_.frequency == 0)) return;
  penalties_[id].offset -=
      counts_.frequency + (generated_.insert(id).second ? counts_.presence : 0);
}

/// Whether the tokens end with all but the last id of `sequence`. As in transformers, they must be
/// at least as many as the whole of it.
bool RuledSequence::leads_to(const TokenIds& sequence) const {
  return sequence.size() <= tokens_.size() &&
         std::equal(sequence.rbegin() + 1, sequence.rend(), tokens_.rbegin());
}

TokenIds RuledSequence::banned() const {
  TokenIds ids = rules_.suppress_tokens;
  const auto ban = [&](const TokenIds& more) { ids.insert(ids.end(), more.begin(), more.end()); };
  const bool forces_first = rules_.forced_bos_token_id && prompt_length_ == 1;
  if (length() == prompt_length_ + (forces_first ? 1 : 0)) ban(rules_.begin_suppress_tokens);
  if (length() < rules_.min_length || length() - prompt_length_ < rules_.min_new_tokens)
    ban(end_ids_);
  for (const TokenIds& word : rules_.bad_words_ids) {
    const bool is_eos = word.size() == 1 && std::ranges::find(end_ids_, word[0]) != end_ids_.end();
    if (!is_eos && leads_to(word)) ids.push_back(word.back());
  }
  if (const std::int64_t size = rules_.no_repeat_ngram_size; size > 0) {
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
  for (const auto& [sequence, bias] : rules_.sequence_bias) {
    if (leads_to(sequence)) result[sequence.back()].bias += bias;
  }
  for (const std::int64_t id : banned()) result[id].bias = -HUGE_VALF;
  result.erase(result.begin(), result.lower_bound(0));
  result.erase(result.lower_bound(vocabulary_), result.end());
  return result;
}

std::optional<std::int64_t> RuledSequence::forced(std::int64_t max_new_tokens) const {
  if (rules_.forced_eos_token_id && length() - prompt_length_ + 1 == max_new_tokens) {
    return rules_.forced_eos_token_id;
  }
  return length() == 1 ? rules_.forced_bos_token_id : std::nullopt;
}

}  // namespace runner::models
