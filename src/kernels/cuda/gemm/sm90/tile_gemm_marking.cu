#include "src/kernels/cuda/gemm/sm90/tile_gemm.cuh"

namespace runner::cuda::sm90 {

template TileGemmKernel tile_gemm_for<__half, true>(int rows, int columns);
template TileGemmKernel tile_gemm_for<__nv_bfloat16, true>(int rows, int columns);

}  // namespace runner::cuda::sm90
