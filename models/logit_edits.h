#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>

#include "runner/models/decoder.h"

namespace runner::models {

/// One logit gets `bias` added, is then divided by `penalty` (multiplied, if it is negative), and
/// then gets `offset` added.
struct LogitEdit {
  float bias = 0;
  float penalty = 1;
  float offset = 0;
};

/// Subtracted from the logit of an id that has been generated: once, and for each time.
struct CountPenalties {
  float presence = 0;
  float frequency = 0;
};

/// Works out what logit rules mean for the next token of one sequence.
class RuledSequence {
 public:
  /// Throws unless the rules can be applied.
  RuledSequence(LogitRules rules, TokenIds end_ids, std::int64_t vocabulary, const TokenIds& prompt,
                CountPenalties counts = {});

  void append(std::int64_t id);
  [[nodiscard]] const TokenIds& tokens() const { return tokens_; }
  [[nodiscard]] std::int64_t length() const { return std::ssize(tokens_); }
  [[nodiscard]] std::int64_t vocabulary() const { return vocabulary_; }
  /// By id, for the logits that change.
  [[nodiscard]] std::map<std::int64_t, LogitEdit> edits() const;
  /// The id that must come next, if there is one.
  [[nodiscard]] std::optional<std::int64_t> forced(std::int64_t max_new_tokens) const;

 private:
  [[nodiscard]] bool leads_to(const TokenIds& sequence) const;
  [[nodiscard]] TokenIds banned() const;

  LogitRules rules_;
  TokenIds end_ids_;
  std::int64_t vocabulary_;
  CountPenalties counts_;
  TokenIds tokens_;
  std::int64_t prompt_length_;
  std::map<std::int64_t, LogitEdit> penalties_;
  std::set<std::int64_t> generated_;
};

}  // namespace runner::models
