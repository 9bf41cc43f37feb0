#pragma once

#include "mem_solver/problem.h"

namespace runner::mem {

Placement place_without_reuse(const Problem& problem);

Placement place_first_fit(const Problem& problem);

/// The best of several orderings. It stops at a height of `target` or less, and starts no further
/// ordering once `budget` is spent.
Placement place_greedy(const Problem& problem, Units target, Work budget);

}  // namespace runner::mem
