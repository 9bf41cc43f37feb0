#pragma once

#include <vector>

#include "src/runner/stages/staged_program.h"
#include "src/runner/stages/tensor_pool.h"

namespace runner {

/// Runs the stages in turn, waits and checks. The inputs must be on the device. `plans`, if given,
/// gets each plan that ran, once.
TensorList run_in_stages(const StagedProgram& program, const GivenTensors& given, TensorPool& pool,
                         Stream stream, std::vector<Plan>* plans);

}  // namespace runner
