#include "src/mem_solver/problem.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "src/base/format.h"

namespace runner::mem {
namespace {

constexpr Bytes max_total = (Bytes{1} << 62) - 1;
constexpr std::size_t max_buffers = std::size_t{1} << 28;

Bytes round_up(Bytes size, Bytes alignment) {
  if ((alignment & (alignment - 1)) == 0) return (size + alignment - 1) & -alignment;
  return (size + alignment - 1) / alignment * alignment;
}

void check(std::span<const Buffer> buffers, Bytes alignment) {
  if (alignment < 1 || alignment > max_total) {
    fail(Code::argument, "memory solver: alignment {} must be at least 1 and below 2^62",
         alignment);
  }
  if (buffers.size() > max_buffers) {
    fail(Code::limit, "memory solver: {} buffers exceed the limit of {}", buffers.size(),
         max_buffers);
  }
  Bytes total = 0;
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    const auto& [lower, upper, size] = buffers[i];
    if (upper <= lower) {
      fail(Code::argument, "memory solver: buffer {}: upper {} must be greater than lower {}", i,
           upper, lower);
    }
    if (size < 0) fail(Code::argument, "memory solver: buffer {}: size {} is negative", i, size);
    if (size > max_total || round_up(size, alignment) > max_total - total) {
      fail(Code::limit,
           "memory solver: buffer {}: size {} overflows the total, which must stay below 2^62", i,
           size);
    }
    total += round_up(size, alignment);
  }
}

/// Gives each item small integers that are ordered as its buffer's times, and returns their range.
Section rank_times(std::span<const Buffer> buffers, std::span<const Index> source,
                   std::span<Item> items) {
  Time least = std::numeric_limits<Time>::max();
  Time most = std::numeric_limits<Time>::min();
  for (Index i : source) {
    least = std::min(least, buffers[i].lower);
    most = std::max(most, buffers[i].upper);
  }
  const auto assign = [&](auto rank) {
    for (std::size_t i = 0; i < items.size(); ++i) {
      items[i].first = static_cast<Section>(rank(buffers[source[i]].lower));
      items[i].end = static_cast<Section>(rank(buffers[source[i]].upper));
    }
    return static_cast<Section>(rank(most) + 1);
  };
  // A planner's times are node numbers, which need no sort.
  if (static_cast<std::uint64_t>(most) - static_cast<std::uint64_t>(least) <= 4 * items.size()) {
    return assign([&](Time time) { return time - least; });
  }
  std::vector<Time> times;
  times.reserve(2 * items.size());
  for (Index i : source) times.insert(times.end(), {buffers[i].lower, buffers[i].upper});
  std::ranges::sort(times);
  return assign([&](Time time) { return std::ranges::lower_bound(times, time) - times.begin(); });
}

/// Turns ranks into sections and returns their number. Only the first death after a birth closes
/// a section: the buffers live at any other moment are a subset of some section's.
Section merge_ranks(std::span<Item> items, Section ranks) {
  struct Moment {
    bool birth = false;
    bool death = false;
    Section section = 0;
  };
  std::vector<Moment> moments(ranks);
  for (const Item& item : items) moments[item.first].birth = moments[item.end].death = true;
  Section closed = 0;
  bool open = false;
  for (Moment& moment : moments) {
    closed += moment.death && open;
    open = moment.birth || (open && !moment.death);
    moment.section = closed;
  }
  for (Item& item : items) {
    item.first = moments[item.first].section;
    item.end = moments[item.end].section;
  }
  return closed;
}

void sort_by_first(Problem& problem, Section sections) {
  if (std::ranges::is_sorted(problem.items, {}, &Item::first)) return;
  std::vector<Index> next(sections + 1);
  for (const Item& item : problem.items) ++next[item.first + 1];
  std::partial_sum(next.begin(), next.end(), next.begin());
  const std::vector<Item> items = problem.items;
  const std::vector<Index> source = problem.source;
  for (std::size_t i = 0; i < items.size(); ++i) {
    const Index to = next[items[i].first]++;
    problem.items[to] = items[i];
    problem.source[to] = source[i];
  }
}

}  // namespace

Problem normalize(std::span<const Buffer> buffers, Bytes alignment) {
  check(buffers, alignment);
  Problem problem;
  problem.items.reserve(buffers.size());
  problem.source.reserve(buffers.size());
  Bytes unit = 0;
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    const Bytes size = round_up(buffers[i].size, alignment);
    if (size == 0) continue;
    if (unit == 0 || size % unit != 0) unit = std::gcd(unit, size);
    problem.items.push_back({.size = size});
    problem.source.push_back(static_cast<Index>(i));
  }
  if (problem.items.empty()) return problem;

  // Every offset that the solver tries is a sum of sizes, so it is a multiple of the unit too.
  problem.unit = unit;
  const Section ranks = rank_times(buffers, problem.source, problem.items);
  const Section sections = merge_ranks(problem.items, ranks);
  sort_by_first(problem, sections);

  problem.load.resize(sections + 1);
  for (Item& item : problem.items) {
    item.size /= unit;
    problem.load[item.first] += item.size;
    problem.load[item.end] -= item.size;
  }
  problem.load.pop_back();
  std::partial_sum(problem.load.begin(), problem.load.end(), problem.load.begin());
  problem.lower_bound = std::ranges::max(problem.load);
  return problem;
}

}  // namespace runner::mem
