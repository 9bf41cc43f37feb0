#include "src/mem_solver/search.h"

#include <utility>

#include "src/mem_solver/brancher.h"

namespace runner::mem {
namespace {

constexpr Work failures_per_run = 100;

/// 1, 1, 2, 1, 1, 2, 4, ...: mostly short runs, yet in the end one that is long enough for a proof.
Work luby(Work index) {
  for (Work block = 1;; block = 2 * block + 1) {
    if (index == block) return (block + 1) / 2;
    if (index < block) return luby(index - block / 2);
  }
}

/// Depth first, with restarts. Every failure names the stretch of time that caused it, and the
/// search jumps back over the steps that lie outside it.
class Search {
 public:
  Search(const Problem& problem, Units capacity, std::uint64_t seed, Budget& budget)
      : problem_(problem),
        budget_(budget),
        skyline_(problem),
        preferences_(problem, capacity, seed),
        brancher_(problem, capacity, skyline_, preferences_, budget) {}

  Verdict decide() {
    for (Work index = 1; !budget_.spent(); ++index) {
      preferences_.redraw();
      budget_.spend(16 * Work{problem_.count()});
      const Verdict verdict = run(failures_per_run * luby(index));
      if (verdict != Verdict::unknown) return verdict;
    }
    return Verdict::unknown;
  }

  [[nodiscard]] const std::vector<Units>& offsets() const { return skyline_.offsets(); }

 private:
  struct Frame {
    Branch branch;      ///< What is left to try. Its reason grows by those of the failures.
    Section from = 0;   ///< Everything before this section is placed.
    Section reach = 0;  ///< No step so far that could be a mistake goes beyond this section.
  };

  Frame& top() { return frames_[depth_ - 1]; }

  /// At the top of the loop, every frame but the last has one step applied.
  Verdict run(Work failures) {
    if (!descend()) return Verdict::found;
    while (failures > 0 && !budget_.spent()) {
      std::optional<Stretch> conflict;
      if (const auto risen = step(top().branch)) {
        conflict = brancher_.find_conflict(*risen);
      } else {
        conflict = top().branch.reason;
        --depth_;
      }
      if (conflict) {
        --failures;
        if (!jump_back(*conflict)) return Verdict::impossible;
      } else if (!descend()) {
        return Verdict::found;
      }
    }
    while (--depth_ > 0) skyline_.undo();
    return Verdict::unknown;
  }

  /// Opens a frame, unless everything is placed.
  bool descend() {
    Section from = depth_ > 0 ? top().from : settled_;
    while (from < problem_.sections() && skyline_.unplaced_load(from) == 0) ++from;
    if (from == problem_.sections()) return false;
    const Section reach = depth_ > 0 ? top().reach : 0;
    if (reach <= from) {
      // No step so far can hinder what is left, so restarts keep them all.
      depth_ = 0;
      settled_ = from;
    }
    if (++depth_ > frames_.size()) frames_.emplace_back();
    Frame& frame = top();
    brancher_.choose(from, frame.branch);
    frame.from = from;
    frame.reach = frame.branch.harmless ? reach : std::max(reach, frame.branch.reason.end);
    return true;
  }

  /// Applies a branch's next option, if it has one, and returns the sections that rose.
  std::optional<Stretch> step(Branch& branch) {
    budget_.spend(32);
    if (!branch.items.empty()) {
      const Index i = branch.items.back();
      branch.items.pop_back();
      skyline_.place(i);
      budget_.spend(problem_.items[i].span());
      return Stretch{problem_.items[i].first, problem_.items[i].end};
    }
    const auto raise = std::exchange(branch.raise, std::nullopt);
    if (!raise) return std::nullopt;
    skyline_.raise(raise->stretch, raise->level);
    return raise->stretch;
  }

  /// Takes back steps up to and including the latest that has a part in the conflict.
  bool jump_back(Stretch conflict) {
    for (; depth_ > 0; --depth_) {
      if (skyline_.undo().meets(conflict)) {
        top().branch.reason = top().branch.reason.hull(conflict);
        return true;
      }
    }
    return false;
  }

  const Problem& problem_;
  Budget& budget_;
  Skyline skyline_;
  Preferences preferences_;
  Brancher brancher_;
  std::vector<Frame> frames_;  ///< Those beyond `depth_` are kept for their storage.
  std::size_t depth_ = 0;
  Section settled_ = 0;
};

}  // namespace

Verdict search(const Problem& problem, Units capacity, std::uint64_t seed, Budget& budget,
               Placement& placement) {
  Search searcher(problem, capacity, seed, budget);
  const Verdict verdict = searcher.decide();
  if (verdict == Verdict::found) {
    placement = {.offsets = searcher.offsets()};
    for (Index i = 0; i < problem.count(); ++i) {
      placement.height = std::max(placement.height, placement.offsets[i] + problem.items[i].size);
    }
  }
  return verdict;
}

}  // namespace runner::mem
