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

/// Milliseconds for a launch by the wall clock, sorted: one figure for each of `batches` batches,
/// which follow a batch that only warms up.
inline std::vector<double> time_launches(const Execution& execution, const Context& context,
                                         Stream stream, int batches, std::int64_t launches) {
  std::vector<double> times;
  for (int batch = 0; batch <= batches; ++batch) {
    context.synchronize(stream);
    const Stopwatch watch;
    for (std::int64_t i = 0; i < launches; ++i) execution.launch(stream);
    context.synchronize(stream);
    if (batch > 0) times.push_back(1000 * watch.seconds() / static_cast<double>(launches));
  }
  execution.check();
  std::ranges::sort(times);
  return times;
}

}  // namespace runner::tools
