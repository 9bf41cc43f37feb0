#pragma once

#include "src/kernels/common/conv_shape.h"
#include "src/kernels/cuda/policy/gemm.h"

// What the two kernels for dense convolutions need to know of each other.
namespace runner::cuda {

policy::GemmSizes gemm_sizes_of(const Case& problem, const ConvShape& shape);

/// The checks of cuda.conv_warpgroup that no copy of an operand can change.
Support suits_warpgroup_conv(const Case& problem, const ConvShape& shape);

}  // namespace runner::cuda
