#include "src/kernels/common/image_math.h"

#include "src/base/elements.h"
#include "src/ops/fused/convolution.h"
#include "src/ops/op_params.h"

namespace runner {
namespace {

Interpolation::Axis interpolation_axis(const ops::Interpolate& op, std::int64_t in,
                                       std::int64_t out) {
  using Mode = Interpolation::Mode;
  const Mode mode = op.mode == "nearest"         ? Mode::nearest
                    : op.mode == "nearest-exact" ? Mode::nearest_exact
                    : op.mode == "bicubic"       ? Mode::cubic
                                                 : Mode::linear;
  const auto ratio = [](std::int64_t a, std::int64_t b) {
    return b == 0 ? 0 : static_cast<double>(a) / static_cast<double>(b);
  };
  const double scale = op.align_corners  ? ratio(in - 1, out - 1)
                       : op.scale_factor ? 1 / *op.scale_factor
                                         : ratio(in, out);
  // In two modes, PyTorch ignores a factor that is too near 1 to change the size.
  if (in == out && (scale == 1 || mode == Mode::nearest || mode == Mode::linear)) {
    return {Mode::same, in};
  }
  return {mode, in, scale, op.align_corners ? 0 : (scale - 1) / 2};
}

}  // namespace

Pooling::Pooling(const Case& problem)
    : input(problem.inputs[0], 2),
      output(problem.outputs[0], 2),
      y{input.height, output.height},
      x{input.width, output.width},
      greatest(problem.op.name.ends_with(ops::MaxPool2d::name)) {
  const auto pool = problem.op.as<ops::MaxPool2d>();
  if (pool.kernel_size.empty()) return;
  for (const std::size_t i : {0, 1}) {
    Axis& axis = i == 0 ? y : x;
    axis.taps = along(pool.kernel_size, i).value();
    axis.stride = pool.stride.empty() ? axis.taps : along(pool.stride, i).value();
    axis.padding = along(pool.padding, i);
    axis.dilation = along(pool.dilation, i);
  }
  const auto mean = problem.op.as<ops::AvgPool2d>();
  counts_padding = mean.count_include_pad;
  fixed_divisor = mean.divisor_override.value_or(0);
}

Interpolation::Interpolation(const Case& problem)
    : input(problem.inputs[0], problem.inputs[0].rank() - 2),
      output(problem.outputs[0], problem.inputs[0].rank() - 2) {
  const auto op = problem.op.as<ops::Interpolate>();
  y = interpolation_axis(op, input.height, output.height);
  x = interpolation_axis(op, input.width, output.width);
}

Padding::Padding(const Case& problem)
    : count(problem.outputs[0].numel()), element_bytes(size_of(problem.outputs[0].dtype)) {
  const auto op = problem.op.as<ops::Pad>();
  const TensorDesc& input = problem.inputs[0];
  const TensorDesc& output = problem.outputs[0];
  mode = op.mode == "constant"    ? Mode::constant
         : op.mode == "reflect"   ? Mode::reflect
         : op.mode == "replicate" ? Mode::replicate
                                  : Mode::circular;
  for (const std::int64_t axis : axes_by_stride(output)) {
    const std::size_t pair = 2 * (output.rank() - 1 - axis);
    const std::int64_t before = pair < op.pad.size() ? op.pad[pair].value() : 0;
    axes.at(rank++) = {input.shape[axis], output.shape[axis], before, input.strides[axis]};
  }
  for (std::int64_t i = 0; i * element_bytes < filling.size(); ++i) {
    if (is_floating(output.dtype)) {
      store_element(filling.data(), output.dtype, i, narrow_to_float(op.value));
    } else {
      const bool is_true = output.dtype == DType::boolean && op.value != 0;
      const std::int64_t whole = is_true ? 1 : integer_param(problem.op, "value").value_or(0);
      store_element(filling.data(), output.dtype, i, whole);
    }
  }
}

ChannelNorm::ChannelNorm(const Case& problem) {
  const auto op = problem.op.as<ops::GroupNorm>();
  const bool grouped = problem.op.name != ops::BatchNorm::name;
  const TensorDesc& input = problem.inputs[0];
  const TensorDesc& output = problem.outputs[0];
  const std::int64_t channels = output.shape[1] / op.num_groups;
  eps = static_cast<float>(op.eps);
  groups.push(grouped ? output.shape[0] : 1, {output.strides[0], input.strides[0], 0});
  groups.push(op.num_groups, {channels * output.strides[1], channels * input.strides[1], channels});
  within.push(1, {});
  for (const std::int64_t axis : axes_by_stride(output)) {
    if (axis == 0 && grouped) continue;
    within.push(axis == 1 ? channels : output.shape[axis],
                {output.strides[axis], input.strides[axis], axis == 1 ? 1 : 0});
  }
}

}  // namespace runner
