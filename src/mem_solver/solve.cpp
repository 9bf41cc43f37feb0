#include <algorithm>

#include "runner/mem_solver.h"
#include "src/base/format.h"
#include "src/mem_solver/greedy.h"
#include "src/mem_solver/problem.h"
#include "src/mem_solver/search.h"

namespace runner::mem {
namespace {

// A unit of work takes one to a few nanoseconds.
constexpr Work greedy_work = 20'000'000;
constexpr Work greedy_work_per_item = 1'500;
constexpr Work automatic_search_work = 2'000'000;
constexpr Work polish_work = 50'000;  ///< For a placement that is close already.

/// The least height lies in [proven, best.height].
struct Progress {
  Placement best;
  Units proven = 0;
  bool interrupted = false;
  std::uint64_t searches = 0;
};

/// Roughly what a search needs to place every item once: each step looks at the whole skyline.
Work descent_work(const Problem& problem) {
  return Work{problem.count()} * (problem.sections() + 200);
}

Verdict try_capacity(const Problem& problem, Units capacity, Budget& budget, Progress& progress) {
  const Verdict verdict = search(problem, capacity, progress.searches++, budget, progress.best);
  if (verdict == Verdict::impossible) progress.proven = capacity + 1;
  return verdict;
}

/// Tries the proven bound, which is usually the answer, and then bisects. A search that runs out of
/// work counts as a failure for one round, and the next round allows twice as much.
void minimize(const Problem& problem, Work work, Budget& budget, Progress& progress) {
  for (; progress.proven < progress.best.height && !budget.spent(); work *= 2) {
    Units from = progress.proven;
    Units capacity = from;
    for (int undecided = 0; undecided < 3 && from < progress.best.height && !budget.spent();) {
      Budget share(work, &budget);
      const Verdict verdict = try_capacity(problem, capacity, share, progress);
      if (verdict != Verdict::found) from = capacity + 1;
      undecided += verdict == Verdict::unknown;
      capacity = from + (progress.best.height - from) / 2;
    }
  }
}

void minimize_briefly(const Problem& problem, Progress& progress) {
  const Work work = problem.is_close(progress.best.height) ? polish_work : automatic_search_work;
  if (descent_work(problem) > work) return;
  Budget budget(work);
  minimize(problem, std::max(work / 4, 3 * descent_work(problem)), budget, progress);
}

Progress place(const Problem& problem, const Options& options) {
  Progress progress{.best = {}, .proven = problem.lower_bound};
  Budget time(options.time_limit);
  Budget effort(greedy_work + greedy_work_per_item * problem.count());
  switch (options.strategy) {
    case Strategy::none:
      progress.best = place_without_reuse(problem);
      return progress;
    case Strategy::first_fit:
      progress.best = place_first_fit(problem);
      return progress;
    case Strategy::greedy:
      progress.best = place_greedy(problem, time);
      return progress;
    case Strategy::automatic:
      progress.best = place_greedy(problem, effort);
      if (progress.best.height > progress.proven) minimize_briefly(problem, progress);
      break;
    case Strategy::exact:
      progress.best = place_greedy(problem, time);
      if (!options.capacity) {
        minimize(problem, 8 * descent_work(problem), time, progress);
        progress.interrupted = progress.best.height > progress.proven;
      }
      break;
    default:
      fail(Code::argument, "memory solver: {} is not a strategy",
           static_cast<int>(options.strategy));
  }
  if (options.capacity) {
    const Units capacity = *options.capacity / problem.unit;
    if (progress.proven <= capacity && capacity < progress.best.height) {
      progress.interrupted = try_capacity(problem, capacity, time, progress) == Verdict::unknown;
    }
  }
  return progress;
}

Status judge(const Progress& progress, Bytes unit, std::optional<Bytes> capacity) {
  if (progress.interrupted) return Status::gave_up;
  if (capacity && progress.proven * unit > *capacity) return Status::impossible;
  if (capacity && progress.best.height * unit > *capacity) return Status::too_high;
  return progress.best.height == progress.proven ? Status::optimal : Status::fits;
}

void check(const Options& options) {
  if (options.capacity && *options.capacity < 0) {
    fail(Code::argument, "memory solver: capacity {} is negative", *options.capacity);
  }
  if (!(options.time_limit.count() > 0)) {
    fail(Code::argument, "memory solver: the time limit of {} s must be positive",
         options.time_limit.count());
  }
}

}  // namespace

std::string_view to_string(Status status) {
  switch (status) {
    case Status::optimal:
      return "optimal";
    case Status::fits:
      return "fits";
    case Status::impossible:
      return "impossible";
    case Status::gave_up:
      return "gave_up";
    case Status::too_high:
      return "too_high";
  }
  return "unknown";
}

Solution solve(std::span<const Buffer> buffers, const Options& options) {
  check(options);
  const Problem problem = normalize(buffers, options.alignment);
  const Progress progress = place(problem, options);
  Solution solution{.offsets = std::vector<Bytes>(buffers.size()),
                    .height = progress.best.height * problem.unit,
                    .lower_bound = problem.lower_bound * problem.unit,
                    .status = judge(progress, problem.unit, options.capacity)};
  for (Index i = 0; i < problem.count(); ++i) {
    solution.offsets[problem.source[i]] = progress.best.offsets[i] * problem.unit;
  }
  return solution;
}

}  // namespace runner::mem
