#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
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
  automatic,  ///< Greedy, then a search of fixed effort; then `exact`, if above a capacity.
  none,       ///< No reuse.
  first_fit,  ///< In order of time, at the lowest free offset.
  greedy,     ///< The best of several orderings.
  exact,      ///< A complete search: for any fit if there is a capacity, else for the least.
};

struct Options {
  Strategy strategy = Strategy::automatic;
  Bytes alignment = 256;  ///< Every offset is a multiple of this, and sizes are rounded up to it.
  std::optional<Bytes> capacity = std::nullopt;  ///< The greatest acceptable height.

  /// Bounds `greedy`, `exact`, and what `automatic` does beyond its fixed effort. The clock only
  /// ever stops the solver, so a call that ends before the limit gives the same result every time.
  std::chrono::duration<double> time_limit = std::chrono::seconds(30);
};

enum class Status {
  optimal,     ///< Within the capacity, if any, and no placement is lower.
  fits,        ///< Within the capacity, if any. A lower placement may exist.
  impossible,  ///< No placement is within the capacity.
  gave_up,     ///< The time limit ended a search: for a fit, or without a capacity, for the least.
  too_high,    ///< A strategy that does not search ended above the capacity. `exact` may fit.
};

RUNNER_API std::string_view to_string(Status status);

/// Whatever the status, this is a sound placement: the lowest that was found.
struct Solution {
  std::vector<Bytes> offsets;  ///< One for each buffer.
  Bytes height = 0;            ///< The arena's size.
  Bytes lower_bound = 0;       ///< The most bytes live at once, each size rounded up to alignment.
  Status status = Status::fits;
};

/// Throws an Error for an empty lifetime, a negative size, sizes that sum to 2^62 or more, or a bad
/// option. A capacity that is not met is a status, not an error. Buffers of size 0 get offset 0.
RUNNER_API Solution solve(std::span<const Buffer> buffers, const Options& options = {});

/// What is wrong with a placement, or nothing if it is sound. It takes O(n log n).
RUNNER_API std::optional<std::string> validate(std::span<const Buffer> buffers,
                                               const Solution& solution, Bytes alignment = 256);

}  // namespace runner::mem
