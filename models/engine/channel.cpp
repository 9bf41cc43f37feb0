#include "models/engine/channel.h"

#include <algorithm>

namespace runner {
namespace detail {

void Channel::push(Token token) {
  const std::scoped_lock lock(mutex_);
  tokens_.push_back(std::move(token));
  changed_.notify_all();
}

void Channel::end(Finish finish, std::exception_ptr error) {
  const std::scoped_lock lock(mutex_);
  finish_ = finish;
  error_ = std::move(error);
  changed_.notify_all();
}

}  // namespace detail

std::optional<Token> Generation::next() const {
  detail::Channel& own = *channel_;
  std::unique_lock lock(own.mutex_);
  own.changed_.wait(lock, [&] { return own.is_ready(); });
  if (own.taken_ < own.tokens_.size()) return own.tokens_[own.taken_++];
  if (own.error_) std::rethrow_exception(own.error_);
  return std::nullopt;
}

bool Generation::ready(std::chrono::duration<double> timeout) const {
  // Much longer would overflow the clock.
  constexpr std::chrono::duration<double> longest = std::chrono::years(100);
  std::unique_lock lock(channel_->mutex_);
  return channel_->changed_.wait_for(lock, std::min(longest, timeout),
                                     [&] { return channel_->is_ready(); });
}

std::vector<std::int64_t> Generation::wait() const {
  detail::Channel& own = *channel_;
  std::unique_lock lock(own.mutex_);
  own.changed_.wait(lock, [&] { return own.finish_ != Finish::running; });
  if (own.error_) std::rethrow_exception(own.error_);
  std::vector<std::int64_t> ids(own.tokens_.size());
  std::ranges::transform(own.tokens_, ids.begin(), &Token::id);
  return ids;
}

void Generation::cancel() const { channel_->cancelled_ = true; }

Finish Generation::finish() const {
  const std::scoped_lock lock(channel_->mutex_);
  return channel_->finish_;
}

std::uint64_t Generation::seed() const { return channel_->seed_; }

}  // namespace runner
