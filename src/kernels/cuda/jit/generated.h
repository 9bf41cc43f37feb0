#pragma once

#include <memory>

#include "src/base/loop.h"
#include "src/kernels/cuda/jit/module.h"
#include "src/kernels/cuda/jit/params.h"
#include "src/kernels/cuda/jit/source.h"

// What the host sides of the two generated kernels share.
namespace runner::jit {

/// The context's module for the source, which is compiled if it has none.
std::shared_ptr<const Module> module_for(const Source& source, const Case& problem);

/// How to find an input's offset at each step of the loop.
Walk walk_of(const Loop<1>& loop);

/// The check that both kernels make of their types.
Support supports_types(const Case& problem);

}  // namespace runner::jit
