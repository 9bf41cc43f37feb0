#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_set>

#include "cache/lru.h"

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
    built_.wait(lock, [&] { return building_.empty() || !building_.contains(key); });
    if (const Value* found = entries_.find(key)) {
      ++tally.hits;
      return *found;
    }
    ++tally.misses;
    building_.insert(key);
    const auto finish = [&] {
      lock.lock();
      building_.erase(key);
      built_.notify_all();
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
  std::mutex mutex_;
  std::condition_variable built_;
  std::unordered_set<std::string> building_;
  Lru<Value> entries_;
};

}  // namespace runner
