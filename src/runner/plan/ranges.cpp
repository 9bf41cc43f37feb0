#include "src/runner/plan/ranges.h"

#include <algorithm>
#include <functional>
#include <set>

#include "runner/ops.h"
#include "src/base/arithmetic.h"
#include "src/base/buckets.h"
#include "src/core/dim_bounds.h"
#include "src/ops/fused/convolution.h"
#include "src/runner/plan/placement.h"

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

/// Drops the small values of the longest axes, which kernels treat alike, until few enough
/// combinations are left.
void thin_out(std::vector<std::pair<std::string, Values>>& axes) {
  constexpr double most_combinations = 4096;
  for (;;) {
    double combinations = 1;
    Values* longest = nullptr;
    for (auto& [name, values] : axes) {
      combinations *= static_cast<double>(values.size());
      if (longest == nullptr || values.size() > longest->size()) longest = &values;
    }
    if (longest == nullptr || combinations <= most_combinations) return;
    longest->erase(std::prev(longest->end(), longest->size() > 2 ? 2 : 1));
  }
}

/// Just below the size at which a sum of convolutions is fused, one more result is stored.
std::int64_t bytes_before_fusing(const FlatGraph& graph, const DimRanges& ranges) {
  constexpr std::int64_t least = ops::ConvSum::least_results;
  const auto reaches_it = [&](const FlatNode& node) {
    if (node.op.name != ops::ConvSum::name) return false;
    std::int64_t most = 1;
    bool varies = false;
    for (const Dim& size : graph.values[node.outputs[0]].type.shape) {
      const DimBounds bounds = bounds_of(size, ranges);
      most = checked_multiply(most, std::max<std::int64_t>(bounds.greatest, 0));
      varies = varies || bounds.least != bounds.greatest;
    }
    return varies && most >= least;
  };
  return std::ranges::any_of(graph.nodes, reaches_it) ? 2 * least + 2 * guard_bytes : 0;
}

}  // namespace

std::vector<DimValues> sample_points(const DimRanges& ranges, bool every_bucket) {
  std::vector<std::pair<std::string, Values>> axes;
  std::vector<DimValues> points(1);
  DimRanges varying;
  for (const auto& [name, range] : ranges) {
    if (range.least == range.greatest) {
      points[0][name] = range.least;
    } else {
      varying.emplace(name, range);
      axes.emplace_back(name, coarse_values(range));
    }
  }
  thin_out(axes);
  for (const auto& [name, values] : axes) {
    std::vector<DimValues> product;
    for (const DimValues& point : points) {
      for (const std::int64_t value : values) product.emplace_back(point)[name] = value;
    }
    points = std::move(product);
  }
  // Then each dimension finely, with the others at their greatest, and each of them at its least.
  std::vector<DimValues> bases{points.front()};
  for (const auto& [name, range] : varying) {
    bases.emplace_back(DimValues(bases.front()))[name] = range.least;
  }
  std::set<std::string> seen;
  for (const DimValues& point : points) seen.insert(to_string(point));
  for (const DimValues& base : bases) {
    for (const auto& [name, range] : varying) {
      for (const std::int64_t value : fine_values(range, every_bucket)) {
        DimValues point = base;
        point[name] = value;
        if (seen.insert(to_string(point)).second) points.push_back(std::move(point));
      }
    }
  }
  return points;
}

std::size_t bytes_that_samples_may_miss(const FlatGraph& graph, const DimRanges& ranges) {
  // Whether a view needs a copy can turn on a bound that moves apart from the size that it cuts.
  std::vector<bool> may_be_copied(graph.values.size());
  for (const FlatNode& node : graph.nodes) {
    if (node.entry == nullptr || !node.entry->def.view) continue;
    const bool cuts = node.dynamic_params && node.op.name != ops::Reshape::name;
    for (const ValueId id : node.outputs) may_be_copied[id] = cuts || may_be_copied[node.inputs[0]];
  }
  std::int64_t total = bytes_before_fusing(graph, ranges);
  for (std::size_t id = 0; id < graph.values.size(); ++id) {
    const FlatValue& value = graph.values[id];
    if (value.kind != GraphData::Kind::result) continue;
    auto bytes = static_cast<std::int64_t>(size_of(value.type.dtype));
    bool regular = !may_be_copied[id];
    for (const Dim& size : value.type.shape) {
      const DimBounds bounds = bounds_of(size, ranges);
      bytes = checked_multiply(bytes, std::max<std::int64_t>(bounds.greatest, 0));
      regular = regular && bounds.rising;
    }
    if (!regular)
      total =
          checked_add(total, round_up<std::int64_t>(bytes, Workspace::alignment) + 2 * guard_bytes);
  }
  return total;
}

std::string to_string(const DimValues& dims) {
  std::vector<std::string> words;
  for (const auto& [name, value] : dims) words.push_back(text("{}={}", name, value));
  return join(words);
}

bool contains(const DimRanges& ranges, const DimValues& dims) {
  return std::all_of(ranges.begin(), ranges.end(), [&](const auto& entry) {
    const std::int64_t value = dims.at(entry.first).value();
    return value >= entry.second.least && value <= entry.second.greatest;
  });
}

}  // namespace runner
