#pragma once

#include <cuda_runtime_api.h>

namespace runner::gpu {

[[noreturn]] void raise(cudaError_t status, const char* doing);

/// `doing` completes "CUDA failed while ...".
inline void check(cudaError_t status, const char* doing) {
  if (status != cudaSuccess) raise(status, doing);
}

}  // namespace runner::gpu
