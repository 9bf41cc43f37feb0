// The mixed-input GEMM's wgmma instances for bf16. Each type has a file, so that they build at
// once.
#include "src/kernels/cuda/gemm/mixed/kernel.cuh"

namespace runner::cuda::mixed {

Kernel bf16_warpgroup_kernel(Layout layout) {
  return kernel_among<__nv_bfloat16, true, warpgroup_rows>(layout);
}

}  // namespace runner::cuda::mixed
