#pragma once

#include "src/runner/plan/plan_data.h"

namespace runner {

/// Fills in the plan's `scanned_after`, if OVERFLOW is on and it runs on a GPU. A launch for each
/// scan would take longer than most small kernels, so one scans the results of a *window* of
/// consecutive nodes. Their operands and results stay alive until then.
PlanData find_scan_windows(PlanData plan);

}  // namespace runner
