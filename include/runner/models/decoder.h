#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "runner/export.h"
#include "runner/models/llama.h"
#include "runner/tensor.h"

namespace runner::models {

using TokenIds = std::vector<std::int64_t>;

/// How a sequence's next id is chosen. With one seed, a sequence draws the same ids in any batch.
struct Sampling {
  float temperature = 0;   ///< 0 takes the likeliest id, whatever the rest says.
  std::int64_t top_k = 0;  ///< 0 keeps all.
  float top_p = 1;
  std::uint64_t seed = 0;
};

/// A batch of sequences with their KV caches, advanced a step at a time on a stream of its own.
/// It serves one thread at a time; several decoders may share a model.
class RUNNER_API Decoder {
 public:
  /// Allocates caches for `batch` sequences of up to `slots` tokens each.
  Decoder(const Llama& model, std::int64_t batch, std::int64_t slots);
  ~Decoder();
  Decoder(Decoder&& other) noexcept;
  Decoder& operator=(Decoder&& other) noexcept;

  /// Appends `tokens[b]` to sequence b, waits, and returns each sequence's next id.
  /// The lists may differ in length; a sequence whose list is empty stays as it is, and gets -1.
  /// A bad id, a full cache, or logits that hold NaN or +inf throw Code::data, and leave every
  /// sequence as it was.
  TokenIds step(const std::vector<TokenIds>& tokens);
  /// [batch, vocab_size] on the model's device: what follows the last token that the latest step
  /// gave each sequence, if it gave any. The next step overwrites it.
  [[nodiscard]] Tensor logits() const;
  /// For this sequence's steps from now on. Until then it is greedy.
  void set_sampling(std::size_t sequence, const Sampling& sampling);
  /// Empties every sequence.
  void reset();

  [[nodiscard]] const Llama& model() const;
  /// How many tokens each sequence holds.
  [[nodiscard]] const std::vector<std::int64_t>& lengths() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

struct GenerateOptions {
  std::int64_t max_new_tokens = 32;  ///< For each sequence.
  bool stop_at_eos = true;
  /// Told each new token at once. Returning false ends that sequence.
  std::function<bool(std::size_t sequence, std::int64_t id)> on_token{};
  Sampling sampling{};      ///< For every prompt, so equal prompts get equal ids.
  bool logit_rules = true;  ///< Whether to apply those of the model's config.
};

/// Resets the decoder and continues each prompt. Returns the new ids, which include the one
/// that ended a sequence. There may be fewer prompts than the decoder has sequences.
RUNNER_API std::vector<TokenIds> generate(Decoder& decoder, const std::vector<TokenIds>& prompts,
                                          const GenerateOptions& options = {});
/// The same, with a decoder of just the size that is needed.
RUNNER_API std::vector<TokenIds> generate(const Llama& model, const std::vector<TokenIds>& prompts,
                                          const GenerateOptions& options = {});

}  // namespace runner::models
