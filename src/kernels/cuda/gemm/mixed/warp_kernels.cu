// The mixed-input GEMM's instances for any GPU from sm_80 on.
#include "src/kernels/cuda/gemm/mixed/kernel.cuh"

namespace runner::cuda::mixed {
namespace {

/// One block for each tile.
template <class T>
__global__ void __launch_bounds__(threads) sum_splits(const __grid_constant__ Params p) {
  const Tile tile(p, static_cast<int>(blockIdx.x) * p.splits);
  begin_kernel();
  store_results<T>(p, tile, scratch_of(p, tile), [] {});
}

}  // namespace

Kernel warp_kernel(DType dtype, Layout layout) {
  return with_half_type(dtype,
                        [&]<class T>(T) { return kernel_among<T, false, warp_rows>(layout); });
}

Kernel summing_kernel(DType dtype) {
  return with_half_type(dtype, []<class T>(T) -> Kernel { return sum_splits<T>; });
}

}  // namespace runner::cuda::mixed
