#pragma once

#include <cstdint>

#include "src/mem_solver/budget.h"
#include "src/mem_solver/problem.h"

namespace runner::mem {

enum class Verdict { found, impossible, unknown };

/// A complete search for a placement within `capacity`, which must lie between the lower bound and
/// the sum of the sizes. `placement` is written only if one is found.
Verdict search(const Problem& problem, Units capacity, std::uint64_t seed, Budget& budget,
               Placement& placement);

}  // namespace runner::mem
