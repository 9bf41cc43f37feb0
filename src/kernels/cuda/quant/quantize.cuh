#pragma once

#include "src/kernels/cuda/primitives/launch.cuh"

namespace runner::cuda {

struct QuantizeParams {
  int64_t groups = 0;
  int64_t size = 0;
  DType format{};
  DType scale_type{};
  const void* input = nullptr;
  std::uint8_t* values = nullptr;
  void* scales = nullptr;
  std::uint8_t* zero_points = nullptr;
  /// `fp8_row_quantizer` may take the rms_norm of each row first.
  const void* norm_weight = nullptr;
  float eps = 0;
  bool launches_next_early = false;  ///< Release the next kernel before the previous one has ended.

  void bind(const Arguments& arguments) {
    input = arguments.inputs[0];
    values = arguments.output<std::uint8_t>(0);
    scales = arguments.outputs[1];
    if (format == DType::u8) zero_points = arguments.output<std::uint8_t>(2);
  }
};

/// Whether `fp8_row_quantizer` takes rows of this length.
bool takes_fp8_rows(DType dtype, int64_t size);

/// Whether the GEMMs of sm_90 round this input themselves. f16 has more digits than the sums of
/// fp8's wgmma keep.
inline bool rounds_in_gemm(const TensorDesc& input) {
  return input.dtype == DType::bf16 && takes_fp8_rows(input.dtype, input.shape.back());
}

/// The room for such rows, followed by their scales.
inline std::size_t fp8_rows_bytes(int64_t rows, int64_t size) {
  return rows * (size + sizeof(float));
}

/// Rounds contiguous rows to fp8, with an f32 scale for each, as the inputs of GEMMs need in each
/// run. A norm's weight must be a constant.
Launcher<QuantizeParams> fp8_row_quantizer(const GpuInfo& gpu, DType dtype, int64_t rows,
                                           int64_t size, bool normed);

}  // namespace runner::cuda
