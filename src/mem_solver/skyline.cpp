#include "src/mem_solver/skyline.h"

#include <numeric>

namespace runner::mem {

Skyline::Skyline(const Problem& problem)
    : items_(problem.items),
      starts_(problem.sections() + 1),
      levels_(problem.sections()),
      loads_(problem.load),
      crossings_(problem.sections() + 1),
      supports_(problem.sections(), no_item),
      offsets_(problem.count(), no_offset) {
  for (const Item& item : items_) {
    ++starts_[item.first + 1];
    ++crossings_[item.first + 1];
    --crossings_[item.end];
  }
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  std::partial_sum(crossings_.begin(), crossings_.end(), crossings_.begin());
}

void Skyline::place(Index item) {
  const auto& [first, end, size] = items_[item];
  save({first, end}, item);
  offsets_[item] = floor_of(levels_[first]);
  fill({first, end}, levels_[first] + 2 * size, item);
  count(items_[item], -1);
}

void Skyline::raise(Stretch stretch, Level level) {
  save(stretch, no_item);
  fill(stretch, level, no_item);
}

Stretch Skyline::undo() {
  const Step step = steps_.back();
  steps_.pop_back();
  for (; saved_supports_.size() > step.saved_supports; saved_supports_.pop_back()) {
    fill(saved_supports_.back().stretch, step.level, saved_supports_.back().item);
  }
  if (step.item != no_item) {
    offsets_[step.item] = no_offset;
    count(items_[step.item], +1);
  }
  return step.stretch;
}

void Skyline::save(Stretch stretch, Index item) {
  steps_.push_back({stretch, levels_[stretch.first], item, saved_supports_.size()});
  for (Section s = stretch.first; s < stretch.end;) {
    const Section first = s;
    while (s < stretch.end && supports_[s] == supports_[first]) ++s;
    saved_supports_.push_back({{first, s}, supports_[first]});
  }
}

void Skyline::fill(Stretch stretch, Level level, Index support) {
  std::fill(levels_.begin() + stretch.first, levels_.begin() + stretch.end, level);
  std::fill(supports_.begin() + stretch.first, supports_.begin() + stretch.end, support);
}

void Skyline::count(const Item& item, int sign) {
  const auto [first, end, size] = item;
  for (Section s = first; s < end; ++s) loads_[s] += sign * size;
  for (Section s = first + 1; s < end; ++s) crossings_[s] += sign;
}

}  // namespace runner::mem
