#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runner/export.h"

/// Places buffers with known lifetimes in one arena. It knows nothing of tensors.
namespace runner::mem {

using Bytes = std::int64_t;
using Time = std::int64_t;

/// `size` bytes that are live over the half-open interval [lower, upper).
struct Buffer {
  Time lower = 0;
  Time upper = 0;
  Bytes size = 0;
};

enum class Strategy {
  automatic,  ///< Stops at the lower bound; otherwise searches under a small, fixed budget.
  none,       ///< No reuse.
  first_fit,  ///< In order of time, at the lowest free offset.
  greedy,     ///< The best of several orderings.
  exact,      ///< A complete search.
};

struct Options {
  Strategy strategy = Strategy::automatic;
  Bytes alignment = 256;  ///< Every offset is a multiple of this.
};

struct Solution {
  std::vector<Bytes> offsets;  ///< One for each buffer.
  Bytes height = 0;            ///< The arena's size.
  Bytes lower_bound = 0;       ///< The most bytes live at once, each size rounded up to alignment.
};

RUNNER_API Solution solve(std::span<const Buffer> buffers, const Options& options = {});

/// What is wrong with a placement, or nothing if it is sound.
RUNNER_API std::optional<std::string> validate(std::span<const Buffer> buffers,
                                               const Solution& solution, Bytes alignment = 256);

}  // namespace runner::mem
