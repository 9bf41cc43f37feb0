#pragma once

#include "kernels/builtin.h"

// The parts of `add_vision_kernels`.
namespace runner {
namespace cpu {
void add_convolution_kernels(KernelDefs& defs);
void add_image_kernels(KernelDefs& defs);
}  // namespace cpu

namespace cuda {
void add_image_kernels(KernelDefs& defs);
void add_channel_norm_kernels(KernelDefs& defs);
void add_plain_conv_kernel(KernelDefs& defs);
void add_narrow_conv_kernel(KernelDefs& defs);
void add_tiled_conv_kernel(KernelDefs& defs);
void add_warpgroup_conv_kernel(KernelDefs& defs);
}  // namespace cuda

namespace cudnn {
void add_engine_conv_kernel(KernelDefs& defs);
void add_classic_conv_kernel(KernelDefs& defs);
}  // namespace cudnn

}  // namespace runner
