#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "runner/export.h"
#include "runner/logit_rules.h"
#include "runner/step_model.h"
#include "runner/tensor.h"

// Continuous batching, as docs/guides/serving.md describes it. Link opsrunner::models.
namespace runner {

namespace detail {
class Channel;
}

struct EngineOptions {
  std::int64_t max_batch = 64;        ///< Requests that run at once.
  std::int64_t step_tokens = 2048;    ///< In one step, and at least `max_batch`.
  std::int64_t cache_tokens = 32768;  ///< What the KV caches hold for all requests together.
  std::int64_t page_size = 16;
  std::int64_t max_waiting = 4096;  ///< With so many in the queue, `submit` throws Code::limit.
  bool reuse_prefixes = true;
};

struct Request {
  static constexpr std::int64_t most_top_logprobs = 20;

  std::vector<std::int64_t> prompt{};
  /// For an encoder-decoder, with or without a batch axis of 1. `submit` copies it.
  std::optional<Tensor> encoder_input{};
  std::int64_t max_new_tokens = 32;
  std::vector<std::int64_t> stop_ids{};
  bool stop_at_eos = true;  ///< Whether the model's end ids stop it too.

  float temperature = 0;   ///< 0 takes the likeliest id.
  std::int64_t top_k = 0;  ///< 0 keeps all.
  float top_p = 1;
  std::optional<std::uint64_t> seed{};  ///< A fresh one if left out.

  std::optional<LogitRules> logit_rules{};    ///< The model's if left out.
  std::optional<float> repetition_penalty{};  ///< That of the rules if left out.
  /// Subtracted from the logit of an id that has been generated: once, and for each time.
  float presence_penalty = 0;
  float frequency_penalty = 0;
  /// Asks for each token's log-probability, and for those of this many of the likeliest ids.
  std::optional<std::int64_t> logprobs{};

  // These two run on the engine's thread, so they must not wait for the engine. What they throw
  // fails this request alone.

  /// Called before each token, with the prompt and all that has followed it. `allowed` has bit
  /// `id % 32` of word `id / 32` set for every id; the hook clears those that must not come next.
  std::function<void(std::span<const std::int64_t> ids, std::span<std::uint32_t> allowed)> mask{};
  /// Called once `Generation::next` has a further token to give, or the request has ended.
  std::function<void()> on_update{};
};

struct Token {
  std::int64_t id = 0;
  /// On request. They are the model's own, before any penalty, mask or temperature.
  std::optional<float> logprob{};
  std::vector<std::pair<std::int64_t, float>> top_logprobs{};
};

enum class Finish : std::uint8_t { running, stop, length, cancelled, failed };

/// A submitted request. Copies refer to the same one, any thread may use it, and it may outlive the
/// engine. Dropping it does not cancel the request.
class RUNNER_API Generation {
 public:
  /// Waits for the next token. Gives nothing after the last, or throws why the request failed.
  [[nodiscard]] std::optional<Token> next() const;
  /// Whether `next` would return at once, as soon as it would or the time is up.
  [[nodiscard]] bool ready(std::chrono::duration<double> timeout = {}) const;
  /// Waits for the end, and gives all new ids, with the one that stopped the request.
  [[nodiscard]] std::vector<std::int64_t> wait() const;
  /// The request ends within two steps, and keeps the tokens that it has by then.
  void cancel() const;

  [[nodiscard]] Finish finish() const;
  /// The seed that repeats its draws.
  [[nodiscard]] std::uint64_t seed() const;

 private:
  friend class Engine;
  explicit Generation(std::shared_ptr<detail::Channel> channel) : channel_(std::move(channel)) {}
  std::shared_ptr<detail::Channel> channel_;
};

struct EngineStatistics {
  // At present.
  std::int64_t waiting = 0;
  std::int64_t running = 0;
  std::int64_t pages = 0;
  std::int64_t used_pages = 0;    ///< Held by requests.
  std::int64_t cached_pages = 0;  ///< Free, but with a prefix that a later request may reuse.
  // Since the start.
  std::int64_t steps = 0;
  std::int64_t computed_tokens = 0;  ///< All that went through the model.
  std::int64_t reused_tokens = 0;    ///< Those that were found in the caches instead.
  std::int64_t generated_tokens = 0;
  std::int64_t preemptions = 0;
  std::int64_t completed = 0;
  std::int64_t cancelled = 0;
  std::int64_t failed = 0;
};

/// Serves requests from any thread in shared steps, on a thread and streams of its own.
///
/// If the model is spread over ranks, each makes an engine with the same options. The first rank
/// takes the requests, and the others follow it.
class RUNNER_API Engine {
 public:
  /// Allocates the caches.
  explicit Engine(const StepModel& model, const EngineOptions& options = {});
  /// Closes it.
  ~Engine();
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  /// Checks the request and queues it.
  Generation submit(Request request);
  /// Cancels the requests that are left, and waits for the engine's thread. On a rank that follows,
  /// it waits until the first rank closes, and throws if following has failed.
  void close();

  [[nodiscard]] EngineStatistics statistics() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace runner
