// cuda.conv_warpgroup: a dense convolution of a channels-last image, on the kernel of
// gemm/sm90/tile_gemm.cuh.
#include "src/kernels/builtin.h"
#include "src/kernels/cuda/conv/selection.h"
#include "src/kernels/cuda/gemm/sm90/tile_gemm.h"

namespace runner::cuda {
namespace {

/// Some drivers encode the im2col tensor map of a smaller tensor wrongly.
constexpr std::size_t min_im2col_bytes = std::size_t{128} * 1024;

/// Whether the input is simply a matrix of pixels.
bool is_pointwise(const ConvShape& shape) {
  return shape.taps() == 1 && shape.y.stride * shape.x.stride == 1 &&
         shape.y.padding + shape.x.padding == 0;
}

sm90::TileGemm::Product product_of(const ConvShape& shape, std::size_t first_operand = 0) {
  return {shape.input.channels,
          shape.taps(),
          shape.input.channels,
          shape.gemm_k(),
          is_pointwise(shape) ? std::nullopt : std::optional(shape),
          first_operand};
}

sm90::TileGemm describe(const Case& problem) {
  const ConvShape shape(problem);
  return {gemm_sizes_of(problem, shape), {product_of(shape)}, true};
}

/// The second convolution of a `conv_sum`, on its own.
Case second_of(const Case& sum) {
  Case second = sum;
  second.op = sum.op.as<ops::ConvSum>().second;
  second.inputs.erase(second.inputs.begin(), second.inputs.begin() + ops::ConvSum::second_operands);
  return second;
}

sm90::TileGemm describe_sum(const Case& problem) {
  const Case second = second_of(problem);
  sm90::TileGemm gemm = describe(problem);
  gemm.sizes.second_steps = describe(second).sizes.k_steps();
  gemm.products.push_back(product_of(ConvShape(second), ops::ConvSum::second_operands));
  return gemm;
}

/// cuda.conv_tiled comes first, and is reluctant where this kernel is faster.
Support supports(const Case& problem) {
  if (Support support = suits_warpgroup_conv(problem, ConvShape(problem)); !support.supported)
    return support;
  return is_channels_last(problem, 0) ? with_packed_operands(problem)
                                      : after_channels_last_copy(problem, 0);
}

Support supports_sum(const Case& problem) {
  // So many results then have inputs that are large enough for an im2col map.
  const auto suits = [](const ConvShape& shape) {
    return shape.output.channels % 8 == 0 &&
           (is_pointwise(shape) || shape.output.channels <= 8 * shape.input.channels);
  };
  if (problem.outputs[0].numel() < ops::ConvSum::least_results || !suits(ConvShape(problem)) ||
      !suits(ConvShape(second_of(problem)))) {
    return Support::no("it takes large results, with a multiple of 8 filters and enough channels");
  }
  if (Support first = supports(problem); !first.supported) return first;
  Support second = supports(second_of(problem));
  if (second.copy_input) *second.copy_input += ops::ConvSum::second_operands;
  return second;
}

}  // namespace

policy::GemmSizes gemm_sizes_of(const Case& problem, const ConvShape& shape) {
  return {.rows = shape.output.pixels(),
          .columns = shape.output.channels,
          .channels = shape.input.channels,
          .taps = shape.taps(),
          .multiprocessors = problem.gpu->multiprocessors,
          .residual = problem.has(3),
          .smooth = !shape.activation.only_clamps()};
}

Support suits_warpgroup_conv(const Case& problem, const ConvShape& shape) {
  const auto fits_map = [](const ConvShape::Axis& axis, std::int64_t taps) {
    return axis.stride <= 8 && axis.padding < 128 && (taps - 1) * axis.dilation < 128;
  };
  if (Support basics = sm90::supports_tile_gemm(problem); !basics.supported) return basics;
  if (shape.transposed || shape.groups != 1 || shape.input.channels % 8 != 0 ||
      !fits_32_bits(problem))
    return Support::no("it takes a dense forward convolution of a multiple of 8 channels");
  if (problem.has(3) && shape.output.channels % 8 != 0)
    return Support::no("it adds a residual only to a multiple of 8 filters");
  const bool has_map = problem.inputs[0].numel() * size_of(DType::f16) >= min_im2col_bytes &&
                       fits_map(shape.y, shape.weight.height) &&
                       fits_map(shape.x, shape.weight.width);
  return is_pointwise(shape) || has_map ? Support::yes()
                                        : Support::no("it takes large images and small windows");
}

void add_warpgroup_conv_kernel(KernelDefs& defs) {
  add_for_convolutions(
      defs,
      sm90::tile_gemm_kernel({.name = "cuda.conv_warpgroup", .priority = 24, .supports = supports},
                             describe),
      false);
  defs.push_back(sm90::tile_gemm_kernel({.name = "cuda.conv_warpgroup",
                                         .op = std::string(ops::ConvSum::name),
                                         .supports = supports_sum},
                                        describe_sum));
}

}  // namespace runner::cuda
