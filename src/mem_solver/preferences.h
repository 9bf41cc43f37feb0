#pragma once

#include <cstdint>
#include <vector>

#include "src/mem_solver/problem.h"
#include "src/mem_solver/skyline.h"

namespace runner::mem {

/// Which section the search decides next, and which item it tries there first. No one rule suits
/// every problem, so each restart draws new ones, and shifts them towards what has been failing.
class Preferences {
 public:
  Preferences(const Problem& problem, Units capacity, std::uint64_t seed);

  void redraw();

  /// Notes that the items left in a section did not fit.
  Work blame(Section section, const Skyline& skyline);

  /// The section with the least score is decided first.
  [[nodiscard]] double score(Section section, int options, Units floor, Units slack) const {
    const double height = static_cast<double>(floor) * per_capacity_;
    const double room = static_cast<double>(slack) * per_capacity_;
    switch (rule_) {
      case Rule::fewest_options:
        return options * (1 + 8 * room) / weights_[section];
      case Rule::lowest:
        return 1e6 * height + options / weights_[section];
      case Rule::tightest:
        return (room + 0.02) / weights_[section];
      case Rule::low_with_few_options:
        break;
    }
    return options * (height + 0.05) / weights_[section];
  }

  /// The item of most merit is tried first. `flush_edges` counts how well it matches its valley.
  [[nodiscard]] double merit(Index item, int flush_edges) const {
    return priorities_[item] + flush_bonus_ * flush_edges;
  }

  /// A strict order in which only identical items tie. It holds until the next redraw.
  [[nodiscard]] bool goes_below(Index a, Index b) const {
    if (priorities_[a] != priorities_[b]) return priorities_[a] > priorities_[b];
    return problem_.items[a].size > problem_.items[b].size;
  }

  /// The same number for identical items, and a different one for any others.
  [[nodiscard]] Index kind(Index item) const { return kinds_[item]; }

 private:
  enum class Rule { fewest_options, lowest, tightest, low_with_few_options };

  const Problem& problem_;
  double per_capacity_;
  std::uint64_t state_;
  Rule rule_ = Rule::fewest_options;
  double flush_bonus_ = 0;
  std::vector<Index> kinds_;
  std::vector<double> weights_;     ///< By section: one, plus its recent failures.
  std::vector<double> priorities_;  ///< By item.
  std::vector<double> urgencies_;   ///< By item: its share in the failures of recent runs.
  std::vector<Work> stranded_;      ///< By item: the failures of this run that left it unplaced.
  Work failures_ = 0;
};

}  // namespace runner::mem
