#include "src/base/fork.h"

#include <pthread.h>

#include "runner/error.h"

namespace runner {
namespace {

std::atomic<std::uint32_t> generation = 1;
[[maybe_unused]] const int counts_forks = pthread_atfork(nullptr, nullptr, [] { ++generation; });

}  // namespace

std::uint32_t process_generation() { return generation.load(std::memory_order_relaxed); }

void Mutex::lock() {
  if (lock_unless_abandoned()) return;
  throw Error(Code::unsupported,
              "another thread was using this object when the process forked; in the child, make a "
              "new context, graph and runner");
}

bool Mutex::lock_unless_abandoned() noexcept {
  const std::uint32_t own = process_generation();
  for (std::uint32_t holder = 0; !holder_.compare_exchange_strong(holder, own); holder = 0) {
    if (holder != own) return false;
    holder_.wait(own);
  }
  return true;
}

void Mutex::unlock() noexcept {
  holder_ = 0;
  holder_.notify_one();
}

}  // namespace runner
