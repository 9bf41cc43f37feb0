#pragma once

#include <string>

#include "src/cache/disk_store.h"

namespace runner::jit {

/// Compiles CUDA C++ without includes to a cubin, or reads that from `disk`, which may be null. It
/// needs no GPU. Throws Code::library if NVRTC is missing or fails.
std::string compile(const std::string& source, int compute_capability, DiskStore* disk);

}  // namespace runner::jit
