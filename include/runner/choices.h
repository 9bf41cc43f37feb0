#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "runner/export.h"
#include "runner/plan.h"

namespace runner {

struct MeasuredChoice {
  std::string name;  ///< "kernel:choice", as `Force::choice` takes it.
  double milliseconds = 0;
  std::size_t scratch_bytes = 0;
  double error = 0;  ///< Relative, against the op's most general kernel on the same device.
};

/// Times every choice that can run this entry of `plan.kernels()`, as tuning does: on synthetic
/// operands, without any copy that a choice needs of them. The plan's own choices stay.
RUNNER_API std::vector<MeasuredChoice> measure_choices(const Plan& plan, std::size_t kernel_node);

/// The same with every `error` left at 0, which is far quicker for large results.
RUNNER_API std::vector<MeasuredChoice> time_choices(const Plan& plan, std::size_t kernel_node);

}  // namespace runner
