#pragma once

#include <exception>
#include <memory>
#include <vector>

#include "models/engine/channel.h"
#include "models/engine/page_pool.h"
#include "models/sampler.h"

namespace runner::engine {

/// A request as the engine's thread sees it.
class Sequence {
 public:
  /// Checks the request. `capacity` is what the caches hold, in whole pages.
  Sequence(Request given, const StepModel& model, std::int64_t vocabulary, std::int64_t capacity,
           std::int64_t page_size);

  [[nodiscard]] const models::TokenIds& tokens() const { return ruled_.tokens(); }
  [[nodiscard]] bool has_ended() const { return finish_ != Finish::running; }
  [[nodiscard]] Finish finish() const { return finish_; }

  /// Runs the mask hook. Like `append`, it ends the sequence if a hook throws.
  [[nodiscard]] models::Draw next_draw();
  /// Nothing stands for logits that gave no id.
  void append(const std::optional<Token>& token);
  /// Only the first end counts.
  void end(Finish finish, std::exception_ptr error = nullptr);
  /// Tells the caller of the end.
  void announce();

  Request request;  ///< With its seed and its rules filled in, and its encoder's input converted.
  std::shared_ptr<detail::Channel> channel;
  std::int64_t encoder_length = 0;  ///< How many keys the encoder gives.
  std::int64_t max_length = 0;

  // The scheduler's. They run ahead of `tokens`, since they count the steps that are in flight.

  std::int64_t length = 0;
  std::int64_t cached = 0;    ///< How many tokens are in the pages.
  std::int64_t last_row = 0;  ///< In its latest step.
  std::vector<Page> pages;
  std::vector<Page> encoder_pages;
  bool is_long = false;        ///< Whether the pages are those of a sequence above `short_length`.
  std::int64_t published = 0;  ///< How many pages `prefix` covers.
  Prefix prefix = 0;

 private:
  [[nodiscard]] models::Sampling sampling() const;

  models::RuledSequence ruled_;
  Finish finish_ = Finish::running;
  std::exception_ptr error_;
};

/// One sequence's part of a step.
struct Row {
  std::shared_ptr<Sequence> sequence;
  std::int64_t first = 0;  ///< The position of its first token.
  std::int64_t count = 0;
  std::int64_t length = 0;  ///< Of the sequence. If the row reaches it, the step draws a token.
  /// The row of the step before, which drew the token that the host does not have yet.
  std::int64_t source = 0;
  bool is_admitted = false;  ///< Whether it has just got its pages.

  [[nodiscard]] bool draws() const { return first + count == length; }
};
using Step = std::vector<Row>;

}  // namespace runner::engine
