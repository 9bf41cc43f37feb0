#pragma once

#include <atomic>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "src/cache/lru.h"

namespace runner {

/// Values by key in a folder, one file for each, which any number of processes may share.
/// It never throws: a bad entry is a miss, and a folder that cannot be written stores nothing.
class DiskStore {
 public:
  static constexpr std::size_t default_capacity = 50'000;
  using Warn = std::function<void(std::string_view)>;

  /// `warn` hears of the first bad entry and of the first failed write.
  DiskStore(std::filesystem::path folder, Tally& tally, Warn warn,
            std::size_t capacity = default_capacity);

  std::optional<std::string> read(std::string_view key);
  void write(std::string_view key, std::string_view value);

 private:
  [[nodiscard]] std::filesystem::path path_of(std::string_view key) const;
  void evict_oldest();

  std::filesystem::path folder_;
  Tally* tally_;
  Warn warn_;
  std::size_t capacity_;
  std::atomic<std::size_t> writes_ = 0;
  std::atomic<bool> warned_of_entry_ = false;
  std::atomic<bool> warned_of_write_ = false;
};

}  // namespace runner
