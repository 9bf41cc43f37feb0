#pragma once

#include <optional>
#include <vector>

#include "src/mem_solver/budget.h"
#include "src/mem_solver/preferences.h"
#include "src/mem_solver/skyline.h"

namespace runner::mem {

/// The ways to go on from one skyline. If it can be completed at all, one of them leads there.
struct Branch {
  struct Raise {
    Stretch stretch;
    Level level = 0;
  };

  Stretch reason;                             ///< The only sections that this claim depends on.
  std::vector<Index> items = {};              ///< To place, from the last to the first.
  std::optional<Raise> raise = std::nullopt;  ///< To try after the items.
  bool harmless = false;                      ///< One step, which cannot turn a fit into a misfit.
};

/// The rules of the exact search.
///
/// If anything fits, so does a placement with the least sum of size * offset. In that one, every
/// item rests on the ground or on another, and no item would fit into a lower gap. Items of one
/// lifetime that lie directly on each other can also be put in any chosen order. The rules look for
/// such a placement only.
class Brancher {
 public:
  Brancher(const Problem& problem, Units capacity, const Skyline& skyline, Preferences& preferences,
           Budget& budget);

  /// Fills in a branch for the run of joined sections that starts at `from`.
  void choose(Section from, Branch& branch);

  /// After a stretch has risen: sections that can no longer be completed, if it finds any.
  std::optional<Stretch> find_conflict(Stretch risen);

 private:
  struct Choice {
    double score = std::numeric_limits<double>::infinity();
    Stretch valley;
    Section section = 0;
    bool may_close = false;
  };

  [[nodiscard]] Units slack(Section s) const {
    return capacity_ - floor_of(skyline_.level(s)) - skyline_.unplaced_load(s);
  }

  bool may_fill_in(Stretch valley, Level wall);
  bool force_spanning_item(Stretch valley, Branch& branch);
  bool force_or_rate(Stretch valley, Level wall, Branch& branch, Choice& best);
  void list_candidates(Stretch valley);
  void list_options(const Choice& choice, Branch& branch);
  [[nodiscard]] int flush_edges(const Item& item, Stretch valley) const;
  bool overflows(Stretch basin, Level wall);
  void blame(Section s) { budget_.spend(preferences_.blame(s, skyline_)); }

  std::span<const Item> items_;
  Units capacity_;
  const Skyline& skyline_;
  Preferences& preferences_;
  Budget& budget_;

  std::vector<Index> candidates_;
  std::vector<Units> sums_;  ///< Scratch, by section.
  std::vector<std::pair<double, Index>> ranked_;
};

}  // namespace runner::mem
