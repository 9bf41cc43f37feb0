#include <cmath>

#include "src/ops/fused/group_norm.h"
#include "src/ops/op_params.h"
#include "src/ops/vision_rules.h"

// Norms over channels, pooling, interpolation and padding.
namespace runner {
namespace {

void require_pixels(const Inference& node, std::size_t axis) {
  if (node.input(0).shape[axis] == 0) {
    node.refuse(Code::shape, 0, text("axis {} must not be empty", axis));
  }
}

/// Every operand but the first has a value for each channel.
Types infer_channel_norm(const Inference& node, double eps) {
  if (!(eps >= 0)) fail(Code::graph, "eps must not be negative, but is {}", eps);
  require_floating(node, 0);
  node.require_min_rank(0, 2);
  for (std::size_t i = 1; i < node.input_count(); ++i) {
    if (!node.has(i)) continue;
    if (node.input(i).dtype != DType::f32) node.require_same_dtype(i, 0);
    node.require_rank(i, 1);
    node.require_size(i, 0, node.input(0).shape[1], "the input's channels");
  }
  return {node.input(0)};
}

Types infer_batch_norm(const Inference& node) {
  return infer_channel_norm(node, node.params<ops::BatchNorm>().eps);
}

Types infer_group_norm(const Inference& node) {
  const auto [groups, eps] = node.params<ops::GroupNorm>();
  if (groups < 1) fail(Code::graph, "num_groups must be positive, not {}", groups);
  Types result = infer_channel_norm(node, eps);
  const Dim& channels = node.input(0).shape[1];
  if (channels.is_static() && channels.value() % groups != 0) {
    node.refuse(Code::shape, 0, text("its channels are not a multiple of {} groups", groups));
  }
  return result;
}

template <class T>
Types infer_pool(const Inference& node) {
  const Op op = node.params<T>();
  auto pool = op.as<ops::MaxPool2d>();
  if (pool.stride.empty()) pool.stride = pool.kernel_size;
  require_list("kernel_size", pool.kernel_size, 2, 1);
  require_list("stride", pool.stride, 2, 1);
  require_list("padding", pool.padding, 2, 0);
  require_list("dilation", pool.dilation, 2, 1);
  if (op.as<ops::AvgPool2d>().divisor_override == 0) {
    fail(Code::graph, "divisor_override must not be 0");
  }
  require_image(node, 2);
  ValueType result = node.input(0);
  for (std::size_t axis = 0; axis < 2; ++axis) {
    const std::size_t own = result.shape.size() - 2 + axis;
    const Dim& taps = along(pool.kernel_size, axis);
    const Dim& stride = along(pool.stride, axis);
    const std::int64_t padding = along(pool.padding, axis);
    if (surely_below(taps, 2 * padding)) {
      fail(Code::graph, "padding ({}) must be at most half of kernel_size ({})", padding, taps);
    }
    require_pixels(node, own);
    Dim& size = result.shape[own];
    const Dim room = size + 2 * padding - (taps - 1) * along(pool.dilation, axis) - 1;
    // Rounding up adds no window that would start beyond the input.
    size = pool.ceil_mode ? min(room + stride - 1, size + padding - 1) / stride + 1
                          : room / stride + 1;
    if (surely_below(size, 1)) {
      node.refuse(Code::shape, 0, text("axis {} is too small for the window", own));
    }
  }
  return {std::move(result)};
}

Types infer_adaptive_pool(const Inference& node) {
  const Dims sizes = node.params<ops::AdaptiveAvgPool2d>().output_size;
  require_list("output_size", sizes, 2, 0);
  require_image(node, 2);
  ValueType result = node.input(0);
  for (std::size_t axis = 0; axis < 2; ++axis) {
    require_pixels(node, result.shape.size() - 2 + axis);
    result.shape[result.shape.size() - 2 + axis] = along(sizes, axis);
  }
  return {std::move(result)};
}

/// floor(size * factor), with the factor read as the simplest fraction that rounds to it, since the
/// size may be an expression.
Dim scaled(const Dim& size, double factor) {
  constexpr std::int64_t most_denominator = std::int64_t{1} << 24;
  std::array<std::int64_t, 2> before{1, 0};
  std::array<std::int64_t, 2> now{static_cast<std::int64_t>(factor), 1};
  double rest = factor;
  while (static_cast<double>(now[0]) / static_cast<double>(now[1]) != factor) {
    rest = 1 / (rest - std::floor(rest));
    if (!(rest * static_cast<double>(now[1]) <= most_denominator)) break;
    const auto term = static_cast<std::int64_t>(rest);
    before = {term * now[0] + before[0], term * now[1] + before[1]};
    std::swap(before, now);
  }
  return size * now[0] / now[1];
}

Types infer_interpolate(const Inference& node) {
  const auto [sizes, factor, mode, align_corners] = node.params<ops::Interpolate>();
  require_among("mode", mode, {"nearest", "nearest-exact", "linear", "bilinear", "bicubic"});
  const bool nearest = mode.starts_with("nearest");
  if (!sizes && !factor) fail(Code::graph, "give either size or scale_factor, or both");
  if (factor && !(*factor > 0x1p-24 && *factor < 0x1p24)) {
    fail(Code::graph, "scale_factor must be positive, and within 2^-24 to 2^24, not {}", *factor);
  }
  if (nearest && align_corners) fail(Code::graph, "align_corners has no meaning for {}", mode);
  require_floating(node, 0);
  ValueType result = node.input(0);
  const std::size_t axes = mode == "linear" || (nearest && result.shape.size() == 3) ? 1 : 2;
  node.require_rank(0, axes + 2);
  if (sizes) require_list("size", *sizes, axes, 1);
  for (std::size_t axis = 0; axis < axes; ++axis) {
    require_pixels(node, 2 + axis);
    Dim& size = result.shape[2 + axis];
    size = sizes ? along(*sizes, axis) : scaled(size, factor.value_or(1));
    if (size == 0) node.refuse(Code::shape, 0, text("nothing would be left of axis {}", 2 + axis));
  }
  return {std::move(result)};
}

void check_margin(const Inference& node, const std::string& mode, std::size_t axis,
                  const Dim& margin) {
  if (mode == "constant" || margin == 0) return;
  require_pixels(node, axis);
  const Dim& size = node.input(0).shape[axis];
  if (mode == "reflect" && surely_below(size - margin, 1)) {
    node.refuse(Code::shape, 0, text("axis {} is too small to reflect {} elements", axis, margin));
  }
  if (mode == "circular" && (surely_negative(size - margin) || surely_negative(margin))) {
    node.refuse(Code::shape, 0,
                text("a circular pad of axis {} must be from 0 to {}, not {}", axis, size, margin));
  }
}

Types infer_pad(const Inference& node) {
  const auto [pad, mode, value] = node.params<ops::Pad>();
  require_among("mode", mode, {"constant", "reflect", "replicate", "circular"});
  if (pad.size() % 2 != 0) fail(Code::graph, "pad takes pairs of sizes, not {} sizes", pad.size());
  if (mode != "constant" && value != 0) fail(Code::graph, "value has no meaning for {}", mode);
  ValueType result = node.input(0);
  if (!is_floating(result.dtype) && !integer_param(node.op(), "value")) {
    node.refuse(Code::dtype, 0, text("it cannot be padded with {}", value));
  }
  node.require_min_rank(0, pad.size() / 2);
  for (std::size_t pair = 0; pair < pad.size() / 2; ++pair) {
    const std::size_t axis = result.shape.size() - 1 - pair;
    check_margin(node, mode, axis, pad[2 * pair]);
    check_margin(node, mode, axis, pad[2 * pair + 1]);
    Dim& size = result.shape[axis];
    if (surely_negative(size + min(pad[2 * pair], 0) + min(pad[2 * pair + 1], 0))) {
      node.refuse(Code::shape, 0, text("axis {} is too small to cut that much from", axis));
    }
    size = size + pad[2 * pair] + pad[2 * pair + 1];
  }
  return {std::move(result)};
}

/// Channels-last if the input is, and row-major otherwise.
Shape follow_channels(const Op& op, std::span<const TensorDesc* const> inputs, const Shape& shape) {
  const TensorDesc& input = *inputs[0];
  if (input.rank() < 3) return order_of_input(op, inputs, shape);
  const std::size_t axis = op.name.ends_with("2d") ? input.rank() - 3 : 1;
  if (input.strides[axis] != 1 || input.shape[axis] == 1) return {};
  return channels_last(input.rank(), axis);
}

Work pool_work(const Op& op, std::span<const TensorDesc* const> inputs, const TensorDesc& output,
               Work plain) {
  // An adaptive pool has no such parameter, and its windows hardly overlap.
  const Dims window = op.as<ops::MaxPool2d>().kernel_size;
  std::size_t taps = output.numel();
  for (std::size_t axis = 0; !window.empty() && axis < 2; ++axis) {
    taps *= std::min(along(window, axis).value(), inputs[0]->shape[inputs[0]->rank() - 2 + axis]);
  }
  return {plain.bytes, std::max<std::size_t>(taps, inputs[0]->numel())};
}

template <class T>
OpDef image_op(Types (*infer)(const Inference&), const char* summary,
               const std::vector<std::string>& inputs = {"input"}) {
  return define_op<T>({.inputs = inputs,
                       .summary = summary,
                       .infer = infer,
                       .axis_order = follow_channels,
                       .work = T::name.ends_with("pool2d") ? pool_work : nullptr,
                       .places_minus_infinity = std::is_same_v<T, ops::Pad>});
}

}  // namespace

void require_image(const Inference& node, std::size_t axes) {
  require_floating(node, 0);
  if (node.input(0).shape.size() != axes + 1) node.require_rank(0, axes + 2);
}

Shape channels_last(std::size_t rank, std::size_t channel_axis) {
  Shape order;
  for (std::size_t axis = 0; axis < rank; ++axis) {
    if (axis != channel_axis) order.push_back(static_cast<std::int64_t>(axis));
  }
  order.push_back(static_cast<std::int64_t>(channel_axis));
  return order;
}

OpDef fused_group_norm_op() {
  return define_op<ops::FusedGroupNorm>({.axis_order = follow_channels});
}

void add_vision_ops(OpDefs& defs) {
  add_convolution_ops(defs);
  // The statistics are folded in f32, and a variance may well exceed f16's range.
  defs.add(
      image_op<ops::BatchNorm>(
          infer_batch_norm, "Normalises each channel by its running statistics, as in inference.",
          {"input", "running_mean", "running_var", "weight?", "bias?"}),
      {.role = Role::norm, .f32_operands = 0b11110});
  defs.add(image_op<ops::GroupNorm>(
               infer_group_norm,
               "Normalises each group of channels of each item, then scales and shifts.",
               {"input", "weight?", "bias?"}),
           {.role = Role::norm});
  defs.add(image_op<ops::MaxPool2d>(infer_pool<ops::MaxPool2d>,
                                    "The greatest value of each window. NaN wins."),
           {.role = Role::select, .sensitivity = Sensitivity::inherited});
  defs.add(image_op<ops::AvgPool2d>(infer_pool<ops::AvgPool2d>, "The mean of each window."),
           {.role = Role::bounded, .sensitivity = Sensitivity::inherited});
  defs.add(
      image_op<ops::AdaptiveMaxPool2d>(
          infer_adaptive_pool, "The greatest value of each of `output_size` windows. NaN wins."),
      {.role = Role::select, .sensitivity = Sensitivity::inherited});
  defs.add(image_op<ops::AdaptiveAvgPool2d>(infer_adaptive_pool,
                                            "The mean of each of `output_size` windows."),
           {.role = Role::bounded, .sensitivity = Sensitivity::inherited});
  defs.add(
      image_op<ops::Interpolate>(
          infer_interpolate,
          "Resizes one or two spatial axes: `nearest`, `nearest-exact`, `linear`, `bilinear` or "
          "`bicubic`."),
      {.role = Role::bounded, .sensitivity = Sensitivity::inherited});
  defs.add(image_op<ops::Pad>(infer_pad,
                              "Pads or cuts the last axes of any type: `constant`, `reflect`, "
                              "`replicate` or `circular`."),
           {.role = Role::copy, .sensitivity = Sensitivity::inherited});
}

}  // namespace runner
