#include "src/kernels/common/conv_shape.h"

#include <algorithm>

#include "src/core/layout.h"

namespace runner {
namespace {

std::size_t spatial_axes(const Case& problem) { return problem.inputs[1].rank() - 2; }

Shape channels_last_order(const Case& problem, std::size_t input) {
  const auto rank = static_cast<std::int64_t>(problem.inputs[input].rank());
  const std::int64_t channels = rank - 1 - static_cast<std::int64_t>(spatial_axes(problem));
  Shape order;
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    if (axis != channels) order.push_back(axis);
  }
  order.push_back(channels);
  return order;
}

}  // namespace

ConvShape::ConvShape(const Case& problem) {
  const ops::FusedConv conv = ops::fused_conv_of(problem.op);
  const std::size_t axes = spatial_axes(problem);
  const auto axis = [&](std::size_t i) {
    return Axis{along(conv.stride, i), along(conv.padding, i), along(conv.dilation, i)};
  };
  input = {problem.inputs[0], axes};
  weight = {problem.inputs[1], axes};
  output = {problem.outputs[0], axes};
  if (problem.has(2)) bias_stride = problem.inputs[2].strides[0];
  if (problem.has(3)) residual = {problem.inputs[3], axes};
  if (axes == 2) y = axis(0);
  x = axis(axes - 1);
  groups = conv.groups;
  group_inputs = input.channels / groups;
  group_outputs = output.channels / groups;
  transposed = conv.transposed;
  activation = EpilogueActivation::of(problem.op);
}

bool is_channels_last(const Case& problem, std::size_t input) {
  const TensorDesc& desc = problem.inputs[input];
  std::int64_t span = desc.numel();
  if (span == 0) return true;
  for (const std::int64_t axis : channels_last_order(problem, input)) {
    span /= desc.shape[axis];
    if (desc.shape[axis] > 1 && desc.strides[axis] != span) return false;
  }
  return desc.alignment == max_alignment;
}

Support after_channels_last_copy(const Case& problem, std::size_t input) {
  return Support::after_copy_of(input, channels_last_order(problem, input));
}

Support with_packed_epilogue(const Case& problem) {
  if (problem.has(3) && !is_channels_last(problem, 3)) return after_channels_last_copy(problem, 3);
  const bool dense_bias = !problem.has(2) || is_plain(problem.inputs[2]);
  return dense_bias ? Support::yes() : Support::after_copy_of(2);
}

Support with_packed_operands(const Case& problem) {
  return is_channels_last(problem, 1) ? with_packed_epilogue(problem)
                                      : after_channels_last_copy(problem, 1);
}

bool fits_32_bits(const Case& problem) {
  constexpr std::int64_t max_side = std::int64_t{1} << 28;
  const auto fits = [](const TensorDesc& desc) {
    return desc.bytes() / size_of(desc.dtype) < INT32_MAX && desc.numel() < INT32_MAX;
  };
  const ConvShape shape(problem);
  const auto is_small = [&](const ConvShape::Axis& axis, std::int64_t size) {
    return std::max({size, axis.padding, axis.stride, axis.dilation}) < max_side;
  };
  return fits(problem.inputs[0]) && fits(problem.inputs[1]) && fits(problem.outputs[0]) &&
         is_small(shape.y, shape.input.height) && is_small(shape.x, shape.input.width);
}

void add_for_convolutions(std::vector<KernelDef>& defs, KernelDef def, bool transposed_too) {
  for (const std::string_view op : convolution_ops) {
    def.op = op;
    if (transposed_too || op != ops::ConvTranspose2d::name) defs.push_back(def);
  }
  def.op = ops::FusedConv::name;
  defs.push_back(std::move(def));
}

}  // namespace runner
