#include "kernels/vision.h"

namespace runner {

void add_vision_kernels(KernelDefs& defs, Backend backend) {
  if (backend == Backend::cpu) {
    cpu::add_convolution_kernels(defs);
    cpu::add_image_kernels(defs);
    return;
  }
#if RUNNER_WITH_CUDA
  cuda::add_image_kernels(defs);
  cuda::add_channel_norm_kernels(defs);
  cuda::add_plain_conv_kernel(defs);
  cuda::add_narrow_conv_kernel(defs);
  cuda::add_tiled_conv_kernel(defs);
  cuda::add_warpgroup_conv_kernel(defs);
#endif
#if RUNNER_WITH_CUDNN
  cudnn::add_engine_conv_kernel(defs);
  cudnn::add_classic_conv_kernel(defs);
#endif
}

}  // namespace runner
