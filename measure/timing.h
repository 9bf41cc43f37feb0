#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <vector>

#include "runner/context.h"
#include "runner/plan.h"

namespace runner::tools {

class Stopwatch {
 public:
  [[nodiscard]] double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// Milliseconds for a call by the wall clock, sorted: one figure for each of `batches` batches,
/// which follow a batch that only warms up.
template <class Call>
std::vector<double> time_calls(const Call& call, const Context& context, Stream stream, int batches,
                               std::int64_t calls) {
  std::vector<double> times;
  for (int batch = 0; batch <= batches; ++batch) {
    context.synchronize(stream);
    const Stopwatch watch;
    for (std::int64_t i = 0; i < calls; ++i) call();
    context.synchronize(stream);
    if (batch > 0) times.push_back(1000 * watch.seconds() / static_cast<double>(calls));
  }
  std::ranges::sort(times);
  return times;
}

inline std::vector<double> time_launches(const Execution& execution, const Context& context,
                                         Stream stream, int batches, std::int64_t launches) {
  std::vector<double> times =
      time_calls([&] { execution.launch(stream); }, context, stream, batches, launches);
  execution.check();
  return times;
}

}  // namespace runner::tools
