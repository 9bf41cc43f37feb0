#pragma once

#include <string>
#include <vector>

#include "benchmarks/policies/measurement.h"

namespace runner::policies {

/// Fits the cost models, starting from their present coefficients. Returns the definitions for
/// src/kernels/cuda/policy/fitted.cpp.
std::string fit(const std::vector<Measurement>& measurements);

/// Of the measured choices, the one that the present cost models prefer. For a family without a
/// cost model, it is the one that was planned.
std::string preferred(const Measurement& measurement);

}  // namespace runner::policies
