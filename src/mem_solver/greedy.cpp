#include "src/mem_solver/greedy.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <unordered_set>

#include "src/mem_solver/chance.h"
#include "src/mem_solver/occupancy.h"

namespace runner::mem {
namespace {

constexpr Work sort_work_per_item = 50;
constexpr std::size_t few_sizes = 128;
constexpr int lots = 48;
constexpr double size_blur = 6;  ///< The logarithm of the greatest factor.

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

/// By size, blurred by a chance factor that items of one size and span share, so that equal layers
/// are all treated alike: an order that suits one of them suits them all.
Order by_lot(const Problem& problem, std::uint64_t lot) {
  std::vector<double> keys;
  keys.reserve(problem.items.size());
  for (const Item& item : problem.items) {
    const double blur = size_blur * fraction(mix(mix(lot) + item.size) + item.span());
    const bool lasting = item.span() > problem.sections() / 2;
    keys.push_back(lasting ? 64.0 + item.span() : std::log(item.size) + blur);
  }
  Order order = by_time(problem);
  std::ranges::stable_sort(order, std::greater(), [&](Index i) { return keys[i]; });
  return order;
}

/// Few distinct sizes are the mark of equal layers. With many, a lucky order is too unlikely.
bool repeats_itself(const Problem& problem) {
  const std::size_t few = std::min(problem.items.size() / 4, few_sizes);
  std::unordered_set<Units> sizes;
  return std::ranges::all_of(problem.items, [&](const Item& item) {
    sizes.insert(item.size);
    return sizes.size() <= few;
  });
}

std::optional<Placement> place_in_order(const Problem& problem, const Order& order,
                                        Occupancy& occupancy, Budget& budget) {
  Placement placement{.offsets = std::vector<Units>(order.size())};
  occupancy.clear();
  for (Index i : order) {
    if (budget.spent()) return std::nullopt;
    placement.offsets[i] = occupancy.place(problem.items[i]);
    placement.height = std::max(placement.height, placement.offsets[i] + problem.items[i].size);
    budget.spend(occupancy.take_work());
  }
  return placement;
}

/// Moves the items that ended above the lower bound to the front, behind only those that live
/// throughout. In a graph of equal layers, that corrects one mistake in every layer at once.
void promote_overhang(const Problem& problem, const Placement& placement, Order& order) {
  std::ranges::stable_partition(order, [&](Index i) {
    const Item& item = problem.items[i];
    return item.span() == problem.sections() ||
           placement.offsets[i] + item.size > problem.lower_bound;
  });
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
  Budget unlimited(std::numeric_limits<Work>::max());
  return *place_in_order(problem, by_time(problem), occupancy, unlimited);
}

Placement place_greedy(const Problem& problem, Budget& budget) {
  Occupancy occupancy(problem);
  Placement best{.offsets = {}, .height = std::numeric_limits<Units>::max()};
  const auto go_on = [&] { return best.height > problem.lower_bound && !budget.spent(); };
  const auto attempt = [&](Order order, int repairs) {
    budget.spend(sort_work_per_item * problem.count());
    for (int pass = 0; pass <= repairs && go_on(); ++pass) {
      auto placement = place_in_order(problem, order, occupancy, budget);
      if (!placement) return;
      if (pass < repairs && placement->height > problem.lower_bound) {
        promote_overhang(problem, *placement, order);
      }
      if (placement->height < best.height) best = std::move(*placement);
    }
  };
  attempt(by_size(problem), 2);
  if (go_on()) attempt(by_area(problem), 1);
  if (go_on()) attempt(by_span(problem), 0);
  if (go_on()) attempt(by_time(problem), 0);
  if (go_on() && repeats_itself(problem)) {
    for (int lot = 0; lot < lots && go_on() && !problem.is_close(best.height); ++lot) {
      attempt(by_lot(problem, lot), 0);
    }
  }
  if (problem.is_close(best.height)) return best;
  Placement swept = place_best_fit(problem);
  return std::move(best.height <= swept.height ? best : swept);
}

}  // namespace runner::mem
