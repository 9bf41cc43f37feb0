#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "runner/models/decoder.h"

namespace runner::models {

/// One logit gets `bias` added, and is then divided by `penalty`, or multiplied if it is negative.
struct LogitEdit {
  float bias = 0;
  float penalty = 1;
};

/// Works out what a config's logit rules mean for the next token of one sequence.
class RuledSequence {
 public:
  /// The config must outlive it.
  RuledSequence(const LlamaConfig& config, const TokenIds& prompt);

  void append(std::int64_t id);
  [[nodiscard]] std::int64_t length() const { return std::ssize(tokens_); }
  /// By id, for the logits that change.
  [[nodiscard]] std::map<std::int64_t, LogitEdit> edits() const;
  /// The id that must come next, if there is one.
  [[nodiscard]] std::optional<std::int64_t> forced(std::int64_t max_new_tokens) const;

 private:
  [[nodiscard]] bool leads_to(const TokenIds& sequence) const;
  [[nodiscard]] TokenIds banned() const;

  const LlamaConfig* config_;
  TokenIds tokens_;
  std::int64_t prompt_length_;
  std::map<std::int64_t, LogitEdit> penalties_;
};

/// Throws unless `generate` can apply the config's rules.
void check_logit_rules(const LlamaConfig& config);

}  // namespace runner::models
