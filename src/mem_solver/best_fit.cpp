#include <algorithm>
#include <limits>
#include <map>
#include <queue>
#include <set>

#include "src/mem_solver/greedy.h"

namespace runner::mem {
namespace {

/// The free ranges of an arena without an end.
class Gaps {
 public:
  Gaps() { insert(0, std::numeric_limits<Units>::max()); }

  Units take(Units size) {
    const auto [room, offset] = *by_size_.lower_bound({size, 0});
    erase(by_offset_.find(offset));
    if (room > size) insert(offset + size, room - size);
    return offset;
  }

  void give_back(Units offset, Units size) {
    if (const auto above = by_offset_.find(offset + size); above != by_offset_.end()) {
      size += above->second;
      erase(above);
    }
    auto below = by_offset_.lower_bound(offset);
    if (below != by_offset_.begin() &&
        std::prev(below)->first + std::prev(below)->second == offset) {
      --below;
      offset = below->first;
      size += below->second;
      erase(below);
    }
    insert(offset, size);
  }

 private:
  void insert(Units offset, Units size) {
    by_offset_.emplace(offset, size);
    by_size_.emplace(size, offset);
  }

  void erase(std::map<Units, Units>::iterator gap) {
    by_size_.erase({gap->second, gap->first});
    by_offset_.erase(gap);
  }

  std::map<Units, Units> by_offset_;
  std::set<std::pair<Units, Units>> by_size_;
};

}  // namespace

Placement place_best_fit(const Problem& problem) {
  using Death = std::pair<Section, Index>;
  std::priority_queue<Death, std::vector<Death>, std::greater<>> deaths;
  Gaps gaps;
  Placement placement;
  for (Index i = 0; i < problem.count(); ++i) {
    const Item& item = problem.items[i];
    for (; !deaths.empty() && deaths.top().first <= item.first; deaths.pop()) {
      const Index dead = deaths.top().second;
      gaps.give_back(placement.offsets[dead], problem.items[dead].size);
    }
    placement.offsets.push_back(gaps.take(item.size));
    placement.height = std::max(placement.height, placement.offsets.back() + item.size);
    deaths.emplace(item.end, i);
  }
  return placement;
}

}  // namespace runner::mem
