#pragma once

#include <new>

#include "runner/error.h"

namespace runner {

/// For the handler of std::bad_alloc that ends each call which builds or runs something.
[[noreturn]] inline void out_of_host_memory() { throw Error(Code::memory, "out of host memory"); }

}  // namespace runner
