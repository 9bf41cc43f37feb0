#pragma once

#include <string>

#include "src/cache/disk_store.h"

namespace runner::jit {

/// Machine code for CUDA C++ that includes nothing, from `disk` if that is given and has it.
/// It needs no GPU. Throws Code::library if NVRTC is missing or fails.
std::string compile(const std::string& source, int compute_capability, DiskStore* disk);

}  // namespace runner::jit
