#define FMT_HEADER_ONLY 1
#ifndef SPDLOG_FMT_EXTERNAL
#define SPDLOG_FMT_EXTERNAL 1
#endif
#include "src/context/log.h"

#include <spdlog/details/null_mutex.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>
#include <spdlog/sinks/basic_file_sink.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <array>
#include <mutex>
#include <set>

#include "src/base/escape.h"
#include "src/base/fork.h"

namespace runner {
namespace {

// In LogLevel's order.
constexpr std::array levels{spdlog::level::trace, spdlog::level::debug, spdlog::level::info,
                            spdlog::level::warn,  spdlog::level::err,   spdlog::level::off};

class CallbackSink : public spdlog::sinks::base_sink<spdlog::details::null_mutex> {
 public:
  explicit CallbackSink(decltype(Options::log_callback) callback)
      : callback_(std::move(callback)) {}

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    const auto level = std::find(levels.begin(), levels.end(), message.level) - levels.begin();
    callback_(static_cast<LogLevel>(level), {message.payload.data(), message.payload.size()});
  }
  void flush_() override {}

  decltype(Options::log_callback) callback_;
};

}  // namespace

struct Log::State {
  spdlog::logger logger{"opsrunner"};
  Mutex mutex;  ///< Guards both, in place of spdlog's own locks, which a fork could leave held.
  std::set<std::string> warned;
};

Log::Log(const Options& options) : level_(options.log), state_(std::make_shared<State>()) {
  auto& sinks = state_->logger.sinks();
  if (options.log_callback) sinks.push_back(std::make_shared<CallbackSink>(options.log_callback));
  try {
    if (!options.log_file.empty()) {
      sinks.push_back(std::make_shared<spdlog::sinks::basic_file_sink_st>(options.log_file));
    }
  } catch (const spdlog::spdlog_ex& error) {
    fail(Code::io, "the log file cannot be opened: {}", error.what());
  }
  if (sinks.empty()) sinks.push_back(std::make_shared<spdlog::sinks::stderr_sink_st>());
  state_->logger.set_level(spdlog::level::trace);
  state_->logger.flush_on(spdlog::level::trace);
}

void Log::write(LogLevel level, std::string_view message) const {
  if (!shows(level)) return;
  const std::string line = escape_controls(message);
  const std::scoped_lock lock(state_->mutex);
  state_->logger.log(levels.at(static_cast<std::size_t>(level)),
                     spdlog::string_view_t(line.data(), line.size()));
}

void Log::warn_once(const std::string& message) const {
  constexpr std::size_t most_remembered = 1024;
  {
    const std::scoped_lock lock(state_->mutex);
    if (state_->warned.size() >= most_remembered || !state_->warned.insert(message).second) return;
  }
  write(LogLevel::warn, message);
}

}  // namespace runner
