#pragma once

#include "runner/tensor.h"

namespace runner {

/// All the memory that a tensor spans, gaps included.
inline Tensor bytes_of(const Tensor& tensor) {
  return tensor.view({DType::u8, {static_cast<std::int64_t>(tensor.bytes())}});
}

/// The relative error allowed between two kernels: twice what each may differ from the truth.
inline double kernel_tolerance(DType dtype, bool tf32) {
  if (dtype == DType::f32) return tf32 ? 2e-3 : 2e-5;
  return dtype == DType::f16 ? 4e-3 : dtype == DType::bf16 ? 2e-2 : is_floating(dtype) ? 0.13 : 0;
}

}  // namespace runner
