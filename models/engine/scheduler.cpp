#include "models/engine/scheduler.h"

#include <algorithm>

#include "src/base/arithmetic.h"

namespace runner::engine {

using std::int64_t;

Scheduler::Scheduler(const EngineOptions& options, int64_t pages,
                     std::optional<int64_t> short_length)
    : options_(options), short_length_(short_length), pool_(pages) {}

int64_t Scheduler::pages_for(int64_t tokens) const { return divide_up(tokens, options_.page_size); }

/// A decoder's keys depend on what its encoder read.
bool Scheduler::shares(const Sequence& sequence) const {
  return options_.reuse_prefixes && !sequence.request.encoder_input;
}

/// Its tokens must be computed again. The encoder's pages stay.
void Scheduler::empty(Sequence& sequence) {
  pool_.release(sequence.pages);
  sequence.cached = sequence.published = 0;
  sequence.is_long = sequence.length > short_length_.value_or(INT64_MAX);
  sequence.prefix = sequence.is_long ? 1 : 0;
}

bool Scheduler::reserve(Sequence& sequence, int64_t margin) {
  const int64_t own = pages_for(sequence.length) - std::ssize(sequence.pages);
  const int64_t encoded = pages_for(sequence.encoder_length) - std::ssize(sequence.encoder_pages);
  if (own + encoded + margin > pool_.available()) return false;
  for (int64_t i = 0; i < own; ++i) sequence.pages.push_back(pool_.take());
  for (int64_t i = 0; i < encoded; ++i) sequence.encoder_pages.push_back(pool_.take());
  return true;
}

bool Scheduler::admit(Sequence& sequence) {
  empty(sequence);
  // The last token is always computed, for its logits.
  while (shares(sequence) && sequence.cached + options_.page_size < sequence.length) {
    const std::optional<Page> page = pool_.share(
        sequence.prefix, std::span(sequence.tokens()).subspan(sequence.cached, options_.page_size));
    if (!page) break;
    sequence.pages.push_back(*page);
    sequence.cached = ++sequence.published * options_.page_size;
  }
  // Without a page for each of the others to grow into, it would be pre-empted at once.
  if (!reserve(sequence, std::ssize(running_))) {
    empty(sequence);
    return false;
  }
  counts_.reused_tokens += sequence.cached;
  return true;
}

void Scheduler::preempt_youngest() {
  empty(*running_.back());
  pool_.release(running_.back()->encoder_pages);
  waiting_.push_front(std::move(running_.back()));
  running_.pop_back();
  ++counts_.preemptions;
}

/// `spare` is what the step has left beyond one token for each running sequence.
void Scheduler::add_row(Step& step, const std::shared_ptr<Sequence>& sequence, int64_t& spare) {
  Sequence& own = *sequence;
  const int64_t count = 1 + std::min(own.length - own.cached - 1, spare);
  const int64_t source = std::exchange(own.last_row, std::ssize(step));
  if (step.emplace_back(Row{sequence, own.cached, count, own.length, source}).draws()) ++own.length;
  own.cached += count;
  spare -= count - 1;
  counts_.computed_tokens += count;
  // Even a sequence of the same step may read these, as each layer writes before it attends.
  const int64_t full = std::min(own.cached, std::ssize(own.tokens())) / options_.page_size;
  for (; shares(own) && own.published < full; ++own.published) {
    pool_.publish(
        own.pages[own.published], own.prefix,
        std::span(own.tokens()).subspan(own.published * options_.page_size, options_.page_size));
  }
}

Step Scheduler::schedule() {
  Step step;
  const int64_t preemptions = counts_.preemptions;
  int64_t spare = options_.step_tokens - std::ssize(running_);
  for (std::size_t i = 0; i < running_.size(); ++i) {
    Sequence& own = *running_[i];
    if (own.length == own.max_length) continue;
    if (own.is_long != (own.length > short_length_.value_or(INT64_MAX))) empty(own);
    while (i < running_.size() && !reserve(own, 0)) preempt_youngest();
    if (i < running_.size()) add_row(step, running_[i], spare);
  }
  // A sequence that was just pre-empted may have a token in flight.
  while (preemptions == counts_.preemptions && !waiting_.empty() && spare > 0 &&
         std::ssize(running_) < options_.max_batch && admit(*waiting_.front())) {
    running_.push_back(std::move(waiting_.front()));
    waiting_.pop_front();
    add_row(step, running_.back(), --spare);
    step.back().is_admitted = true;
  }
  if (!step.empty()) ++counts_.steps;
  return step;
}

Sequences Scheduler::remove_ended(bool cancel_all) {
  Sequences ended;
  const auto take = [&](const std::shared_ptr<Sequence>& own) {
    if (cancel_all || own->channel->is_cancelled()) own->end(Finish::cancelled);
    if (!own->has_ended()) return false;
    pool_.release(own->pages);
    pool_.release(own->encoder_pages);
    ++(own->finish() == Finish::failed      ? counts_.failed
       : own->finish() == Finish::cancelled ? counts_.cancelled
                                            : counts_.completed);
    ended.push_back(own);
    return true;
  };
  std::erase_if(running_, take);
  std::erase_if(waiting_, take);
  return ended;
}

EngineStatistics Scheduler::statistics() const {
  EngineStatistics all = counts_;
  all.waiting = std::ssize(waiting_);
  all.running = std::ssize(running_);
  all.pages = pool_.size();
  all.used_pages = pool_.size() - pool_.available();
  all.cached_pages = pool_.cached();
  return all;
}

}  // namespace runner::engine
