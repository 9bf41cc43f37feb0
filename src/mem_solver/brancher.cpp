#include "src/mem_solver/brancher.h"

#include <tuple>

namespace runner::mem {

Brancher::Brancher(const Problem& problem, Units capacity, const Skyline& skyline,
                   Preferences& preferences, Budget& budget)
    : items_(problem.items),
      capacity_(capacity),
      skyline_(skyline),
      preferences_(preferences),
      budget_(budget),
      sums_(problem.sections() + 1) {}

void Brancher::choose(Section from, Branch& branch) {
  branch.items.clear();
  branch.raise.reset();
  branch.harmless = false;
  Choice best;
  Stretch flat{from, from};
  do {
    flat = {flat.end, flat.end + 1};
    const Level level = skyline_.level(flat.first);
    while (skyline_.joined(flat.end) && skyline_.level(flat.end) == level) ++flat.end;
    budget_.spend(2 + flat.end - flat.first);
    const Level wall = skyline_.wall(flat);
    if (wall < level) continue;

    branch.reason = skyline_.with_walls(flat);
    if (is_closed(level)) {
      if (may_fill_in(flat, wall)) branch.raise = {flat, wall};
      return;
    }
    if (wall == sky && force_spanning_item(flat, branch)) return;
    if (force_or_rate(flat, wall, branch, best)) return;
  } while (skyline_.joined(flat.end));
  list_options(best, branch);
}

/// Nothing starts on the floor of a closed valley, so all the room up to its wall is lost.
bool Brancher::may_fill_in(Stretch valley, Level wall) {
  if (wall == sky) return false;
  const Units depth = floor_of(wall) - floor_of(skyline_.level(valley.first));
  for (Section s = valley.first; s < valley.end; ++s) {
    if (slack(s) < depth) {
      blame(s);
      return false;
    }
  }
  bool wasteful = false;
  budget_.spend(skyline_.for_each_within(
      valley, [&](Index, const Item& item) { wasteful |= item.size <= depth; }));
  return !wasteful;
}

/// On a flat floor with no walls, an item that spans it all can trade places with whatever would
/// lie under it.
bool Brancher::force_spanning_item(Stretch valley, Branch& branch) {
  budget_.spend(skyline_.for_each_within(valley, [&](Index i, const Item& item) {
    if (item.span() == valley.end - valley.first) branch.items = {i};
  }));
  branch.harmless = !branch.items.empty();
  return branch.harmless;
}

/// In each section of an open valley, either a candidate starts on the floor or the section closes.
/// If some section has no candidate, that decides the branch. Otherwise `best` is updated.
bool Brancher::force_or_rate(Stretch valley, Level wall, Branch& branch, Choice& best) {
  list_candidates(valley);
  const Level level = skyline_.level(valley.first);
  // What comes next in a closed section must rest on a wall or on a candidate.
  Units least_loss = std::max<Units>(floor_of(wall) - floor_of(level), 1);
  std::fill(sums_.begin() + valley.first, sums_.begin() + valley.end + 1, 0);
  for (Index i : candidates_) {
    ++sums_[items_[i].first];
    --sums_[items_[i].end];
    least_loss = std::min(least_loss, items_[i].size);
  }
  Units candidates = 0;
  std::optional<Stretch> bare;
  for (Section s = valley.first; s < valley.end; ++s) {
    candidates += sums_[s];
    const bool may_close = slack(s) >= least_loss;
    if (candidates > 0) {
      const int options = static_cast<int>(candidates) + may_close;
      const double score =
          options == 1 ? -1 : preferences_.score(s, options, floor_of(level), slack(s));
      if (score < best.score) best = {score, valley, s, may_close};
    } else if (!may_close) {
      blame(s);
      return true;
    } else if (!bare) {
      bare = {s, s + 1};
    } else if (bare->end == s) {
      ++bare->end;
    }
  }
  if (bare) branch.raise = {*bare, level + 1};
  return bare.has_value();
}

/// The items that may start on a valley's floor.
void Brancher::list_candidates(Stretch valley) {
  const bool ground = skyline_.level(valley.first) == 0;
  sums_[valley.first] = 0;
  for (Section s = valley.first; s < valley.end; ++s) {
    sums_[s + 1] = sums_[s] + (ground || skyline_.support(s) != Skyline::no_item);
  }
  candidates_.clear();
  const Work seen = skyline_.for_each_within(valley, [&](Index i, const Item& item) {
    if (sums_[item.end] == sums_[item.first]) return;
    const Index under = skyline_.support(item.first);
    const bool stacked = under != Skyline::no_item && items_[under].first == item.first &&
                         items_[under].end == item.end;
    if (!stacked || !preferences_.goes_below(i, under)) candidates_.push_back(i);
  });
  budget_.spend(3 * (seen + valley.end - valley.first));
}

void Brancher::list_options(const Choice& choice, Branch& branch) {
  list_candidates(choice.valley);
  ranked_.clear();
  for (Index i : candidates_) {
    if (items_[i].first <= choice.section && choice.section < items_[i].end) {
      ranked_.emplace_back(preferences_.merit(i, flush_edges(items_[i], choice.valley)), i);
    }
  }
  std::ranges::sort(ranked_, {}, [&](const auto& entry) {
    return std::tuple(entry.first, preferences_.kind(entry.second), entry.second);
  });
  for (const auto& [merit, i] : ranked_) {
    if (branch.items.empty() || preferences_.kind(branch.items.back()) != preferences_.kind(i)) {
      branch.items.push_back(i);
    }
  }
  budget_.spend(16 * std::ssize(ranked_));
  branch.reason = skyline_.with_walls(choice.valley);
  if (choice.may_close) {
    branch.raise = {{choice.section, choice.section + 1}, skyline_.level(choice.section) + 1};
  }
}

/// One for each end that touches an end of the valley, and one more if its top meets the wall's.
int Brancher::flush_edges(const Item& item, Stretch valley) const {
  const Level top = skyline_.level(valley.first) + 2 * item.size;
  int edges = 0;
  if (item.first == valley.first) {
    edges += 1 + (skyline_.joined(item.first) && skyline_.level(item.first - 1) == top);
  }
  if (item.end == valley.end) {
    edges += 1 + (skyline_.joined(item.end) && skyline_.level(item.end) == top);
  }
  return edges;
}

/// The risen stretch is now a wall to the lower ground on each side. That ground is flooded step by
/// step, and each basin is checked.
std::optional<Stretch> Brancher::find_conflict(Stretch risen) {
  const Level top = skyline_.level(risen.first);
  for (const Section s : {risen.first - 1, risen.end}) {
    if (!skyline_.joined(std::max(s, risen.first))) continue;
    Stretch basin{s, s + 1};
    for (Level water = skyline_.level(s); water < top && !budget_.spent();) {
      while (skyline_.joined(basin.first) && skyline_.level(basin.first - 1) <= water) {
        --basin.first;
      }
      while (skyline_.joined(basin.end) && skyline_.level(basin.end) <= water) ++basin.end;
      water = skyline_.wall(basin);
      if (overflows(basin, water)) return skyline_.with_walls(basin);
    }
  }
  return std::nullopt;
}

/// The items that reach out of a basin must all fit between its wall and the capacity.
bool Brancher::overflows(Stretch basin, Level wall) {
  const Units room = capacity_ - floor_of(wall);
  bool crowded = false;
  for (Section s = basin.first; s < basin.end; ++s) crowded |= skyline_.unplaced_load(s) > room;
  budget_.spend(4 + basin.end - basin.first);
  if (!crowded) return false;

  std::fill(sums_.begin() + basin.first, sums_.begin() + basin.end + 1, 0);
  budget_.spend(2 * skyline_.for_each_within(basin, [&](Index, const Item& item) {
    sums_[item.first] += item.size;
    sums_[item.end] -= item.size;
  }));
  Units within = 0;
  for (Section s = basin.first; s < basin.end; ++s) {
    within += sums_[s];
    if (skyline_.unplaced_load(s) - within > room) {
      blame(s);
      return true;
    }
  }
  return false;
}

}  // namespace runner::mem
