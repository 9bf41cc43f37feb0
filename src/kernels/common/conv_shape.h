#pragma once

#include <cstdint>

#include "runner/kernel.h"
#include "src/kernels/common/epilogue_activation.h"
#include "src/kernels/common/image.h"
#include "src/ops/fused/convolution.h"

namespace runner {

/// The sizes in a case of any convolution, fused or not. conv1d has a height of 1.
struct ConvShape {
  struct Axis {
    std::int64_t stride = 1;
    std::int64_t padding = 0;
    std::int64_t dilation = 1;
  };

  ConvShape() = default;
  explicit ConvShape(const Case& problem);

  Image input, weight, residual, output;
  Axis y, x;
  std::int64_t groups = 1;
  std::int64_t group_inputs = 0;  ///< Input channels per group.
  std::int64_t group_outputs = 0;
  std::int64_t bias_stride = 0;
  bool transposed = false;
  EpilogueActivation activation;

  [[nodiscard]] RUNNER_HOST_DEVICE std::int64_t taps() const {
    return weight.height * weight.width;
  }
  /// K of the implicit GEMM: the number of multiply-adds for one result.
  [[nodiscard]] RUNNER_HOST_DEVICE std::int64_t gemm_k() const { return taps() * group_inputs; }

  /// The input row or column that a tap reads for an output row or column, or -1 if there is none.
  [[nodiscard]] RUNNER_HOST_DEVICE std::int64_t source(const Axis& axis, std::int64_t size,
                                                       std::int64_t out, std::int64_t tap) const {
    std::int64_t in = out * axis.stride - axis.padding + tap * axis.dilation;
    if (transposed) {
      const std::int64_t spread = out + axis.padding - tap * axis.dilation;
      in = spread % axis.stride == 0 ? spread / axis.stride : -1;
    }
    return in >= 0 && in < size ? in : -1;
  }

  /// Where an output channel's filter starts, and its stride along the input channels.
  [[nodiscard]] RUNNER_HOST_DEVICE std::int64_t filter_offset(std::int64_t channel) const {
    if (!transposed) return channel * weight.n_stride;
    return channel / group_outputs * group_inputs * weight.n_stride +
           channel % group_outputs * weight.c_stride;
  }
  [[nodiscard]] RUNNER_HOST_DEVICE std::int64_t filter_stride() const {
    return transposed ? weight.n_stride : weight.c_stride;
  }
};

/// Whether an operand of a convolution is dense and aligned, with its channels innermost.
bool is_channels_last(const Case& problem, std::size_t input);
/// Asks for a channels-last copy of an operand.
Support after_channels_last_copy(const Case& problem, std::size_t input);
/// Asks for a channels-last copy of the residual, and a dense bias, where needed.
Support with_packed_epilogue(const Case& problem);
/// The same, and for a channels-last weight.
Support with_packed_operands(const Case& problem);
/// Whether 32-bit indices reach every tensor of the case, with room for its padding.
bool fits_32_bits(const Case& problem);

/// Adds `def` for each convolution op, and for the fused one.
void add_for_convolutions(std::vector<KernelDef>& defs, KernelDef def, bool transposed_too = true);

}  // namespace runner
