#pragma once

#include "runner/context.h"
#include "tools/commands.h"

namespace runner::tools {

/// With the flags' device, ranks, cache folder and plugins.
Context make_context(const Flags& flags);
/// Without fusion or probes, whatever the environment asks of the context under test.
Context make_plain_context(Device device, bool tf32);
/// Such a context on the CPU, with the flags' plugins.
Context make_reference_context(const Flags& flags);

}  // namespace runner::tools
