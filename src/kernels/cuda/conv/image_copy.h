#pragma once

#include "src/kernels/common/conv_shape.h"

namespace runner::cuda {

/// A step before or after a cuDNN convolution: to = activation(from + bias + residual). `from` and
/// `to` may differ in layout and type, or be the same memory. `to` is dense, and has the type of
/// the bias and the residual.
struct ImageCopy {
  Image from, to;
  DType from_type = DType::f32;
  DType to_type = DType::f32;
  Image residual{};
  std::int64_t bias_stride = 0;
  EpilogueActivation activation{};

  /// The epilogue of a case, for a convolution whose raw result has the layout `sums`.
  static ImageCopy epilogue(const Case& problem, const Image& sums, DType type);
  /// Loads the kernel now, so that its first launch does not.
  static void load();

  void launch(const void* source, void* target, Stream stream, const void* bias = nullptr,
              const void* residual_data = nullptr) const;
};

}  // namespace runner::cuda
