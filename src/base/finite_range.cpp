#include "src/base/finite_range.h"

#include <array>
#include <bit>
#include <vector>

#include "src/base/elements.h"
#include "src/base/format.h"
#include "src/base/thread_pool.h"

namespace runner {

FiniteRange finite_range(const void* data, DType dtype, std::int64_t count) {
  constexpr std::int64_t chunk = 1024;
  std::vector<FiniteRange> parts(ThreadPool::workers());
  ThreadPool().for_ranges(count, 1, [&](std::int64_t at, std::int64_t end, int worker) {
    std::array<float, chunk> values;
    // Magnitudes are ordered like their bits, which compare without a floating-point latency.
    auto below = std::bit_cast<std::int32_t>(std::abs(parts[worker].least));
    auto above = std::bit_cast<std::int32_t>(parts[worker].greatest);
    for (; at < end; at += chunk) {
      const std::int64_t taken = std::min(chunk, end - at);
      load_elements(data, dtype, at, 1, taken, values.data());
      for (std::int64_t i = 0; i < taken; ++i) {
        const auto bits = std::bit_cast<std::int32_t>(values[i]);
        const std::int32_t magnitude = (bits & 0x7fffffff) < 0x7f800000 ? bits & 0x7fffffff : 0;
        below = std::max(below, magnitude & (bits >> 31));
        above = std::max(above, magnitude & ~(bits >> 31));
      }
    }
    parts[worker] = {-std::bit_cast<float>(below), std::bit_cast<float>(above)};
  });
  FiniteRange whole;
  for (const FiniteRange& part : parts) {
    whole = {std::min(whole.least, part.least), std::max(whole.greatest, part.greatest)};
  }
  return whole;
}

void refuse_weight(std::string_view name, double largest, DType dtype) {
  fail(Code::dtype,
       "the weight '{}' holds a value of magnitude {:g}, which does not fit {} (at most {:g}); "
       "load the model as {}",
       name, largest, dtype, greatest_finite(dtype),
       fits(largest, DType::bf16) ? "bf16 or f32" : "f32");
}

}  // namespace runner
