#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "runner/kernel.h"
#include "src/kernels/common/conv_shape.h"
#include "src/kernels/cuda/policy/gemm.h"

// The host side of the kernel in tile_gemm.cuh, which cuda.gemm_tiles and cuda.conv_warpgroup
// share. Both ops have the operands (input, weight, bias?, residual?), and a dense [rows, columns]
// result.
namespace runner::cuda::sm90 {

struct TileGemm {
  /// An input, its weight and its bias.
  struct Product {
    std::int64_t channels = 0;
    std::int64_t taps = 1;
    std::int64_t input_stride = 0;  ///< From one row to the next, unless there are `windows`.
    std::int64_t weight_stride = 0;
    /// Set for a convolution whose input is not simply a matrix of pixels.
    std::optional<ConvShape> windows{};
    std::size_t first_operand = 0;
  };

  policy::GemmSizes sizes;
  std::vector<Product> products;  ///< One, or two that are added up.
  /// Whether the residual is added before the activation. Otherwise it comes after.
  bool residual_first = false;

  /// The tilings that keep to the case's limit on scratch, cheapest first.
  [[nodiscard]] std::vector<Choice> choices(const Case& problem, std::size_t most) const;
  [[nodiscard]] Prepared prepare(const Case& problem, const Choice& choice) const;
  static void launch(const Arguments& arguments, Stream stream);
};

/// The checks that do not depend on the op.
Support supports_tile_gemm(const Case& problem);

/// Completes `def` for a kernel whose cases `describe` turns into a TileGemm.
inline KernelDef tile_gemm_kernel(KernelDef def, TileGemm (*describe)(const Case&)) {
  def.choices = [=](const Case& problem, std::size_t most) {
    return describe(problem).choices(problem, most);
  };
  def.prepare = [=](const Case& problem, const Choice& choice) {
    return describe(problem).prepare(problem, choice);
  };
  def.launch = TileGemm::launch;
  def.marks_non_finite = true;
  def.dependent_launch = true;
  return def;
}

}  // namespace runner::cuda::sm90
