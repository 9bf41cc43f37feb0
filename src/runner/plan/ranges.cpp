#include "runner/plan/ranges.h"

#include <algorithm>
#include <functional>
#include <set>

#include "base/arithmetic.h"
#include "base/buckets.h"
#include "runner/values/dim_bounds.h"

namespace runner {
namespace {

using Values = std::set<std::int64_t, std::greater<>>;

/// The ends of the range and the powers of two in it.
Values coarse_values(const DimRange& range) {
  Values values{range.least, range.greatest};
  for (std::int64_t power = 1; power <= range.greatest && power < INT64_MAX / 2; power *= 2) {
    if (power >= range.least) values.insert(power);
  }
  return values;
}

/// With the far side of each power of two, and the points halfway or else every bucket.
Values fine_values(const DimRange& range, bool every_bucket) {
  Values values = coarse_values(range);
  const auto add = [&](std::int64_t value) {
    if (value >= range.least && value <= range.greatest) values.insert(value);
  };
  add(range.greatest - 1);
  for (std::int64_t power = 1; power <= range.greatest && power < INT64_MAX / 4; power *= 2) {
    add(power + 1);
    add(power + power / 2);
    for (std::int64_t size = power; every_bucket && size < 2 * power; size = fine_bucket(size + 1))
      add(size);
  }
  return values;
}

}  // namespace

std::vector<DimValues> sample_points(const DimRanges& ranges, bool every_bucket) {
  constexpr std::size_t most_combinations = 512;
  std::vector<DimValues> points(1);
  for (const auto& [name, range] : ranges) {
    Values values = coarse_values(range);
    if (points.size() * values.size() > most_combinations) values = {range.greatest};
    std::vector<DimValues> product;
    for (const DimValues& point : points) {
      for (const std::int64_t value : values) product.emplace_back(point)[name] = value;
    }
    points = std::move(product);
  }
  // Then each dimension finely, with the others at both ends.
  for (const DimValues& end : {DimValues(points.front()), DimValues(points.back())}) {
    for (const auto& [name, range] : ranges) {
      for (const std::int64_t value : fine_values(range, every_bucket)) {
        DimValues point = end;
        point[name] = value;
        if (std::find(points.begin(), points.end(), point) == points.end()) points.push_back(point);
      }
    }
  }
  return points;
}

std::size_t bytes_that_may_shrink(const FlatGraph& graph, const DimRanges& ranges) {
  std::int64_t total = 0;
  for (const FlatValue& value : graph.values) {
    if (value.kind != GraphData::Kind::result) continue;
    auto bytes = static_cast<std::int64_t>(size_of(value.type.dtype));
    bool rising = true;
    for (const Dim& size : value.type.shape) {
      const DimBounds bounds = bounds_of(size, ranges);
      bytes = checked_multiply(bytes, std::max<std::int64_t>(bounds.greatest, 0));
      rising = rising && bounds.rising;
    }
    if (!rising) total = checked_add(total, round_up<std::int64_t>(bytes, Workspace::alignment));
  }
  return total;
}

bool contains(const DimRanges& ranges, const DimValues& dims) {
  return std::all_of(ranges.begin(), ranges.end(), [&](const auto& entry) {
    const std::int64_t value = dims.at(entry.first).value();
    return value >= entry.second.least && value <= entry.second.greatest;
  });
}

}  // namespace runner
