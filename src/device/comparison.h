#pragma once

#include "runner/tensor.h"

namespace runner {

/// The relative error allowed between two kernels: twice what each may differ from the truth.
inline double kernel_tolerance(DType dtype, bool tf32) {
  if (dtype == DType::f32) return tf32 ? 2e-3 : 2e-5;
  return dtype == DType::f16 ? 4e-3 : dtype == DType::bf16 ? 2e-2 : is_floating(dtype) ? 0.13 : 0;
}

}  // namespace runner
