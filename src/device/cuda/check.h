#pragma once

#include <cuda_runtime_api.h>

namespace runner::gpu {

[[noreturn]] void raise(cudaError_t status, const char* doing);

/// Raises only an error after which all further work fails.
void raise_if_sticky(cudaError_t status, const char* doing);
/// The same for the current context, whose state a library's own status does not tell.
void raise_if_sticky(const char* doing);

/// `doing` completes "CUDA failed while ...".
inline void check(cudaError_t status, const char* doing) {
  if (status != cudaSuccess) raise(status, doing);
}

}  // namespace runner::gpu
