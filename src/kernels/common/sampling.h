#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "runner/export.h"

// `sample` adds Gumbel noise to each logit and takes the greatest sum. A token's noise depends on
// the seed, the position and its id alone, so a small change in the logits seldom changes the draw.
namespace runner::sampling {

enum Input : std::uint8_t { logits, seed, position, temperature, top_k, top_p };
enum Fault : std::uint8_t { bad_logits, bad_setting };

/// How many tokens share one block of random bits.
inline constexpr int quad = 4;
using Bits = std::array<std::uint32_t, quad>;

/// Philox4x32-10 (Salmon et al., 2011), for tokens 4 * `index` to 4 * `index` + 3.
RUNNER_HOST_DEVICE inline Bits random_bits(std::uint64_t key, std::uint64_t step,
                                           std::uint64_t index) {
  const auto low = [](std::uint64_t x) { return static_cast<std::uint32_t>(x); };
  const auto high = [](std::uint64_t x) { return static_cast<std::uint32_t>(x >> 32U); };
  Bits x{low(index), high(index), low(step), high(step)};
  for (std::uint32_t round = 0; round < 10; ++round) {
    const std::uint64_t first = std::uint64_t{0xD2511F53} * x[0];
    const std::uint64_t second = std::uint64_t{0xCD9E8D57} * x[2];
    x = {high(second) ^ x[1] ^ (low(key) + round * 0x9E3779B9U), low(second),
         high(first) ^ x[3] ^ (high(key) + round * 0xBB67AE85U), low(first)};
  }
  return x;
}

/// Gumbel noise. Small `bits` give the large values that decide a draw, so that converting to float
/// loses no precision there.
RUNNER_HOST_DEVICE inline float gumbel(std::uint32_t bits) {
  const float uniform = fminf((static_cast<float>(bits) + 0.5F) * 0x1p-32F, 1 - 0x1p-24F);
  return -logf(-log1pf(-uniform));
}

}  // namespace runner::sampling
