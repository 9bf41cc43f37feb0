#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

namespace runner {

/// Shares loops among the cores. Its threads start on first need.
class ThreadPool {
 public:
  ThreadPool() = default;
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  /// Worker numbers stay below this.
  static int workers();

  /// Calls `body(begin, end, worker)` over parts of [0, count), where an item costs about `cost`
  /// operations. A small loop, or one that finds the pool busy, runs on the caller alone.
  /// `body` must not throw.
  template <class Body>
  void for_ranges(std::int64_t count, std::int64_t cost, const Body& body) {
    run(count, cost, &body,
        [](const void* erased, std::int64_t begin, std::int64_t end, int worker) {
          (*static_cast<const Body*>(erased))(begin, end, worker);
        });
  }

 private:
  using Call = void (*)(const void*, std::int64_t, std::int64_t, int);

  void run(std::int64_t count, std::int64_t cost, const void* body, Call call);
  void take_parts(int worker);
  void serve(int worker);

  std::mutex in_use_;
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

}  // namespace runner
