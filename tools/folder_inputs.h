#pragma once

#include <set>
#include <string>

#include "runner/io.h"
#include "runner/ops_runner.h"

// The sizes and the step's inputs that a model's folder gets where the flags give none.
namespace runner::tools {

/// `names` are the graph's dimensions.
void add_folder_defaults(bool is_step, const std::set<std::string>& names, DimRanges& ranges);

/// For a step whose tokens fill the last slots of caches that are full otherwise. Random lengths
/// would be valid too, but would make its time a matter of luck.
TensorMap full_step(const DimValues& dims);

}  // namespace runner::tools
