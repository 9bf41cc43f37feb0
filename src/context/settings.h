#pragma once

#include <string>
#include <vector>

#include "runner/options.h"

namespace runner {

/// `options` overridden by the settings file and then by the environment. What deserves a warning
/// is added to `warnings`, since there is no log yet.
Options with_environment(Options options, std::vector<std::string>& warnings);

}  // namespace runner
