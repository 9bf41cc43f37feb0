#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#include "runner/ops/indexing.h"
#include "runner/ops/math.h"
#include "runner/ops/reductions.h"
#include "src/base/loop.h"
#include "src/kernels/common/parameters.h"

// How reductions, scans, sorts, indexing and selection address their elements, for both backends.
namespace runner {

RUNNER_HOST_DEVICE inline bool is_nan(float value) { return std::isnan(value); }
RUNNER_HOST_DEVICE inline bool is_nan(std::int64_t /*value*/) { return false; }

/// sum, mean, prod, var, std, amax, amin, max or min.
struct Reduction {
  enum class Kind : std::uint8_t { sum, mean, product, variance, deviation, greatest, least };

  Reduction() = default;
  explicit Reduction(const Case& problem);

  /// Whether `value` replaces `best`, which comes before it. The first NaN wins.
  template <class Number>
  [[nodiscard]] RUNNER_HOST_DEVICE bool beats(Number value, Number best) const {
    if (is_nan(best) || is_nan(value)) return !is_nan(best);
    return kind == Kind::greatest ? value > best : value < best;
  }
  [[nodiscard]] RUNNER_HOST_DEVICE bool adds() const { return kind <= Kind::mean; }
  [[nodiscard]] RUNNER_HOST_DEVICE bool measures_spread() const {
    return kind == Kind::variance || kind == Kind::deviation;
  }

  /// Computes var or std from the sums of the differences from any one value, and of their squares.
  [[nodiscard]] RUNNER_HOST_DEVICE double spread(double sum, double squares) const {
    const double centred = squares - sum * sum / static_cast<double>(reduced.count);
    const double variance = (centred < 0 ? 0 : centred) / degrees_of_freedom;
    return kind == Kind::variance ? variance : sqrt(variance);
  }

  Kind kind = Kind::sum;
  double degrees_of_freedom = 0;
  Loop<1> kept;  ///< The axes that are not reduced, in the order of the contiguous output.
  Loop<1> reduced;
};

/// The lines along which cumsum, sort and topk work.
struct Lines {
  Lines() = default;
  explicit Lines(const Case& problem);

  Loop<2> starts;  ///< Each line's offset in the input and in the outputs.
  std::int64_t length = 0;
  std::int64_t output_length = 0;
  std::int64_t input_stride = 0;
  std::int64_t output_stride = 0;
  bool descending = false;
};

/// An unsigned key with the same order as the value, where NaN is the greatest and -0 equals +0.
RUNNER_HOST_DEVICE inline std::uint64_t sort_key(std::int64_t value) {
  return static_cast<std::uint64_t>(value) ^ (std::uint64_t{1} << 63U);
}
RUNNER_HOST_DEVICE inline std::uint64_t sort_key(float value) {
  std::int32_t magnitude = 0;
  const float absolute = fabsf(value);
  memcpy(&magnitude, &absolute, sizeof magnitude);
  return sort_key(std::int64_t{std::isnan(value) ? INT32_MAX : value < 0 ? -magnitude : magnitude});
}

/// gather, index_select or scatter: a copy between a tensor that is addressed directly and one that
/// is addressed through the index.
struct IndexedCopy {
  IndexedCopy() = default;
  explicit IndexedCopy(const Case& problem);

  Loop<3> loop;  ///< Over the direct tensor, the index, and the indexed tensor at index 0.
  std::int64_t limit = 0;
  std::int64_t indexed_stride = 0;
  bool scatters = false;
};

std::string describe_index_fault(const Case& problem, std::int64_t value, std::uint8_t code);

/// full or arange: element i is `whole + i * step`, unless the op is a `full` of a floating type.
struct Progression {
  Progression() = default;
  explicit Progression(const Case& problem);

  [[nodiscard]] RUNNER_HOST_DEVICE std::int64_t at(std::int64_t i) const {
    return static_cast<std::int64_t>(static_cast<std::uint64_t>(whole) +
                                     static_cast<std::uint64_t>(i) * step);
  }

  std::int64_t whole = 0;
  std::int64_t step = 0;
  float real = 0;
  bool is_real = false;
};

/// where or clamp, on three operands. The first operand stands in for any that is left out.
struct Ternary {
  Ternary() = default;
  explicit Ternary(const Case& problem);

  template <class Number>
  [[nodiscard]] RUNNER_HOST_DEVICE Number operator()(Number a, Number b, Number c) const {
    if (!clamps) return a != 0 ? b : c;
    if (operands[1] != 0 && (a < b || is_nan(b))) a = b;
    return operands[2] != 0 && (a > c || is_nan(c)) ? c : a;
  }

  Loop<4> loop;  ///< Over the output and the operands.
  std::array<std::size_t, 3> operands{};
  bool clamps = false;
};

/// Adds concat and scatter, which are built on the backend's copy kernel; `defs` must already hold
/// that. `indexed` is the kernel that writes only the indexed elements of a scatter.
void add_copying_kernels(KernelDefs& defs, const KernelDef& indexed);

}  // namespace runner
