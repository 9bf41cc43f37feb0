#pragma once

#include <string>
#include <thread>

#include "runner/context.h"

namespace runner::tools {

/// While this lives, one line of stderr shows the seconds so far and the memory that the context
/// holds. It prints nothing unless stderr is a terminal and the work takes more than a second.
class ProgressLine {
 public:
  ProgressLine(const Context& context, const std::string& what);

 private:
  std::jthread painter_;
};

}  // namespace runner::tools
