#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <list>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

namespace runner {

struct Tally {
  std::atomic<std::uint64_t> hits = 0;
  std::atomic<std::uint64_t> misses = 0;
  std::atomic<std::uint64_t> evictions = 0;
};

/// A map that forgets what was used least recently. Not for several threads at once.
template <class Value>
class Lru {
 public:
  using Entries = std::list<std::pair<std::string, Value>>;

  /// Valid until the next insertion. Null if it is not there.
  const Value* find(std::string_view key) {
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return &found->second->second;
  }

  /// Returns what it evicted to keep within `capacity`, for a caller who would rather not destroy
  /// that under a lock.
  Entries insert(std::string key, Value value, std::size_t capacity) {
    if (find(key) != nullptr) {
      entries_.front().second = std::move(value);
    } else {
      entries_.emplace_front(std::move(key), std::move(value));
      index_.emplace(entries_.front().first, entries_.begin());
    }
    return shrink_to(capacity);
  }

  Entries shrink_to(std::size_t capacity) {
    Entries evicted;
    while (entries_.size() > capacity) {
      index_.erase(entries_.back().first);
      evicted.splice(evicted.end(), entries_, std::prev(entries_.end()));
    }
    return evicted;
  }

  [[nodiscard]] std::size_t size() const { return entries_.size(); }

 private:
  Entries entries_;  ///< Most recent first.
  std::unordered_map<std::string_view, typename Entries::iterator> index_;
};

}  // namespace runner
