#include "src/kernels/cuda/gemm/sm90/tile_gemm.cuh"

namespace runner::cuda::sm90 {

template TileGemmKernel tile_gemm_for<__nv_bfloat16, false>(int rows, int columns);

}  // namespace runner::cuda::sm90
