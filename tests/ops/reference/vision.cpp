#include "runner/ops/vision.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "ops/reference/reference.h"

namespace runner::test {
namespace {

Index entry(const Sizes& list, Index axis) { return list[list.size() == 1 ? 0 : axis]; }
Index entry(const Dims& list, Index axis) { return list[list.size() == 1 ? 0 : axis].value(); }

/// [batch, channels, height, width] of a tensor with one or two spatial axes.
std::array<Index, 4> as_image(Sizes shape, Index axes) {
  if (axes == 1) shape.insert(shape.end() - 1, 1);
  if (shape.size() == 3) shape.insert(shape.begin(), 1);
  return {shape[0], shape[1], shape[2], shape[3]};
}

/// Each pixel of the input, or under a plain convolution of the output, meets each tap.
Results convolve(const Op& op, const Operands& operands) {
  const auto conv = op.as<ops::ConvTranspose2d>();
  const bool transposed = op.name == ops::ConvTranspose2d::name;
  const Array& x = *operands[0];
  const Array& w = *operands[1];
  const Index axes = w.rank() - 2;
  Sizes shape = x.shape;
  shape[x.rank() - axes - 1] = transposed ? w.shape[1] * conv.groups : w.shape[0];
  for (Index axis = 0; axis < axes; ++axis) {
    Index& size = shape[x.rank() - axes + axis];
    const Index slack =
        2 * entry(conv.padding, axis) - entry(conv.dilation, axis) * (w.shape[2 + axis] - 1) - 1;
    size = transposed
               ? (size - 1) * entry(conv.stride, axis) - slack + entry(conv.output_padding, axis)
               : (size + slack) / entry(conv.stride, axis) + 1;
  }
  Array y(x.dtype, shape);
  const auto [batch, ins, in_height, in_width] = as_image(x.shape, axes);
  const auto [same_batch, outs, out_height, out_width] = as_image(shape, axes);
  const Index taps_x = w.shape.back();
  const Index taps = count({w.shape.begin() + 2, w.shape.end()});
  const Index group_ins = ins / conv.groups;
  const Index group_outs = outs / conv.groups;
  const Index in_area = in_height * in_width;
  const Index out_area = out_height * out_width;
  if (const Array* bias = optional_operand(operands, 2)) {
    for (Index i = 0; i < y.size(); ++i) y.reals[i] = (*bias)[i / out_area % outs];
  }

  const auto reach = [&](Index axis, Index from, Index tap) {
    if (axis < 0) return Index{0};
    return from * entry(conv.stride, axis) - entry(conv.padding, axis) +
           tap * entry(conv.dilation, axis);
  };
  const Index near_width = transposed ? in_width : out_width;
  const Index far_width = transposed ? out_width : in_width;
  std::vector<double> filters(outs * group_ins);
  std::vector<double> pixel(ins);
  for (Index tap = 0; tap < taps; ++tap) {
    for (Index i = 0; i < outs * group_ins; ++i) {
      const Index k = i / group_ins;
      const Index swapped =
          (k / group_outs * group_ins + i % group_ins) * group_outs + k % group_outs;
      filters[i] = w.reals[(transposed ? swapped : i) * taps + tap];
    }
    for (Index i = 0; i < batch * (transposed ? in_area : out_area); ++i) {
      const Index n = i / (transposed ? in_area : out_area);
      const Index near = i % (transposed ? in_area : out_area);
      const Index row = reach(axes - 2, near / near_width, tap / taps_x);
      const Index column = reach(axes - 1, near % near_width, tap % taps_x);
      if (row < 0 || row >= (transposed ? out_height : in_height) || column < 0 ||
          column >= far_width) {
        continue;
      }
      const Index far = row * far_width + column;
      for (Index c = 0; c < ins; ++c) {
        pixel[c] = x.reals[(n * ins + c) * in_area + (transposed ? near : far)];
      }
      for (Index k = 0; k < outs; ++k) {
        y.reals[(n * outs + k) * out_area + (transposed ? far : near)] += dot(
            pixel.data() + k / group_outs * group_ins, filters.data() + k * group_ins, group_ins);
      }
    }
  }
  return only(std::move(y));
}

double term(const Operands& operands, std::size_t index, Index channel, double absent) {
  const Array* operand = optional_operand(operands, index);
  return operand != nullptr ? (*operand)[channel] : absent;
}

Results batch_norm(const Op& op, const Operands& operands) {
  Array y = *operands[0];
  const Index area = count({y.shape.begin() + 2, y.shape.end()});
  const double eps = op.as<ops::BatchNorm>().eps;
  for (Index i = 0; i < y.size(); ++i) {
    const Index c = i / area % y.shape[1];
    y.reals[i] =
        (y[i] - (*operands[1])[c]) / std::sqrt((*operands[2])[c] + eps) * term(operands, 3, c, 1) +
        term(operands, 4, c, 0);
  }
  return only(std::move(y));
}

Results group_norm(const Op& op, const Operands& operands) {
  const auto [groups, eps] = op.as<ops::GroupNorm>();
  Array y = *operands[0];
  const Index area = count({y.shape.begin() + 2, y.shape.end()});
  const Index size = y.shape[1] / groups * area;
  for (Index first = 0; first < y.size(); first += size) {
    double mean = 0;
    double variance = 0;
    for (Index i = first; i < first + size; ++i) mean += y[i];
    mean /= static_cast<double>(size);
    for (Index i = first; i < first + size; ++i) variance += (y[i] - mean) * (y[i] - mean);
    variance /= static_cast<double>(size);
    for (Index i = first; i < first + size; ++i) {
      const Index c = i / area % y.shape[1];
      y.reals[i] = (y[i] - mean) / std::sqrt(variance + eps) * term(operands, 1, c, 1) +
                   term(operands, 2, c, 0);
    }
  }
  return only(std::move(y));
}

/// For each result along an axis, the places that it takes and their weights.
using Windows = std::vector<std::vector<std::pair<Index, double>>>;

Results apply_windows(const Array& x, const Windows& rows, const Windows& columns, Index axes,
                      bool greatest = false, double factor = 1) {
  const Index width = x.shape.back();
  const Index height = axes == 2 ? x.shape[x.rank() - 2] : 1;
  Sizes shape = x.shape;
  shape.back() = std::ssize(columns);
  if (axes == 2) shape[x.rank() - 2] = std::ssize(rows);
  Array y(x.dtype, shape);
  for (Index i = 0; i < y.size(); ++i) {
    const Index line = i / std::ssize(columns);
    double result = greatest ? -std::numeric_limits<double>::infinity() : 0;
    for (const auto& [row, a] : rows[line % rows.size()]) {
      for (const auto& [column, b] : columns[i % columns.size()]) {
        const double value = x[(line / std::ssize(rows) * height + row) * width + column];
        if (!greatest) result += a * b * value;
        if (greatest && (value > result || std::isnan(value))) result = value;
      }
    }
    y.reals[i] = result * factor;
  }
  return only(std::move(y));
}

Windows pool_windows(const Op& op, Index size, Index axis) {
  const auto pool = op.as<ops::MaxPool2d>();
  const auto mean = op.as<ops::AvgPool2d>();
  const Index taps = entry(pool.kernel_size, axis);
  const Index stride = pool.stride.empty() ? taps : entry(pool.stride, axis);
  const Index padding = entry(pool.padding, axis);
  const Index dilation = entry(pool.dilation, axis);
  const double steps = static_cast<double>(size + 2 * padding - dilation * (taps - 1) - 1) /
                       static_cast<double>(stride);
  auto outputs = static_cast<Index>(pool.ceil_mode ? std::ceil(steps) : std::floor(steps)) + 1;
  if (pool.ceil_mode && (outputs - 1) * stride >= size + padding) --outputs;
  Windows windows(outputs);
  for (Index out = 0; out < outputs; ++out) {
    double counted = 0;
    for (Index tap = 0; tap < taps; ++tap) {
      const Index place = out * stride - padding + tap * dilation;
      const bool inside = place >= 0 && place < size;
      if (inside) windows[out].emplace_back(place, 1);
      if (inside || (mean.count_include_pad && place < size + padding)) ++counted;
    }
    for (auto& tap : windows[out]) tap.second = mean.divisor_override ? 1 : 1 / counted;
  }
  return windows;
}

Windows adaptive_windows(const Op& op, Index size, Index axis) {
  const Index outputs = entry(op.as<ops::AdaptiveAvgPool2d>().output_size, axis);
  Windows windows(outputs);
  for (Index out = 0; out < outputs; ++out) {
    // Every pixel that the result's share of the axis touches.
    for (Index place = 0; place < size; ++place) {
      if ((place + 1) * outputs > out * size && place * outputs < (out + 1) * size) {
        windows[out].emplace_back(place, 0);
      }
    }
    for (auto& tap : windows[out]) tap.second = 1 / static_cast<double>(windows[out].size());
  }
  return windows;
}

Results pool(const Op& op, const Operands& operands) {
  const Array& x = *operands[0];
  const auto windows = op.name.starts_with("adaptive") ? adaptive_windows : pool_windows;
  return apply_windows(
      x, windows(op, x.shape[x.rank() - 2], 0), windows(op, x.shape.back(), 1), 2,
      op.name.find("max") != std::string::npos,
      1 / static_cast<double>(op.as<ops::AvgPool2d>().divisor_override.value_or(1)));
}

double cubic(double distance) {
  constexpr double a = -0.75;
  const double d = std::abs(distance);
  return d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : ((a * d - 5 * a) * d + 8 * a) * d - 4 * a;
}

Windows resampling(const ops::Interpolate& op, Index size, Index axis) {
  const auto real = [](Index value) { return static_cast<double>(value); };
  const double factor = op.scale_factor.value_or(0);
  const Index outputs = op.size ? entry(*op.size, axis) : static_cast<Index>(real(size) * factor);
  const double scale = op.scale_factor ? 1 / factor : real(size) / real(outputs);
  Windows windows(outputs);
  for (Index out = 0; out < outputs; ++out) {
    const auto take = [&](double place, double weight) {
      windows[out].emplace_back(std::clamp<Index>(static_cast<Index>(place), 0, size - 1), weight);
    };
    double place = (real(out) + 0.5) * scale - 0.5;
    if (op.align_corners) place = real(out * (size - 1)) / real(std::max<Index>(outputs - 1, 1));
    const double left = std::floor(place);
    if (outputs == size && (op.mode == "nearest" || op.mode.ends_with("linear"))) {
      take(real(out), 1);
    } else if (op.mode.starts_with("nearest")) {
      const float centre = static_cast<float>(out) + (op.mode == "nearest" ? 0 : 0.5F);
      take(std::floor(centre * static_cast<float>(scale)), 1);
    } else if (op.mode == "bicubic") {
      for (const double step : {-1, 0, 1, 2}) take(left + step, cubic(place - left - step));
    } else {
      for (const double step : {0, 1}) take(left + step, 1 - std::abs(place - left - step));
    }
  }
  return windows;
}

Results interpolate(const Op& op, const Operands& operands) {
  const Array& x = *operands[0];
  const auto params = op.as<ops::Interpolate>();
  const Index axes = x.rank() - 2;
  return apply_windows(x, axes == 2 ? resampling(params, x.shape[2], 0) : Windows{{{0, 1}}},
                       resampling(params, x.shape.back(), axes - 1), axes);
}

/// One axis at a time.
Results pad(const Op& op, const Operands& operands) {
  const auto [margins, mode, value] = op.as<ops::Pad>();
  Array x = *operands[0];
  for (Index pair = 0; 2 * pair < std::ssize(margins); ++pair) {
    const Index axis = x.rank() - 1 - pair;
    const Index size = x.shape[axis];
    const Index before = margins[2 * pair].value();
    Sizes shape = x.shape;
    shape[axis] += before + margins[2 * pair + 1].value();
    const Index inner = count({shape.begin() + axis + 1, shape.end()});
    Array y(x.dtype, shape);
    for (Index i = 0; i < y.size(); ++i) {
      Index place = i / inner % shape[axis] - before;
      if (mode == "reflect") place = size - 1 - std::abs(size - 1 - std::abs(place));
      if (mode == "replicate") place = std::clamp<Index>(place, 0, size - 1);
      if (mode == "circular") place = (place + size) % size;
      if (place < 0 || place >= size) {
        y.set(i, value);
      } else {
        y.take(i, x, (i / inner / shape[axis] * size + place) * inner + i % inner);
      }
    }
    x = std::move(y);
  }
  return only(std::move(x));
}

}  // namespace

References vision_references() {
  return {{"conv1d", {convolve}},
          {"conv2d", {convolve}},
          {"conv_transpose2d", {convolve}},
          {"batch_norm", {batch_norm}},
          {"group_norm", {group_norm}},
          {"max_pool2d", {pool, true}},
          {"avg_pool2d", {pool}},
          {"adaptive_max_pool2d", {pool, true}},
          {"adaptive_avg_pool2d", {pool}},
          {"interpolate", {interpolate}},
          {"pad", {pad, true}}};
}

}  // namespace runner::test
