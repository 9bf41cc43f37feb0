#include <limits>

#include "mem_solver/greedy.h"
#include "mem_solver/problem.h"
#include "runner/error.h"
#include "runner/mem_solver.h"

namespace runner::mem {
namespace {

Placement place(const Problem& problem, Strategy strategy) {
  switch (strategy) {
    case Strategy::none:
      return place_without_reuse(problem);
    case Strategy::first_fit:
      return place_first_fit(problem);
    case Strategy::greedy:
    case Strategy::automatic:
      return place_greedy(problem, problem.lower_bound, std::numeric_limits<Work>::max());
    case Strategy::exact:
      break;
  }
  throw Error(Code::unsupported, "memory solver: the exact strategy is not available");
}

}  // namespace

Solution solve(std::span<const Buffer> buffers, const Options& options) {
  const Problem problem = normalize(buffers, options.alignment);
  const Placement placement = place(problem, options.strategy);
  Solution solution{.offsets = std::vector<Bytes>(buffers.size()),
                    .height = placement.height * problem.unit,
                    .lower_bound = problem.lower_bound * problem.unit};
  for (Index i = 0; i < problem.count(); ++i) {
    solution.offsets[problem.source[i]] = placement.offsets[i] * problem.unit;
  }
  return solution;
}

}  // namespace runner::mem
