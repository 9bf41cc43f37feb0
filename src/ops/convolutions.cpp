#include "src/ops/vision_rules.h"

namespace runner {
namespace {

/// The result's number of channels.
Dim check_channels(const Inference& node, std::size_t axes, std::int64_t groups, bool transposed) {
  const Dims& weight = node.input(1).shape;
  if (groups < 1 || groups > most_step) {
    fail(Code::graph, "groups must be from 1 to {}, not {}", most_step, groups);
  }
  if (weight[0].is_static() && weight[0].value() % groups != 0) {
    node.refuse(Code::shape, 1, text("its first size is not a multiple of {} groups", groups));
  }
  node.require_size(0, -1 - static_cast<std::int64_t>(axes),
                    transposed ? weight[0] : weight[1] * groups, "the weight's input channels");
  const Dim channels = transposed ? weight[1] * groups : weight[0];
  if (node.has(2)) {
    node.require_rank(2, 1);
    node.require_size(2, 0, channels, "the weight's output channels");
  }
  return channels;
}

Types infer_convolution(const Inference& node, const Op& op, std::size_t axes) {
  const auto conv = op.as<ops::FusedConv>();
  const bool transposed = op.name == ops::ConvTranspose2d::name;
  require_list("stride", conv.stride, axes, 1);
  require_list("padding", conv.padding, axes, 0);
  require_list("output_padding", conv.output_padding, axes, 0);
  require_list("dilation", conv.dilation, axes, 1);
  require_image(node, axes);
  node.require_same_dtype(1, 0);
  node.require_same_dtype(2, 0);
  node.require_rank(1, axes + 2);

  ValueType result = node.input(0);
  const std::size_t first = result.shape.size() - axes;
  result.shape[first - 1] = check_channels(node, axes, conv.groups, transposed);
  for (std::size_t axis = 0; axis < axes; ++axis) {
    const std::int64_t stride = along(conv.stride, axis);
    const std::int64_t padding = along(conv.padding, axis);
    const std::int64_t dilation = along(conv.dilation, axis);
    const std::int64_t extra = along(conv.output_padding, axis);
    const Dim& taps = node.input(1).shape[2 + axis];
    if (surely_below(taps, 1)) node.refuse(Code::shape, 1, "its kernel must not be empty");
    if (extra >= std::max(stride, dilation)) {
      fail(Code::graph, "output_padding ({}) must be less than the stride or the dilation", extra);
    }
    const Dim reach = (taps - 1) * dilation + 1;
    Dim& size = result.shape[first + axis];
    size = transposed ? (size - 1) * stride + reach + extra - 2 * padding
                      : (size + 2 * padding - reach) / stride + 1;
    if (surely_below(size, 1)) {
      node.refuse(Code::shape, 0,
                  text("axis {} is too small for a kernel that spans {} with a padding of {}",
                       first + axis, reach, padding));
    }
  }
  return {std::move(result)};
}

/// The layout that tensor cores read, which the ops in between then follow.
Shape convolution_order(const Op& /*op*/, std::span<const TensorDesc* const> inputs,
                        const Shape& shape) {
  return channels_last(shape.size(), shape.size() + 1 - inputs[1]->rank());
}

/// Each element of one side meets all of one filter.
template <bool transposed>
Work convolution_work(const Op& /*op*/, std::span<const TensorDesc* const> inputs,
                      const TensorDesc& output, Work plain) {
  const std::size_t filter = inputs[1]->numel() / std::max<std::int64_t>(inputs[1]->shape[0], 1);
  return {plain.bytes, 2 * filter * (transposed ? inputs[0]->numel() : output.numel())};
}

template <class T>
OpDef convolution(std::size_t axes, const char* summary) {
  return define_op<T>({.inputs = {"input", "weight", "bias?"},
                       .summary = summary,
                       .infer =
                           [axes](const Inference& node) {
                             return infer_convolution(node, node.params<T>(), axes);
                           },
                       .axis_order = convolution_order,
                       .work = convolution_work<std::is_same_v<T, ops::ConvTranspose2d>>});
}

}  // namespace

void add_convolution_ops(OpDefs& defs) {
  defs.add(
      convolution<ops::Conv1d>(
          1, "Cross-correlates `[batch, in, length]` with a weight `[out, in / groups, size]`."),
      {.role = Role::gemm, .sensitivity = Sensitivity::inherited, .is_convolution = true});
  defs.add(convolution<ops::Conv2d>(
               2, "Cross-correlates images with a weight `[out, in / groups, height, width]`."),
           {.role = Role::gemm, .sensitivity = Sensitivity::inherited, .is_convolution = true});
  defs.add(convolution<ops::ConvTranspose2d>(
               2, "The transpose of `conv2d`, with a weight `[in, out / groups, height, width]`."),
           {.role = Role::gemm, .sensitivity = Sensitivity::inherited, .is_convolution = true});
}

OpDef fused_conv_op() { return define_op<ops::FusedConv>({.axis_order = convolution_order}); }
OpDef conv_sum_op() { return define_op<ops::ConvSum>({.axis_order = convolution_order}); }

}  // namespace runner
