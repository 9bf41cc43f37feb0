#include "src/base/thread_pool.h"

#include <sched.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>
#include <tuple>
#include <vector>

#include "src/base/fork.h"

namespace runner {
namespace {

// Waking a thread costs about as much as this many operations.
constexpr std::int64_t least_part_cost = 1 << 16;
constexpr int most_workers = 32;

}  // namespace

/// The workers of one process, which run one loop at a time.
class ThreadPool::Threads {
 public:
  Threads() = default;
  Threads(const Threads&) = delete;
  Threads& operator=(const Threads&) = delete;
  ~Threads() {
    {
      const std::scoped_lock lock(mutex_);
      stopping_ = true;
    }
    wake_.notify_all();
    for (std::thread& thread : threads_) thread.join();
  }

  [[nodiscard]] bool inherited() const { return generation_ != process_generation(); }

  void run(std::int64_t count, std::int64_t part, const void* body, Call call) {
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

 private:
  void take_parts(int worker) {
    for (auto begin = next_.fetch_add(part_); begin < count_; begin = next_.fetch_add(part_)) {
      call_(body_, begin, std::min(begin + part_, count_), worker);
    }
  }

  void serve(int worker) {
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

  std::uint32_t generation_ = process_generation();
  std::mutex mutex_;
  std::condition_variable wake_;
  std::condition_variable finished_;
  std::vector<std::thread> threads_;
  std::uint64_t round_ = 0;
  int active_ = 0;
  bool open_ = false;
  bool stopping_ = false;

  const void* body_ = nullptr;
  Call call_ = nullptr;
  std::int64_t count_ = 0;
  std::int64_t part_ = 1;
  std::atomic<std::int64_t> next_ = 0;
};

ThreadPool::ThreadPool() = default;

ThreadPool::~ThreadPool() { forget_inherited_threads(); }

/// They do not exist in this process, so joining or waking them would never end.
void ThreadPool::forget_inherited_threads() {
  if (threads_ != nullptr && threads_->inherited()) std::ignore = threads_.release();
}

int ThreadPool::workers() {
  static std::atomic<int> count = 0;
  if (count == 0) {
    cpu_set_t allowed;
    const bool known = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
    int unset = 0;
    count.compare_exchange_strong(unset,
                                  known ? std::clamp(CPU_COUNT(&allowed), 1, most_workers) : 1);
  }
  return count;
}

void ThreadPool::run(std::int64_t count, std::int64_t cost, const void* body, Call call) {
  const std::int64_t part = std::max({least_part_cost / std::max<std::int64_t>(cost, 1),
                                      count / (std::int64_t{8} * workers()), std::int64_t{1}});
  const std::uint32_t own = process_generation();
  if (count < 2 * part || workers() == 1 || user_.exchange(own) == own) {
    return call(body, 0, count, 0);
  }
  const auto leave = [](std::atomic<std::uint32_t>* user) { *user = 0; };
  const std::unique_ptr<std::atomic<std::uint32_t>, decltype(leave)> turn(&user_);
  forget_inherited_threads();
  if (threads_ == nullptr) threads_ = std::make_unique<Threads>();
  threads_->run(count, part, body, call);
}

}  // namespace runner
