#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>

#include "src/base/fork.h"
#include "src/cache/lru.h"

namespace runner {

/// An LRU for many threads, in which concurrent misses of one key build once.
template <class Value>
class SharedCache {
 public:
  /// `build` runs outside the lock. If it throws, nothing is kept and the next caller builds.
  /// A capacity of 0 bypasses the cache.
  template <class Build>
  Value get(const std::string& key, std::size_t capacity, Tally& tally, const Build& build) {
    if (capacity == 0) return build();
    typename Lru<Value>::Entries evicted;
    std::unique_lock lock(mutex_);
    while (is_being_built(key)) {
      const std::uint32_t seen = builds_ended_;
      lock.unlock();
      builds_ended_.wait(seen);
      lock.lock();
    }
    if (const Value* found = entries_.find(key)) {
      ++tally.hits;
      return *found;
    }
    ++tally.misses;
    building_[key] = process_generation();
    const auto finish = [&] {
      lock.lock();
      building_.erase(key);
      ++builds_ended_;
      builds_ended_.notify_all();
    };
    lock.unlock();
    std::optional<Value> value;
    try {
      value.emplace(build());
    } catch (...) {
      finish();
      throw;
    }
    finish();
    evicted = entries_.insert(key, *value, capacity);
    tally.evictions += evicted.size();
    return std::move(*value);
  }

  bool contains(const std::string& key) {
    const std::scoped_lock lock(mutex_);
    return entries_.find(key) != nullptr;
  }

  void clear() {
    typename Lru<Value>::Entries evicted;
    const std::scoped_lock lock(mutex_);
    evicted = entries_.shrink_to(0);
  }

 private:
  /// A build that a fork has left behind does not count, since it will never end.
  [[nodiscard]] bool is_being_built(const std::string& key) const {
    if (building_.empty()) return false;
    const auto found = building_.find(key);
    return found != building_.end() && found->second == process_generation();
  }

  Mutex mutex_;
  std::atomic<std::uint32_t> builds_ended_ = 0;
  std::unordered_map<std::string, std::uint32_t> building_;  ///< With the builder's generation.
  Lru<Value> entries_;
};

}  // namespace runner
