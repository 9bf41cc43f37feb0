#pragma once

#include "src/mem_solver/budget.h"
#include "src/mem_solver/problem.h"

namespace runner::mem {

Placement place_without_reuse(const Problem& problem);

Placement place_first_fit(const Problem& problem);

/// In order of time, into the smallest gap. It takes O(n log n) however many items are live.
Placement place_best_fit(const Problem& problem);

/// The best of several orderings, stopping at the lower bound. Only best fit outlasts the budget.
Placement place_greedy(const Problem& problem, Budget& budget);

}  // namespace runner::mem
