#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "runner/options.h"
#include "src/base/format.h"

namespace runner {

/// A context's own spdlog logger, which no registry of the host's knows.
class Log {
 public:
  explicit Log(const Options& options);

  [[nodiscard]] bool shows(LogLevel level) const { return level >= level_; }
  void write(LogLevel level, std::string_view message) const;
  /// Does nothing for a message that it has written before.
  void warn_once(const std::string& message) const;

  template <class... Args>
  void operator()(LogLevel level, Pattern<Args...> pattern, const Args&... arguments) const {
    if (shows(level)) write(level, text<Args...>(pattern, arguments...));
  }

 private:
  struct State;
  LogLevel level_;
  std::shared_ptr<State> state_;
};

}  // namespace runner
