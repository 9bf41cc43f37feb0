#include <algorithm>
#include <limits>
#include <optional>

#include "models/sampler.h"
#include "runner/models/decoder.h"
#include "src/base/format.h"

namespace runner::models {
namespace {

void check(const std::vector<TokenIds>& prompts, const GenerateOptions& options) {
  if (options.max_new_tokens < 0) {
    fail(Code::argument, "max_new_tokens is {}, but must not be negative", options.max_new_tokens);
  }
  for (std::size_t b = 0; b < prompts.size(); ++b) {
    if (prompts[b].empty()) fail(Code::argument, "prompt {} is empty", b);
  }
}

/// Chooses each step's ids again, under the model's logit rules.
class RuledChoice {
 public:
  RuledChoice(const Decoder& decoder, const std::vector<TokenIds>& prompts,
              const GenerateOptions& options)
      : options_(options),
        logits_(decoder.logits()),
        stream_(decoder.model().context().create_stream()),
        sampler_(decoder.model().context(), logits_.dtype(), logits_.shape()[0],
                 logits_.shape()[1]) {
    const LlamaConfig& config = decoder.model().config();
    for (const TokenIds& prompt : prompts)
      sequences_.emplace_back(config.logit_rules, config.eos_token_ids, config.vocab_size, prompt);
  }

  /// Replaces the ids that the decoder's latest step gave. Those of idle sequences, -1, stay.
  void choose_again(TokenIds& next) {
    std::vector<Draw> draws(sequences_.size());
    for (std::size_t b = 0; b < draws.size(); ++b) {
      if (next[b] >= 0)
        draws[b] = draw_of(sequences_[b], options_.sampling, options_.max_new_tokens);
    }
    sampler_.enqueue(logits_, draws, stream_.get());
    const std::vector<std::optional<Token>> tokens = sampler_.collect();
    for (std::size_t b = 0; b < draws.size(); ++b) {
      const std::optional<Token>& token = tokens[b];
      if (next[b] < 0) continue;
      if (!token) fail(Code::data, "sequence {}: the logit rules allow no next token", b);
      sequences_[b].append(next[b] = token->id);
    }
  }

 private:
  const GenerateOptions& options_;
  Tensor logits_;
  std::shared_ptr<CUstream_st> stream_;
  Sampler sampler_;
  std::vector<RuledSequence> sequences_;
};

}  // namespace

std::vector<TokenIds> generate(Decoder& decoder, const std::vector<TokenIds>& prompts,
                               const GenerateOptions& options) {
  check(prompts, options);
  const std::size_t batch = decoder.lengths().size();
  if (prompts.size() > batch) {
    fail(Code::argument, "{} prompts do not fit a decoder of {} sequences", prompts.size(), batch);
  }
  const TokenIds& eos = decoder.model().config().eos_token_ids;
  for (std::size_t b = 0; b < batch; ++b) decoder.set_sampling(b, options.sampling);
  decoder.reset();
  std::optional<RuledChoice> ruled;
  if (options.logit_rules && decoder.model().config().logit_rules != LogitRules{}) {
    ruled.emplace(decoder, prompts, options);
  }
  std::vector<TokenIds> results(prompts.size());
  std::vector<TokenIds> pending = prompts;
  pending.resize(batch);
  std::size_t active = prompts.size();
  for (std::int64_t made = 0; made < options.max_new_tokens && active > 0; ++made) {
    TokenIds next = decoder.step(pending);
    if (ruled) ruled->choose_again(next);
    for (std::size_t b = 0; b < prompts.size(); ++b) {
      if (pending[b].empty()) continue;
      results[b].push_back(next[b]);
      const bool wanted = !options.on_token || options.on_token(b, next[b]);
      const bool ended = options.stop_at_eos && std::ranges::find(eos, next[b]) != eos.end();
      pending[b].assign(wanted && !ended ? 1 : 0, next[b]);
      if (pending[b].empty()) --active;
    }
  }
  return results;
}

std::vector<TokenIds> generate(const Llama& model, const std::vector<TokenIds>& prompts,
                               const GenerateOptions& options) {
  check(prompts, options);
  if (prompts.empty()) return {};
  std::int64_t longest = 0;
  for (const TokenIds& prompt : prompts) longest = std::max(longest, std::ssize(prompt));
  const std::int64_t room = std::numeric_limits<std::int64_t>::max() - longest;
  Decoder decoder(model, std::ssize(prompts), longest + std::min(options.max_new_tokens, room));
  return generate(decoder, prompts, options);
}

}  // namespace runner::models
