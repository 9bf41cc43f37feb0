#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

// A child of fork() has only the thread that forked. Whatever another thread had locked or had
// begun to build stays that way for good, so nothing here waits for a thread of an ancestor.
namespace runner {

/// A number above 0 that is greater in a child of fork() than in each of its ancestors.
std::uint32_t process_generation();

/// A mutex that knows whether its holder was left behind by a fork.
class Mutex {
 public:
  /// Throws in that case, since what the mutex guards may be half changed.
  void lock();
  /// Returns false in that case, and does not lock.
  [[nodiscard]] bool lock_unless_abandoned() noexcept;
  void unlock() noexcept;

 private:
  std::atomic<std::uint32_t> holder_ = 0;  ///< Its holder's process generation, or 0.
};

/// A static value that is made on first use and never destroyed. It takes no lock, unlike a
/// function's static variable, so threads that race may each make one, of which the first is kept.
template <class T>
class Lazy {
 public:
  template <class Make>
  T& get(const Make& make) {
    T* known = value_.load(std::memory_order_acquire);
    if (known != nullptr) return *known;
    std::unique_ptr<T> fresh(new T(make()));
    return value_.compare_exchange_strong(known, fresh.get()) ? *fresh.release() : *known;
  }

 private:
  std::atomic<T*> value_ = nullptr;
};

/// Like Lazy, but a child of fork() starts again with a new value.
template <class T>
class PerProcess {
 public:
  T& get() {
    Entry* known = entry_.load(std::memory_order_acquire);
    if (known != nullptr && known->generation == process_generation()) return known->value;
    auto fresh = std::make_unique<Entry>();
    return (entry_.compare_exchange_strong(known, fresh.get()) ? fresh.release() : known)->value;
  }

 private:
  struct Entry {
    std::uint32_t generation = process_generation();
    T value{};
  };
  std::atomic<Entry*> entry_ = nullptr;
};

}  // namespace runner
