#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

#include "runner/kernel.h"
#include "src/base/loop.h"
#include "src/kernels/common/image.h"

// The index arithmetic of pooling, interpolation, padding and channel norms, for both backends.
namespace runner {

/// Any of the pooling ops.
struct Pooling {
  /// The input rows or columns under a window.
  struct Span {
    std::int64_t first, count;
    std::int64_t padded;  ///< The count, including the padding.
  };

  struct Axis {
    std::int64_t in = 1, out = 1;
    std::int64_t taps = 0;  ///< 0 if adaptive.
    std::int64_t stride = 1, padding = 0, dilation = 1;

    [[nodiscard]] RUNNER_HOST_DEVICE Span span(std::int64_t index) const {
      if (taps == 0) {
        const std::int64_t first = index * in / out;
        const std::int64_t count = ((index + 1) * in + out - 1) / out - first;
        return {first, count, count};
      }
      const auto taps_within = [&](std::int64_t length) {
        if (dilation != 1) length = (length + dilation - 1) / dilation;
        return length < 0 ? 0 : length < taps ? length : taps;
      };
      const std::int64_t start = index * stride - padding;
      const std::int64_t skipped = taps_within(-start);
      return {start + skipped * dilation, taps_within(in - start) - skipped,
              taps_within(in + padding - start)};
    }
  };

  Pooling() = default;
  explicit Pooling(const Case& problem);

  Image input, output;
  Axis y, x;
  bool greatest = false;
  bool counts_padding = false;
  std::int64_t fixed_divisor = 0;

  [[nodiscard]] RUNNER_HOST_DEVICE float identity() const { return greatest ? -HUGE_VALF : 0; }
  [[nodiscard]] RUNNER_HOST_DEVICE float combine(float a, float b) const {
    return !greatest ? a + b : std::isnan(a) || a > b ? a : b;
  }
  [[nodiscard]] RUNNER_HOST_DEVICE float divisor(const Span& rows, const Span& columns) const {
    if (greatest) return 1;
    return static_cast<float>(fixed_divisor != 0 ? fixed_divisor
                              : counts_padding   ? rows.padded * columns.padded
                                                 : rows.count * columns.count);
  }
};

/// Keys's cubic with a = -0.75, for the four pixels around a place that lies `t` after the second.
RUNNER_HOST_DEVICE inline std::array<float, 4> cubic_weights(float t) {
  const auto inner = [](float d) { return (1.25F * d - 2.25F) * d * d + 1; };
  const auto outer = [](float d) { return -0.75F * d * (1 - d) * (1 - d); };
  return {outer(t), inner(t), inner(1 - t), outer(1 - t)};
}

struct Interpolation {
  enum class Mode : std::uint8_t { same, nearest, nearest_exact, linear, cubic };

  /// Neighbouring rows or columns, which may lie beyond the edges, and their weights.
  struct Taps {
    std::int64_t first;
    int count;
    std::array<float, 4> weights;
  };

  struct Axis {
    Mode mode = Mode::same;
    std::int64_t in = 1;
    /// Output i lies at the input's `i * scale + shift`.
    double scale = 1, shift = 0;

    [[nodiscard]] RUNNER_HOST_DEVICE Taps taps(std::int64_t index) const {
      if (mode == Mode::same) return {index, 1, {1}};
      if (mode == Mode::nearest || mode == Mode::nearest_exact) {
        // In f32, so that the same pixel is picked as by PyTorch.
        const float centre = static_cast<float>(index) + (mode == Mode::nearest ? 0 : 0.5F);
        return {static_cast<std::int64_t>(centre * static_cast<float>(scale)), 1, {1}};
      }
      if (mode == Mode::linear) return linear_taps(index);
      const double place = static_cast<double>(index) * scale + shift;
      return {static_cast<std::int64_t>(std::floor(place)) - 1, 4,
              cubic_weights(static_cast<float>(place - std::floor(place)))};
    }

    [[nodiscard]] RUNNER_HOST_DEVICE Taps linear_taps(std::int64_t index) const {
      const double place = std::fmax(static_cast<double>(index) * scale + shift, 0.);
      const auto t = static_cast<float>(place - std::floor(place));
      return {static_cast<std::int64_t>(place), 2, {1 - t, t}};
    }

    [[nodiscard]] RUNNER_HOST_DEVICE std::int64_t clamped(std::int64_t index) const {
      return index < 0 ? 0 : index < in ? index : in - 1;
    }
  };

  Interpolation() = default;
  explicit Interpolation(const Case& problem);

  Image input, output;
  Axis y, x;

  /// Calls `visit(offset in the input, weight)` for each element that a result sums.
  template <class Visitor>
  RUNNER_HOST_DEVICE void for_each_tap(const Image::Place& at, const Visitor& visit) const {
    const Taps rows = y.taps(at.y);
    const Taps columns = x.taps(at.x);
    for (int r = 0; r < 4; ++r) {
      for (int s = 0; s < 4; ++s) {
        if (r >= rows.count || s >= columns.count) continue;
        visit(input.offset({at.n, at.c, y.clamped(rows.first + r), x.clamped(columns.first + s)}),
              rows.weights[r] * columns.weights[s]);
      }
    }
  }
};

struct Padding {
  enum class Mode : std::uint8_t { constant, reflect, replicate, circular };
  struct Axis {
    std::int64_t in, out, before, stride;
  };

  Padding() = default;
  explicit Padding(const Case& problem);

  /// In the order of the output's memory, outermost first.
  std::array<Axis, max_rank> axes{};
  int rank = 0;
  Mode mode = Mode::constant;
  std::int64_t count = 0;
  std::size_t element_bytes = 0;
  /// The constant's bytes, repeated to fill a vector.
  alignas(max_alignment) std::array<std::uint8_t, max_alignment> filling{};

  /// The input offset for an output index, or -1 where the output holds the constant.
  template <class Index>
  [[nodiscard]] RUNNER_HOST_DEVICE std::int64_t source(Index index) const {
    std::int64_t offset = 0;
    for (int i = rank - 1; i >= 0; --i) {
      const auto& [in, out, before, stride] = axes[i];
      std::int64_t at = static_cast<std::int64_t>(index % static_cast<Index>(out)) - before;
      index /= static_cast<Index>(out);
      if (at < 0 || at >= in) {
        if (mode == Mode::constant) return -1;
        const std::int64_t edge = at < 0 ? 0 : in - 1;
        at = mode == Mode::replicate ? edge
             : mode == Mode::reflect ? 2 * edge - at
                                     : at + (at < 0 ? in : -in);
      }
      offset += at * stride;
    }
    return offset;
  }
};

/// batch_norm or group_norm.
struct ChannelNorm {
  ChannelNorm() = default;
  explicit ChannelNorm(const Case& problem);

  /// Both loops give the output's offset, the input's, and the channel. batch_norm has one group.
  Loop<3> groups;
  Loop<3> within;  ///< A group's elements, in the order of the output's memory.
  float eps = 0;
};

}  // namespace runner
