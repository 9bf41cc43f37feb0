#pragma once

#include <algorithm>
#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "src/mem_solver/problem.h"

namespace runner::mem {

/// The sections [first, end).
struct Stretch {
  Section first = 0;
  Section end = 0;

  [[nodiscard]] bool meets(Stretch other) const { return first < other.end && other.first < end; }
  [[nodiscard]] Stretch hull(Stretch other) const {
    return {std::min(first, other.first), std::max(end, other.end)};
  }
};

/// Twice the lowest free offset of a section, plus one if it is closed: if no item may start at
/// exactly that offset. A closed section is thus a wall to its open neighbours.
using Level = std::int64_t;

constexpr Level sky = std::numeric_limits<Level>::max();
constexpr Units floor_of(Level level) { return level >> 1; }
constexpr bool is_closed(Level level) { return (level & 1) != 0; }

/// A placement that grows from the bottom up, and can be taken back step by step.
///
///     ####                 ######     An unplaced item that lies within the valley can start on
///     ####     valley      ######     its floor. Any other must clear the lower of its walls.
///     #########_______###########
class Skyline {
 public:
  static constexpr Index no_item = -1;
  static constexpr Units no_offset = -1;

  explicit Skyline(const Problem& problem);

  /// Both need a stretch that is all at one level.
  void place(Index item);
  void raise(Stretch stretch, Level level);

  /// Takes back the latest step, and returns the sections that it had changed.
  Stretch undo();

  [[nodiscard]] Level level(Section s) const { return levels_[s]; }
  [[nodiscard]] Units unplaced_load(Section s) const { return loads_[s]; }
  [[nodiscard]] const std::vector<Units>& offsets() const { return offsets_; }

  /// Whether an unplaced item is live in both `s - 1` and `s`. If none is, what happens on one side
  /// cannot affect the other.
  [[nodiscard]] bool joined(Section s) const { return crossings_[s] > 0; }

  /// The level of the lower neighbour of a stretch; sky if it is joined to neither.
  [[nodiscard]] Level wall(Stretch stretch) const {
    return std::min(joined(stretch.first) ? levels_[stretch.first - 1] : sky,
                    joined(stretch.end) ? levels_[stretch.end] : sky);
  }

  /// A stretch together with the neighbours that it is joined to.
  [[nodiscard]] Stretch with_walls(Stretch stretch) const {
    return {stretch.first - joined(stretch.first), stretch.end + joined(stretch.end)};
  }

  /// The highest item in a section, if it reaches the section's floor.
  [[nodiscard]] Index support(Section s) const { return supports_[s]; }

  /// Visits the unplaced items that lie within a stretch, and returns how many it looked at.
  template <class Visit>
  Work for_each_within(Stretch stretch, Visit visit) const {
    for (Index i = starts_[stretch.first]; i < starts_[stretch.end]; ++i) {
      // One branch rather than two, as neither half is predictable.
      const bool within = items_[i].end <= stretch.end;
      const bool open = offsets_[i] == no_offset;
      if (within & open) visit(i, items_[i]);
    }
    return starts_[stretch.end] - starts_[stretch.first];
  }

 private:
  struct Step {
    Stretch stretch;
    Level level;
    Index item;
    std::size_t saved_supports;
  };

  struct SupportRun {
    Stretch stretch;
    Index item;
  };

  void save(Stretch stretch, Index item);
  void fill(Stretch stretch, Level level, Index support);
  void count(const Item& item, int sign);

  std::span<const Item> items_;
  std::vector<Index> starts_;  ///< The first item that starts in or after each section.
  std::vector<Level> levels_;
  std::vector<Units> loads_;
  std::vector<Index> crossings_;
  std::vector<Index> supports_;
  std::vector<Units> offsets_;
  std::vector<Step> steps_;
  std::vector<SupportRun> saved_supports_;
};

}  // namespace runner::mem
