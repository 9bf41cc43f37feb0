#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

namespace runner {

/// Shares loops among the cores. Its threads start on first need, and again in a child of fork().
class ThreadPool {
 public:
  ThreadPool();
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
  class Threads;

  void run(std::int64_t count, std::int64_t cost, const void* body, Call call);
  void forget_inherited_threads();

  /// The process generation of the thread whose loop is running, or 0.
  std::atomic<std::uint32_t> user_ = 0;
  std::unique_ptr<Threads> threads_;
};

}  // namespace runner
