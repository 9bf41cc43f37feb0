#include "base/thread_pool.h"

#include <sched.h>

#include <algorithm>
#include <system_error>

namespace runner {
namespace {

// Waking a thread costs about as much as this many operations.
constexpr std::int64_t least_part_cost = 1 << 16;
constexpr int most_workers = 32;

}  // namespace

ThreadPool::~ThreadPool() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

int ThreadPool::workers() {
  static const int count = [] {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return 1;
    return std::clamp(CPU_COUNT(&allowed), 1, most_workers);
  }();
  return count;
}

void ThreadPool::run(std::int64_t count, std::int64_t cost, const void* body, Call call) {
  const std::int64_t part = std::max({least_part_cost / std::max<std::int64_t>(cost, 1),
                                      count / (std::int64_t{8} * workers()), std::int64_t{1}});
  std::unique_lock turn(in_use_, std::defer_lock);
  if (count < 2 * part || workers() == 1 || !turn.try_lock()) return call(body, 0, count, 0);

  std::unique_lock lock(mutex_);
  try {
    for (auto worker = static_cast<int>(threads_.size()) + 1; worker < workers(); ++worker) {
      threads_.emplace_back([this, worker] { serve(worker); });
    }
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads will do.
  }
  body_ = body;
  call_ = call;
  count_ = count;
  part_ = part;
  next_ = 0;
  open_ = true;
  ++round_;
  lock.unlock();
  wake_.notify_all();

  take_parts(0);
  lock.lock();
  open_ = false;
  finished_.wait(lock, [this] { return active_ == 0; });
}

void ThreadPool::take_parts(int worker) {
  for (auto begin = next_.fetch_add(part_); begin < count_; begin = next_.fetch_add(part_)) {
    call_(body_, begin, std::min(begin + part_, count_), worker);
  }
}

void ThreadPool::serve(int worker) {
  std::unique_lock lock(mutex_);
  for (std::uint64_t served = 0;;) {
    wake_.wait(lock, [&] { return stopping_ || (open_ && round_ != served); });
    if (stopping_) return;
    served = round_;
    ++active_;
    lock.unlock();
    take_parts(worker);
    lock.lock();
    if (--active_ == 0) finished_.notify_one();
  }
}

}  // namespace runner
