#pragma once

#include <chrono>
#include <cstdint>
#include <fstream>
#include <initializer_list>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

#include "src/base/fork.h"
#include "src/base/json.h"

namespace runner {

/// A timeline in the JSON form that Perfetto opens. The file is whole after every `flush`.
class Trace {
 public:
  using Clock = std::chrono::steady_clock;
  using Duration = std::chrono::duration<double, std::micro>;
  using Detail = std::pair<std::string_view, std::variant<std::string_view, std::uint64_t>>;

  /// All contexts of the process that name one file share it. Throws if it cannot be written.
  static std::shared_ptr<Trace> open(const std::string& path);
  explicit Trace(const std::string& path);

  /// On the named track, or on the calling thread's if `track` is empty.
  void add(const std::string& track, std::string_view name, Clock::time_point start,
           Duration duration, std::initializer_list<Detail> details);
  void flush();

 private:
  void append(Json event);

  Mutex mutex_;
  std::ofstream file_;
  std::string pending_;
  std::set<std::string> tracks_;
  bool first_ = true;
};

}  // namespace runner
