#pragma once

#include "tools/commands.h"

namespace runner::tools {

/// Throws if a file that the command would write is one that it reads, or is written twice. Files
/// are compared by identity, so links and other spellings of a path count.
void refuse_overwrites(const Flags& flags);

}  // namespace runner::tools
