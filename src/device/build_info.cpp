#include "runner/device.h"

namespace runner {

BuildInfo build_info() {
#ifdef __clang__
  const char* compiler = "Clang " __clang_version__;
#else
  const char* compiler = "GCC " __VERSION__;
#endif
  return {RUNNER_VERSION,         compiler,
          RUNNER_CUDA_VERSION,    RUNNER_CUDA_ARCHITECTURES,
          RUNNER_WITH_CUDNN != 0, RUNNER_WITH_NCCL != 0,
          RUNNER_WITH_MPI != 0};
}

}  // namespace runner
