#include <algorithm>
#include <cmath>

#include "ops/reference/reference.h"
#include "runner/ops.h"

namespace runner::test {
namespace {

/// Pixels along one axis, with their weights.
using Taps = std::vector<std::pair<Index, double>>;

double cubic(double distance) {
  const double a = -0.75;
  const double d = std::abs(distance);
  return d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : ((a * d - 5 * a) * d + 8 * a) * d - 4 * a;
}

Taps grid_taps(const ops::GridSample& op, double coordinate, Index pixels) {
  const auto last = static_cast<double>(pixels - 1);
  const double margin = op.align_corners ? 0 : 0.5;
  const auto padded = [&](double place) {
    while (op.padding_mode == "reflection" && last + margin > 0 &&
           (place < -margin || place > last + margin))
      place = 2 * (place < 0 ? -margin : last + margin) - place;
    return op.padding_mode == "zeros" ? place : std::clamp(place, 0., last);
  };
  const double place = (coordinate + 1) / 2 * (last + 2 * margin) - margin;
  Taps taps;
  const auto add = [&](double pixel, double weight) {
    if (pixel >= 0 && pixel <= last) taps.emplace_back(static_cast<Index>(pixel), weight);
  };
  if (op.mode == "bicubic") {
    for (const double step : {-1, 0, 1, 2})
      add(padded(std::floor(place) + step), cubic(std::floor(place) + step - place));
  } else if (const double own = padded(place); op.mode == "nearest") {
    add(std::nearbyint(own), 1);
  } else {
    add(std::floor(own), 1 - (own - std::floor(own)));
    add(std::floor(own) + 1, own - std::floor(own));
  }
  return taps;
}

/// The taps of two neighbouring axes as those of one.
Taps crossed(const Taps& outer, const Taps& inner, Index inner_size) {
  Taps taps;
  for (const auto& [i, a] : outer) {
    for (const auto& [j, b] : inner) taps.emplace_back(i * inner_size + j, a * b);
  }
  return taps;
}

Results grid_sample(const Op& op, const Operands& x) {
  const Array& grid = *x[1];
  const Index axes = grid.shape.back();
  Sizes shape = x[0]->shape;
  std::copy_n(grid.shape.begin() + 1, axes, shape.begin() + 2);
  Array y(x[0]->dtype, shape);
  const Index places = count({shape.begin() + 2, shape.end()});
  for (Index i = 0; i < y.size(); ++i) {
    const Index point = i / places / shape[1] * places + i % places;
    Taps taps{{i / places, 1}};
    for (Index axis = 0; axis < axes; ++axis) {
      const Index size = x[0]->shape[axis + 2];
      const double coordinate = grid[(point + 1) * axes - 1 - axis];
      taps = crossed(taps, grid_taps(op.as<ops::GridSample>(), coordinate, size), size);
    }
    for (const auto& [place, weight] : taps) y.reals[i] += weight * (*x[0])[place];
  }
  return only(std::move(y));
}

/// The samples of one bin along one axis. Those outside the image have no weight.
std::vector<Taps> bin_samples(const ops::RoiAlign& op, double from, double to, Index bin,
                              Index bins, Index pixels) {
  const double length = (to - from) * op.spatial_scale;
  const double size = (op.aligned ? length : std::max(length, 1.)) / static_cast<double>(bins);
  const double samples =
      op.sampling_ratio > 0 ? static_cast<double>(op.sampling_ratio) : std::ceil(size);
  std::vector<Taps> all;
  for (int i = 0; i < samples; ++i) {
    const double place = from * op.spatial_scale - (op.aligned ? 0.5 : 0) +
                         (static_cast<double>(bin) + (i + 0.5) / samples) * size;
    const double inside = place >= -1 && place <= static_cast<double>(pixels) ? 1 : 0;
    const double own = std::clamp(place, 0., static_cast<double>(pixels - 1));
    const auto low = static_cast<Index>(own);
    const double t = own - std::floor(own);
    all.push_back({{low, inside * (1 - t)}, {std::min(low + 1, pixels - 1), inside * t}});
  }
  return all;
}

Results roi_align(const Op& op, const Operands& x) {
  const auto params = op.as<ops::RoiAlign>();
  const Sizes& in = x[0]->shape;
  const Index height = params.output_size.front();
  const Index width = params.output_size.back();
  Array y(x[0]->dtype, {x[1]->shape[0], in[1], height, width});
  for (Index i = 0; i < y.size(); ++i) {
    const double* box = &x[1]->reals[i / (in[1] * height * width) * 5];
    if (box[0] < 0 || box[0] >= static_cast<double>(in[0])) continue;
    const Taps plane{{static_cast<Index>(box[0]) * in[1] + i / (height * width) % in[1], 1}};
    std::vector<double> terms;
    for (const Taps& row : bin_samples(params, box[2], box[4], i / width % height, height, in[2])) {
      for (const Taps& column : bin_samples(params, box[1], box[3], i % width, width, in[3])) {
        for (const auto& [place, weight] : crossed(crossed(plane, row, in[2]), column, in[3]))
          terms.push_back(weight * (*x[0])[place]);
      }
    }
    for (const double term : terms) y.reals[i] += term * 4 / static_cast<double>(terms.size());
    if (params.mode == "max" && !terms.empty()) y.reals[i] = std::ranges::max(terms);
  }
  return only(std::move(y));
}

double intersection_over_union(const double* a, const double* b) {
  double shared = 1;
  for (const int axis : {0, 1})
    shared *= std::max(std::min(a[axis + 2], b[axis + 2]) - std::max(a[axis], b[axis]), 0.);
  return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared);
}

Results nms(const Op& /*op*/, const Operands& x) {
  const Index length = x[0]->shape[1];
  const auto bound = [&](std::size_t operand, Index i) {
    const Array* given = optional_operand(x, operand);
    return given == nullptr ? length : std::min(given->integers[i], length);
  };
  Array y(DType::boolean, {x[0]->shape[0], length});
  for (Index list = 0; list < y.shape[0]; ++list) {
    std::vector<const double*> kept;
    for (Index i = 0; i < bound(2, list) && std::ssize(kept) < bound(3, 0); ++i) {
      const double* box = &x[0]->reals[(list * length + i) * 4];
      if (std::ranges::any_of(kept, [&](const double* other) {
            return intersection_over_union(box, other) > (*x[1])[0];
          }))
        continue;
      kept.push_back(box);
      y.integers[list * length + i] = 1;
    }
  }
  return only(std::move(y));
}

}  // namespace

References detection_references() {
  return {{"grid_sample", {grid_sample}}, {"roi_align", {roi_align}}, {"nms", {nms, true}}};
}

}  // namespace runner::test
