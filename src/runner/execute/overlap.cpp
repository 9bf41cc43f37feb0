#include "src/runner/execute/overlap.h"

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <numeric>
#include <vector>

namespace runner {
namespace {

using Pair = std::optional<std::pair<const Extent*, const Extent*>>;

std::uintptr_t end_of(const Extent& extent) { return extent.begin + extent.bytes; }

/// Whether some multiples of the steps, each from 0 up to its bound, add up to a given sum.
class Sums {
 public:
  void allow(std::int64_t step, std::int64_t most) {
    if (step > 0 && most > 0) terms_[step] += most;
  }

  /// Views of one array share their strides, and take a few trials. If other layouts take too many,
  /// the answer is yes, which refuses them.
  bool reach(std::int64_t sum) { return reach(terms_.begin(), sum); }

 private:
  using Terms = std::map<std::int64_t, std::int64_t, std::greater<>>;

  bool reach(Terms::const_iterator term, std::int64_t sum) {
    if (term == terms_.end()) return sum == 0;
    std::int64_t rest = 0;
    std::int64_t divisor = term->first;
    for (auto later = std::next(term); later != terms_.end(); ++later) {
      rest += later->first * later->second;
      divisor = std::gcd(divisor, later->first);
    }
    if (sum % divisor != 0) return false;
    const auto [step, most] = *term;
    for (std::int64_t count = std::min(most, sum / step); count >= 0 && sum - count * step <= rest;
         --count) {
      if (--trials_left_ < 0 || reach(std::next(term), sum - count * step)) return true;
    }
    return false;
  }

  Terms terms_;
  std::int64_t trials_left_ = 1 << 22;
};

/// Counts up from the first byte of `a` and down from the last of `b`, to see whether they meet.
bool share_a_byte(const Extent& a, const Extent& b) {
  if (a.begin >= end_of(b) || b.begin >= end_of(a)) return false;
  Sums sums;
  for (const TensorDesc* desc : {a.with_gaps, b.with_gaps}) {
    const auto element = static_cast<std::int64_t>(size_of(desc->dtype));
    sums.allow(1, element - 1);
    for (std::size_t axis = 0; axis < desc->rank(); ++axis) {
      if (desc->shape[axis] > 1) sums.allow(desc->strides[axis] * element, desc->shape[axis] - 1);
    }
  }
  return sums.reach(static_cast<std::int64_t>(end_of(b) - 1 - a.begin));
}

/// The greatest stride in bytes, and how many bytes one slice along that axis spans.
std::pair<std::size_t, std::size_t> period_and_width(const Extent& extent) {
  const TensorDesc& desc = *extent.with_gaps;
  std::pair<std::size_t, std::size_t> result{0, extent.bytes};
  for (std::size_t axis = 0; axis < desc.rank(); ++axis) {
    const std::size_t stride = desc.strides[axis] * size_of(desc.dtype);
    if (desc.shape[axis] > 1 && stride > result.first) {
      result = {stride, extent.bytes - (desc.shape[axis] - 1) * stride};
    }
  }
  return result;
}

/// Among extents with gaps whose ranges interleave. Modulo their common period each is one short
/// interval, like a column of a matrix, and only those whose intervals meet need be compared.
Pair overlap_among(std::span<const Extent* const> group) {
  std::size_t period = 0;
  for (const Extent* extent : group) period = std::gcd(period, period_and_width(*extent).first);
  period = std::max<std::size_t>(period, 1);
  struct Interval {
    std::size_t begin;
    std::size_t end;
    const Extent* extent;
  };
  std::vector<Interval> intervals;
  for (const Extent* extent : group) {
    const std::size_t begin = extent->begin % period;
    const std::size_t end = begin + period_and_width(*extent).second;
    intervals.push_back({begin, end, extent});
    if (end > period) intervals.push_back({0, end - period, extent});
  }
  std::ranges::sort(intervals, {}, &Interval::begin);
  std::array<std::vector<Interval>, 2> open;  // Those that are only read, and those written.
  for (const Interval& next : intervals) {
    for (std::size_t kind = next.extent->written ? 0 : 1; kind < open.size(); ++kind) {
      std::erase_if(open.at(kind), [&](const Interval& own) { return own.end <= next.begin; });
      for (const Interval& rival : open.at(kind)) {
        if (rival.extent != next.extent && share_a_byte(*rival.extent, *next.extent)) {
          return std::pair(rival.extent, next.extent);
        }
      }
    }
    open.at(next.extent->written ? 1 : 0).push_back(next);
  }
  return std::nullopt;
}

Pair overlap_of_two_with_gaps(std::vector<const Extent*> sorted) {
  std::erase_if(sorted, [](const Extent* extent) { return extent->with_gaps == nullptr; });
  for (auto first = sorted.begin(); first != sorted.end();) {
    auto last = first + 1;
    for (auto end = end_of(**first); last != sorted.end() && (*last)->begin < end; ++last) {
      end = std::max(end, end_of(**last));
    }
    if (const Pair found = last - first > 1 ? overlap_among({first, last}) : Pair()) return found;
    first = last;
  }
  return std::nullopt;
}

/// For any other pair the ranges decide, so of the earlier extents of each kind, only the one that
/// ends last matters.
Pair overlap_of_ranges(const std::vector<const Extent*>& sorted) {
  std::array<const Extent*, 4> ends_last{};
  for (const Extent* next : sorted) {
    for (const Extent* rival : ends_last) {
      if (rival != nullptr && next->begin < end_of(*rival) && (rival->written || next->written) &&
          (rival->with_gaps == nullptr || next->with_gaps == nullptr)) {
        return std::pair(rival, next);
      }
    }
    const Extent*& last =
        ends_last.at((next->written ? 2 : 0) + (next->with_gaps != nullptr ? 1 : 0));
    if (last == nullptr || end_of(*next) > end_of(*last)) last = next;
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::pair<std::size_t, std::size_t>> find_overlap(std::span<const Extent> extents) {
  std::vector<const Extent*> sorted;
  sorted.reserve(extents.size());
  for (const Extent& extent : extents) {
    if (extent.bytes > 0) sorted.push_back(&extent);
  }
  std::ranges::sort(sorted, {}, [](const Extent* own) { return std::pair(own->begin, own); });
  Pair found = overlap_of_ranges(sorted);
  if (!found) found = overlap_of_two_with_gaps(std::move(sorted));
  if (!found) return std::nullopt;
  auto [written, other] = *found;
  if (!written->written || (other->written && other < written)) std::swap(written, other);
  return std::pair<std::size_t, std::size_t>(written - extents.data(), other - extents.data());
}

}  // namespace runner
