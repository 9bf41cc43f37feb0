#include "src/device/watchdog.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <system_error>

#include "src/base/format.h"

namespace runner {

Watchdog::Watch::Watch(Watchdog* watchdog) : watchdog_(watchdog) {
  if (watchdog_ == nullptr) return;
  watchdog_->since_ = Clock::now();
  ++watchdog_->watches_;
}

Watchdog::Watch::~Watch() {
  if (watchdog_ == nullptr) return;
  watchdog_->since_ = Clock::now();
  --watchdog_->watches_;
}

Watchdog::Watchdog(std::chrono::duration<double> limit, std::function<void()> overdue) try
    : thread_([this, limit, overdue = std::move(overdue)](const std::stop_token& stop) {
        const auto interval = std::clamp(limit / 10, decltype(limit)(1e-3), decltype(limit)(1));
        std::mutex mutex;
        std::condition_variable_any sleeper;
        std::unique_lock lock(mutex);
        while (!sleeper.wait_for(lock, stop, interval, [&] { return stop.stop_requested(); })) {
          if (watches_ > 0 && Clock::now() - since_.load() > limit) return overdue();
        }
      }) {
} catch (const std::system_error& error) {
  fail(Code::memory, "cannot start a thread: {}", error.what());
}

}  // namespace runner
