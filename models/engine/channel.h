#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <mutex>

#include "runner/engine.h"

namespace runner::detail {

/// Carries one request's tokens from the engine's thread to its `Generation`.
class Channel {
 public:
  explicit Channel(std::uint64_t seed) : seed_(seed) {}

  void push(Token token);
  void end(Finish finish, std::exception_ptr error);
  [[nodiscard]] bool is_cancelled() const { return cancelled_; }

 private:
  friend class runner::Generation;

  [[nodiscard]] bool is_ready() const {
    return taken_ < tokens_.size() || finish_ != Finish::running;
  }

  const std::uint64_t seed_;
  std::atomic<bool> cancelled_ = false;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Token> tokens_;
  std::size_t taken_ = 0;
  Finish finish_ = Finish::running;
  std::exception_ptr error_;
};

}  // namespace runner::detail
