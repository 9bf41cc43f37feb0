#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "models/engine/sequence.h"

namespace runner::engine {

using Sequences = std::vector<std::shared_ptr<Sequence>>;

/// Decides what each step computes, and in which pages. It plans a step while the one before it is
/// still in flight, and needs no token of that one.
///
/// Sequences run in the order of their arrival. Each gets one token of a step, so that none stalls,
/// and prompts share the rest. When pages run out, the youngest gives its pages up and waits.
class Scheduler {
 public:
  Scheduler(const EngineOptions& options, std::int64_t pages,
            std::optional<std::int64_t> short_length);

  void add(std::shared_ptr<Sequence> sequence) { waiting_.push_back(std::move(sequence)); }
  [[nodiscard]] bool is_idle() const { return waiting_.empty() && running_.empty(); }
  /// It may be empty while the last tokens are in flight.
  Step schedule();
  /// Takes out the sequences that have ended or are cancelled, and frees their pages. Steps in
  /// flight may still use those, since later steps follow them on the stream.
  Sequences remove_ended(bool cancel_all);
  void forget_prefixes() { pool_.forget_prefixes(); }

  /// All but the generated tokens.
  [[nodiscard]] EngineStatistics statistics() const;

 private:
  [[nodiscard]] std::int64_t pages_for(std::int64_t tokens) const;
  [[nodiscard]] bool shares(const Sequence& sequence) const;
  void empty(Sequence& sequence);
  /// Gets the pages for all of its tokens, if `margin` more are then left.
  bool reserve(Sequence& sequence, std::int64_t margin);
  bool admit(Sequence& sequence);
  void preempt_youngest();
  void add_row(Step& step, const std::shared_ptr<Sequence>& sequence, std::int64_t& spare);

  EngineOptions options_;
  std::optional<std::int64_t> short_length_;
  PagePool pool_;
  std::deque<std::shared_ptr<Sequence>> waiting_;
  Sequences running_;
  EngineStatistics counts_;
};

}  // namespace runner::engine
