#include "src/mem_solver/preferences.h"

#include <array>
#include <cmath>
#include <numeric>
#include <tuple>

#include "src/mem_solver/chance.h"

namespace runner::mem {
namespace {

constexpr double weight_decay = 0.9;
constexpr double urgency_decay = 0.99;
constexpr double urgency_gain = 0.3;
constexpr double noise_share = 0.5;

/// An item's priority is the logarithm of span * size^exponent: from longest first to largest area.
constexpr std::array size_exponents = {0.01, 0.01, 0.3, 1.0};
constexpr std::array flush_bonuses = {0.3, 1.0, 1.0, 3.0};

/// For each item, the last one that is identical to it.
std::vector<Index> find_kinds(const std::vector<Item>& items) {
  const auto shape = [&](Index i) { return std::tie(items[i].first, items[i].end, items[i].size); };
  std::vector<Index> order(items.size());
  std::iota(order.rbegin(), order.rend(), 0);
  std::ranges::stable_sort(order, std::greater(), shape);
  std::vector<Index> kinds(items.size());
  for (std::size_t i = 0; i < order.size(); ++i) {
    const bool repeats = i > 0 && shape(order[i]) == shape(order[i - 1]);
    kinds[order[i]] = repeats ? kinds[order[i - 1]] : order[i];
  }
  return kinds;
}

}  // namespace

Preferences::Preferences(const Problem& problem, Units capacity, std::uint64_t seed)
    : problem_(problem),
      per_capacity_(1 / (static_cast<double>(capacity) + 1)),
      state_(seed),
      kinds_(find_kinds(problem.items)),
      weights_(problem.sections(), 1),
      priorities_(problem.count()),
      urgencies_(problem.count()),
      stranded_(problem.count()) {}

void Preferences::redraw() {
  state_ = mix(state_);
  rule_ = static_cast<Rule>(state_ % 4);
  flush_bonus_ = flush_bonuses[(state_ >> 8) % flush_bonuses.size()];
  const double exponent = size_exponents[(state_ >> 16) % size_exponents.size()];
  for (double& weight : weights_) weight = 1 + (weight - 1) * weight_decay;
  for (Index i = 0; i < problem_.count(); ++i) {
    const Item& item = problem_.items[i];
    const double share = static_cast<double>(stranded_[i]) / static_cast<double>(failures_ + 1);
    urgencies_[i] = urgencies_[i] * urgency_decay + urgency_gain * share;
    stranded_[i] = 0;
    const double noise = fraction(state_ + i);
    priorities_[i] = std::log(item.span()) + exponent * std::log(item.size) + urgencies_[i] +
                     noise_share * noise;
  }
  for (Index i = 0; i < problem_.count(); ++i) priorities_[i] = priorities_[kinds_[i]];
  failures_ = 0;
}

Work Preferences::blame(Section section, const Skyline& skyline) {
  weights_[section] += 1;
  ++failures_;
  Index i = 0;
  for (; i < problem_.count() && problem_.items[i].first <= section; ++i) {
    const bool reaches = problem_.items[i].end > section;
    const bool open = skyline.offsets()[i] == Skyline::no_offset;
    stranded_[i] += reaches & open;
  }
  return i;
}

}  // namespace runner::mem
