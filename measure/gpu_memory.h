#pragma once

#include <cstddef>

#include "runner/device.h"
#include "src/base/format.h"

#if RUNNER_WITH_CUDA
#include <cuda_runtime_api.h>
#endif

namespace runner::tools {

/// By all processes, so it is steady only on a GPU that nothing else uses. It is 0 for the CPU.
inline std::size_t gpu_bytes_in_use([[maybe_unused]] Device device) {
  std::size_t free = 0;
  std::size_t total = 0;
#if RUNNER_WITH_CUDA
  if (device.is_cuda() && (cudaSetDevice(device.index) != cudaSuccess ||
                           cudaMemGetInfo(&free, &total) != cudaSuccess)) {
    fail(Code::device, "CUDA does not tell the free memory of {}", device);
  }
#endif
  return total - free;
}

}  // namespace runner::tools
