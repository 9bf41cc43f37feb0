#pragma once

#include <cmath>

#include "runner/ops/detection.h"
#include "src/kernels/common/image_math.h"
#include "src/kernels/common/portable/operands.h"

// Ops that read an image between its pixels. A thread makes one element, and takes the image in any
// layout.
namespace runner::portable {

struct GridSample : Algorithm {
  enum class Padding : std::uint8_t { zeros, border, reflection };

  explicit GridSample(const Case& problem) {
    const auto op = problem.op.as<ops::GridSample>();
    const TensorDesc& input = problem.inputs[0];
    taps = op.mode == "nearest" ? 1 : op.mode == "bilinear" ? 2 : 4;
    padding = op.padding_mode == "zeros"    ? Padding::zeros
              : op.padding_mode == "border" ? Padding::border
                                            : Padding::reflection;
    aligned = op.align_corners;
    axes = static_cast<int>(input.rank()) - 2;
    for (int i = 0; i < axes; ++i) {
      sizes[i] = input.shape[axes + 1 - i];
      strides[i] = input.strides[axes + 1 - i];
    }
    channels = input.shape[1];
    item_stride = input.strides[0];
    channel_stride = input.strides[1];
    threads[0] = problem.outputs[0].numel();
    places = threads[0] / input.shape[0] / channels;
  }

  RUNNER_HOST_DEVICE void operator()(const Operands& x, int /*pass*/, int64_t index) const {
    const int64_t plane = index / places;
    const int64_t item = plane / channels;
    const int64_t grid = (item * places + index % places) * axes;
    const Taps columns = taps_at(0, x.inputs[1].load(grid));
    const Taps rows = taps_at(1, x.inputs[1].load(grid + 1));
    Taps layers{{0, -1, -1, -1}, {1, 0, 0, 0}};
    if (axes == 3) layers = taps_at(2, x.inputs[1].load(grid + 2));
    const int64_t first = item * item_stride + plane % channels * channel_stride;
    float sum = 0;
    for (int d = 0; d < taps; ++d) {
      for (int r = 0; r < taps && layers.offsets[d] >= 0; ++r) {
        for (int s = 0; s < taps && rows.offsets[r] >= 0; ++s) {
          if (columns.offsets[s] < 0) continue;
          sum += layers.weights[d] * rows.weights[r] * columns.weights[s] *
                 x.inputs[0].load(first + layers.offsets[d] + rows.offsets[r] + columns.offsets[s]);
        }
      }
    }
    x.outputs[0].store(index, sum);
  }

  struct Taps {
    std::array<int64_t, 4> offsets;  ///< Negative for a tap that reads nothing.
    std::array<float, 4> weights;
  };

  [[nodiscard]] RUNNER_HOST_DEVICE float padded(float place, float size) const {
    if (padding == Padding::zeros) return place;
    if (const float span = aligned ? size - 1 : size; padding == Padding::reflection && span > 0) {
      const float edge = aligned ? 0 : -0.5F;
      const float within = fmodf(fabsf(place - edge), 2 * span);
      place = edge + (within > span ? 2 * span - within : within);
    }
    return fminf(fmaxf(place, 0), size - 1);
  }

  [[nodiscard]] RUNNER_HOST_DEVICE Taps taps_at(int axis, float coordinate) const {
    const auto size = static_cast<float>(sizes[axis]);
    float place = aligned ? (coordinate + 1) / 2 * (size - 1) : ((coordinate + 1) * size - 1) / 2;
    // A cubic pads each of its taps, and the other modes their centre.
    if (taps < 4) place = padded(place, size);
    const float first = taps == 1 ? nearbyintf(place) : floorf(place) - (taps == 4 ? 1.F : 0.F);
    const float t = place - floorf(place);
    Taps result{{}, {taps == 1 ? 1 : 1 - t, t, 0, 0}};
    if (taps == 4) result.weights = cubic_weights(t);
    for (int i = 0; i < 4; ++i) {
      float own = first + static_cast<float>(i);
      if (taps == 4) own = padded(own, size);
      const bool is_inside = own >= 0 && own < size && static_cast<int64_t>(own) < sizes[axis];
      result.offsets[i] = is_inside ? static_cast<int64_t>(own) * strides[axis] : -1;
    }
    return result;
  }

  std::array<int64_t, 3> sizes{};  ///< In the order of the grid's coordinates: x, y and z.
  std::array<int64_t, 3> strides{};
  int64_t channels, item_stride, channel_stride, places;
  int axes, taps;
  Padding padding;
  bool aligned;
};

struct RoiAlign : Algorithm {
  explicit RoiAlign(const Case& problem)
      : input(problem.inputs[0], 2), output(problem.outputs[0], 2) {
    const auto op = problem.op.as<ops::RoiAlign>();
    scale = narrow_to_float(op.spatial_scale);
    ratio = static_cast<float>(op.sampling_ratio);
    aligned = op.aligned;
    greatest = op.mode == "max";
    threads[0] = output.count();
    shares = true;
  }

  RUNNER_HOST_DEVICE void operator()(const Operands& x, int /*pass*/, int64_t index) const {
    const Image::Place at = output.place(index);
    const auto image = x.inputs[1].load<float>(5 * at.n);
    if (!(image >= 0 && image < static_cast<float>(input.batch))) {
      x.fault.report(at.n);
      return x.outputs[0].store(output.offset(at), 0.F);
    }
    const Bin rows = bin_of(x.inputs[1], 5 * at.n + 2, at.y, output.height);
    const Bin columns = bin_of(x.inputs[1], 5 * at.n + 1, at.x, output.width);
    const int64_t plane = input.offset({static_cast<int64_t>(image), at.c, 0, 0});
    float result = 0;
    for (int r = 0; r < rows.samples; ++r) {
      const Between row = rows.sample(r, input.height);
      for (int s = 0; s < columns.samples; ++s) {
        const Between column = columns.sample(s, input.width);
        for (int tap = 0; tap < 4; ++tap) {
          float value = 0;
          if (row.is_inside && column.is_inside) {
            value = row.weights[tap / 2] * column.weights[tap % 2] *
                    x.inputs[0].load(plane + row.pixels[tap / 2] * input.y_stride +
                                     column.pixels[tap % 2] * input.x_stride);
          }
          result = !greatest                                ? result + value
                   : r + s + tap == 0 || !(value <= result) ? value
                                                            : result;
        }
      }
    }
    const int samples = greatest ? 1 : rows.samples * columns.samples;
    x.outputs[0].store(output.offset(at), samples > 0 ? result / static_cast<float>(samples) : 0.F);
  }

  struct Between {
    bool is_inside;
    std::array<int64_t, 2> pixels;
    std::array<float, 2> weights;
  };

  struct Bin {
    float start, size;
    int samples;

    [[nodiscard]] RUNNER_HOST_DEVICE Between sample(int i, int64_t pixels) const {
      const auto last = static_cast<float>(pixels - 1);
      const float given =
          start + (static_cast<float>(i) + 0.5F) * size / static_cast<float>(samples);
      const float place = fminf(fmaxf(given, 0), last);
      const int64_t low =
          static_cast<int64_t>(place) < pixels ? static_cast<int64_t>(place) : pixels - 1;
      const float t = place - static_cast<float>(low);
      return {
          given >= -1 && given <= last + 1, {low, low + 1 < pixels ? low + 1 : low}, {1 - t, t}};
    }
  };

  [[nodiscard]] RUNNER_HOST_DEVICE Bin bin_of(const AnyTensor& boxes, int64_t corner, int64_t bin,
                                              int64_t bins) const {
    // Keeps a box that is absurdly large from running for hours.
    constexpr float most_samples = 1024;
    const float shift = aligned ? 0.5F : 0;
    const float start = boxes.load(corner) * scale - shift;
    const float length = boxes.load(corner + 2) * scale - shift - start;
    const float size = (aligned ? length : fmaxf(length, 1)) / static_cast<float>(bins);
    return {start + static_cast<float>(bin) * size, size,
            static_cast<int>(fminf(fmaxf(ratio > 0 ? ratio : ceilf(size), 0), most_samples))};
  }

  Image input, output;
  float scale, ratio;
  bool aligned, greatest;
};

}  // namespace runner::portable
