#include "tools/progress.h"

#include <unistd.h>

#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <iostream>
#include <mutex>
#include <stop_token>
#include <string_view>

#include "measure/tables.h"
#include "measure/timing.h"
#include "src/base/escape.h"
#include "src/base/format.h"

namespace runner::tools {
namespace {

constexpr std::chrono::milliseconds delay{1000};
constexpr std::chrono::milliseconds interval{250};

bool can_redraw() {
  const char* kind = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

/// Sleeps for that long, unless it is told to stop.
bool stops_within(const std::stop_token& stop, std::chrono::milliseconds time) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  return std::condition_variable_any().wait_for(lock, stop, time,
                                                [&] { return stop.stop_requested(); });
}

void paint(const std::stop_token& stop, const Context& context, const std::string& what) {
  const Stopwatch watch;
  // Wrapping is off, so that a long line stays one line. The cursor goes back to its start, so
  // that a warning replaces it.
  const auto draw = [&](char end) {
    std::cerr << text("\033[K\033[?7l[{:.0f} s] {}: {} on {}\033[?7h{}", watch.seconds(), what,
                      format_bytes(context.allocated_bytes()), context.device(), end);
  };
  if (stops_within(stop, delay)) return;
  draw('\r');
  while (!stops_within(stop, interval)) draw('\r');
  draw('\n');
}

}  // namespace

ProgressLine::ProgressLine(const Context& context, const std::string& what) {
  if (can_redraw()) painter_ = std::jthread(paint, context, escape_controls(what));
}

}  // namespace runner::tools
