#include "src/kernels/cuda/conv/conv_general.cuh"

#include <numeric>

#include "src/core/layout.h"
#include "src/kernels/cuda/policy/general_conv.h"

namespace runner::cuda {
namespace {

using Params = GeneralConvParams;
using Tiling = policy::GeneralConvTiling;

int64_t phases(const ConvShape& shape, const ConvShape::Axis& axis) {
  return shape.transposed ? axis.stride : 1;
}

int64_t tap_step(const ConvShape& shape, const ConvShape::Axis& axis) {
  return shape.transposed ? axis.stride / std::gcd(axis.stride, axis.dilation) : 1;
}

/// Those of the largest phase.
policy::GeneralConvSizes sizes_of(const Case& problem) {
  const ConvShape shape(problem);
  const Image& in = shape.input;
  const auto element = static_cast<int64_t>(size_of(problem.inputs[0].dtype));
  int64_t bytes = std::gcd<int64_t>(vector_bytes, problem.inputs[0].alignment);
  for (const int64_t elements :
       {in.c_stride == 1 ? shape.group_inputs : 1, in.n_stride, in.y_stride, in.x_stride})
    bytes = std::gcd(bytes, elements * element);
  const int64_t k = divide_up(shape.weight.height, tap_step(shape, shape.y)) *
                    divide_up(shape.weight.width, tap_step(shape, shape.x)) * shape.group_inputs;
  return {.gemms = shape.groups * phases(shape, shape.y) * phases(shape, shape.x),
          .pixels = in.batch * divide_up(shape.output.height, phases(shape, shape.y)) *
                    divide_up(shape.output.width, phases(shape, shape.x)),
          .filters = shape.group_outputs,
          .k_steps = divide_up<int64_t>(k * element, general_conv_row_bytes),
          .multiprocessors = problem.gpu->multiprocessors,
          .copy_bytes = static_cast<int>(bytes),
          .is_f32 = element == sizeof(float)};
}

Support supports(const Case& problem) {
  constexpr int64_t few_channels = 4;
  const ConvShape shape(problem);
  const auto reach = [](const ConvShape::Axis& axis, int64_t taps) {
    return std::max(axis.stride, taps) * axis.dilation;
  };
  if (shape.input.count() == 0 || !fits_32_bits(problem) ||
      std::max(reach(shape.y, shape.weight.height), reach(shape.x, shape.weight.width)) > 1 << 24 ||
      (shape.transposed &&
       (shape.y.stride > shape.output.height || shape.x.stride > shape.output.width))) {
    return Support::no("it takes from 1 to 2^31 elements, and strides within the image");
  }
  if (shape.input.channels > few_channels && shape.input.c_stride != 1)
    return after_channels_last_copy(problem, 0);
  const TensorDesc& weight = problem.inputs[1];
  const bool has_rows = (shape.group_inputs == 1 || shape.filter_stride() == 1) &&
                        weight.alignment >= vector_bytes && is_dense(weight);
  if (!has_rows) {
    return shape.transposed ? Support::after_copy_of(1, {1, 2, 3, 0})
                            : after_channels_last_copy(problem, 1);
  }
  Support support = with_packed_epilogue(problem);
  const bool is_f32 = problem.inputs[0].dtype == DType::f32;
  const bool is_specialised = !is_f32 && !shape.transposed && shape.groups == 1 &&
                              shape.input.channels % 8 == 0 && shape.output.channels % 8 == 0;
  // Tiny groups would leave the tiles nearly empty.
  const bool is_sparse = shape.groups > 1 && shape.group_inputs * shape.group_outputs < 16;
  const bool cudnn_wins = is_sparse || (is_f32 && problem.tf32);
  if (cudnn_wins && problem.op.region)
    return Support::no("cuDNN with a separate activation is quicker");
  support.reluctant = is_specialised || cudnn_wins;
  return support;
}

std::size_t scratch_bytes(const policy::GeneralConvSizes& sizes, const Tiling& tiling) {
  const int64_t values = tiling.tiles(sizes) * tiling.pixels * tiling.filters;
  return tiling.splits > 1 ? tiling.splits * values * sizeof(float) : 0;
}

std::vector<Choice> choices(const Case& problem, std::size_t most) {
  const policy::GeneralConvSizes sizes = sizes_of(problem);
  std::vector<Choice> all;
  for (const Tiling& tiling : policy::tilings(sizes)) {
    if (all.size() < most && scratch_bytes(sizes, tiling) <= problem.scratch_limit)
      all.push_back(tiling.choice());
  }
  return all;
}

template <class T>
auto kernel_for(const Tiling& tiling) {
  return tiling.pixels == 64    ? general_conv<T, 64, 64>
         : tiling.filters == 64 ? general_conv<T, 128, 64>
         : tiling.filters == 32 ? general_conv<T, 128, 32>
                                : general_conv<T, 128, 16>;
}

Prepared prepare(const Case& problem, const Choice& choice) {
  const ConvShape shape(problem);
  const policy::GeneralConvSizes sizes = sizes_of(problem);
  const std::vector<Tiling> all = policy::tilings(sizes);
  const auto tiling = std::ranges::find(all, choice, &Tiling::choice);
  if (tiling == all.end())
    fail(Code::unsupported, "the choice {} is not this kernel's", choice.name);
  if (tiling->tiles(sizes) > INT32_MAX) fail(Code::unsupported, "there are too many tiles");
  const auto to_int = [](int64_t value) { return static_cast<int>(value); };
  const auto axis = [&](const ConvShape::Axis& own, int64_t Image::* size,
                        int64_t Image::* stride) {
    return Params::Axis{to_int(shape.input.*size),    to_int(shape.output.*size),
                        to_int(shape.weight.*size),   to_int(own.stride),
                        to_int(own.padding),          to_int(own.dilation),
                        to_int(shape.input.*stride),  to_int(shape.weight.*stride),
                        to_int(tap_step(shape, own)), Divisor(phases(shape, own))};
  };
  const Params p{{},
                 axis(shape.y, &Image::height, &Image::y_stride),
                 axis(shape.x, &Image::width, &Image::x_stride),
                 shape.transposed,
                 to_int(shape.input.batch),
                 to_int(shape.input.n_stride),
                 to_int(shape.input.c_stride),
                 Divisor(shape.groups),
                 Divisor(shape.group_inputs),
                 to_int(shape.group_outputs),
                 to_int(shape.filter_offset(1)),
                 to_int(shape.filter_offset(shape.group_outputs)),
                 Divisor(divide_up<int64_t>(shape.group_outputs, tiling->filters)),
                 Divisor(tiling->tiles(sizes)),
                 tiling->splits,
                 to_int(divide_up<int64_t>(sizes.k_steps, tiling->splits)),
                 sizes.copy_bytes,
                 false,
                 nullptr,
                 shape.activation};
  const std::size_t row_bytes =
      sizeof(GeneralConvRow) +
      std::min(p.split_steps, general_conv_stages) * general_conv_row_bytes;
  return prepared_launch<Params>(
      {with_float_type(problem.inputs[0].dtype, [&]<class T>(T) { return kernel_for<T>(*tiling); }),
       static_cast<unsigned>(p.tiles * p.splits), general_conv_threads,
       (tiling->pixels + tiling->filters) * row_bytes, p},
      scratch_bytes(sizes, *tiling));
}

void launch(const Arguments& arguments, Stream stream) {
  Launcher<Params> launcher = arguments.data<Launcher<Params>>();
  Params& p = launcher.params;
  p.bind(arguments);
  p.partials = static_cast<float*>(arguments.scratch);
  launcher.launch(p, arguments.dependent, stream);
  if (p.splits == 1) return;
  p.sums_splits = true;
  launcher.blocks = p.tiles;
  launcher.launch(p, arguments.dependent, stream);
}

}  // namespace

void add_general_conv_kernel(KernelDefs& defs) {
  add_for_convolutions(defs, {.name = "cuda.conv_general",
                              .priority = 21,
                              .supports = supports,
                              .choices = choices,
                              .prepare = prepare,
                              .launch = launch,
                              .dependent_launch = true});
}

}  // namespace runner::cuda
