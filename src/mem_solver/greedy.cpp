#include "mem_solver/greedy.h"

#include <algorithm>
#include <numeric>

#include "mem_solver/occupancy.h"

namespace runner::mem {
namespace {

using Order = std::vector<Index>;

Order by_time(const Problem& problem) {
  Order order(problem.items.size());
  std::iota(order.begin(), order.end(), 0);
  return order;
}

/// By falling key, and then by time. Items that live throughout come first: nothing is lost by
/// putting them on the floor.
template <class Key>
Order by_falling(const Problem& problem, Key key) {
  Order order = by_time(problem);
  const auto rest = std::stable_partition(order.begin(), order.end(), [&](Index i) {
    return problem.items[i].span() == problem.sections();
  });
  std::stable_sort(rest, order.end(),
                   [&](Index a, Index b) { return key(problem.items[a]) > key(problem.items[b]); });
  return order;
}

Order by_size(const Problem& problem) {
  return by_falling(problem, [](const Item& item) { return item.size; });
}

Order by_area(const Problem& problem) {
  return by_falling(problem,
                    [](const Item& item) { return static_cast<double>(item.size) * item.span(); });
}

Order by_span(const Problem& problem) {
  return by_falling(problem, [](const Item& item) { return std::pair(item.span(), item.size); });
}

Placement place_in_order(const Problem& problem, const Order& order, Occupancy& occupancy) {
  Placement placement{.offsets = std::vector<Units>(order.size())};
  occupancy.clear();
  for (Index i : order) {
    placement.offsets[i] = occupancy.place(problem.items[i]);
    placement.height = std::max(placement.height, placement.offsets[i] + problem.items[i].size);
  }
  return placement;
}

}  // namespace

Placement place_without_reuse(const Problem& problem) {
  Placement placement;
  for (const Item& item : problem.items) {
    placement.offsets.push_back(placement.height);
    placement.height += item.size;
  }
  return placement;
}

Placement place_first_fit(const Problem& problem) {
  Occupancy occupancy(problem);
  return place_in_order(problem, by_time(problem), occupancy);
}

Placement place_greedy(const Problem& problem, Units target, Work budget) {
  Occupancy occupancy(problem);
  Placement best = place_in_order(problem, by_size(problem), occupancy);
  for (const auto ordering : {by_area, by_span, by_time}) {
    if (best.height <= target || occupancy.work() >= budget) break;
    Placement placement = place_in_order(problem, ordering(problem), occupancy);
    if (placement.height < best.height) best = std::move(placement);
  }
  return best;
}

}  // namespace runner::mem
