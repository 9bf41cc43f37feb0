// The mixed-input GEMM's wgmma instances for f16. Each type has a file, so that they build at once.
#include "src/kernels/cuda/gemm/mixed/kernel.cuh"

namespace runner::cuda::mixed {

Kernel f16_warpgroup_kernel(Layout layout) {
  return kernel_among<__half, true, warpgroup_rows>(layout);
}

}  // namespace runner::cuda::mixed
