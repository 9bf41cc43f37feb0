#include <array>
#include <cmath>
#include <numbers>

#include "runner/tensor.h"
#include "src/base/elements.h"
#include "src/base/format.h"
#include "src/base/thread_pool.h"
#include "src/device/gpu.h"

namespace runner {
namespace {

/// SplitMix64's finaliser. Each value comes from its own index, so threads need no shared state.
std::uint64_t scramble(std::uint64_t x) {
  x = (x ^ (x >> 30U)) * 0xbf58476d1ce4e5b9U;
  x = (x ^ (x >> 27U)) * 0x94d049bb133111ebU;
  return x ^ (x >> 31U);
}

template <class Number, class Draw>
void fill_host(const Tensor& tensor, std::uint64_t seed, const Draw& draw) {
  constexpr std::uint64_t golden_step = 0x9e3779b97f4a7c15U;
  constexpr std::int64_t chunk = 1024;
  const std::uint64_t start = scramble(seed + golden_step);
  ThreadPool().for_ranges(tensor.numel(), 16, [&](std::int64_t at, std::int64_t end, int) {
    std::array<Number, chunk> values;
    for (; at < end; at += chunk) {
      const std::int64_t count = std::min(chunk, end - at);
      for (std::int64_t i = 0; i < count; ++i) {
        values[i] = draw(scramble(start + static_cast<std::uint64_t>(at + i) * golden_step));
      }
      store_elements(tensor.data(), tensor.dtype(), at, 1, count, values.data());
    }
  });
}

}  // namespace

void random_fill(const Tensor& tensor, std::uint64_t seed, const RandomOptions& options) {
  if (!tensor.desc().is_contiguous()) {
    fail(Code::shape, "random_fill needs a contiguous tensor, not {}", tensor.desc());
  }
  if (options.low >= options.high || !(options.deviation >= 0)) {
    fail(Code::argument,
         "random_fill needs low < high and a deviation of 0 or more, not {}, {}, {}", options.low,
         options.high, options.deviation);
  }
  if (tensor.numel() == 0) return;
  if (tensor.data() == nullptr) fail(Code::argument, "{} is only a descriptor", tensor.desc());

  if (tensor.device().is_cuda()) {
    const gpu::DeviceGuard guard(tensor.device());
    if (is_floating(tensor.dtype())) {
      gpu::fill_normal(tensor.data(), tensor.dtype(), tensor.numel(), seed, options.mean,
                       options.deviation);
    } else {
      const Tensor staged = Tensor::host(tensor.dtype(), tensor.shape());
      random_fill(staged, seed, options);
      copy(tensor, staged);
    }
    gpu::synchronize(nullptr);
  } else if (is_floating(tensor.dtype())) {
    fill_host<float>(tensor, seed, [&](std::uint64_t bits) {
      const float radius = static_cast<float>((bits >> 40U) + 1) * 0x1p-24F;
      const float turn = static_cast<float>(bits & 0xffffffU) * 0x1p-24F;
      return options.mean + options.deviation * std::sqrt(-2 * std::log(radius)) *
                                std::cos(2 * std::numbers::pi_v<float> * turn);
    });
  } else {
    const auto low = static_cast<std::uint64_t>(options.low);
    const std::uint64_t span = static_cast<std::uint64_t>(options.high) - low;
    fill_host<std::int64_t>(tensor, seed, [&](std::uint64_t bits) {
      return static_cast<std::int64_t>(low + bits % span);
    });
  }
}

}  // namespace runner
