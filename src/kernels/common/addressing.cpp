#include "src/kernels/common/addressing.h"

#include <algorithm>

#include "src/base/elements.h"
#include "src/base/format.h"
#include "src/ops/op_params.h"

namespace runner {
namespace {

/// The axis that the op's parameter `dim` names.
std::size_t axis_of(const Case& problem) { return reduced_axis(problem).value_or(0); }

}  // namespace

Reduction::Reduction(const Case& problem) {
  const std::string& op = problem.op.name;
  kind = op == ops::Sum::name    ? Kind::sum
         : op == ops::Mean::name ? Kind::mean
         : op == ops::Prod::name ? Kind::product
         : op == ops::Var::name  ? Kind::variance
         : op == ops::Std::name  ? Kind::deviation
         : op.ends_with("max")   ? Kind::greatest
                                 : Kind::least;
  const TensorDesc& input = problem.inputs[0];
  const auto rank = static_cast<std::int64_t>(input.rank());
  std::vector<std::int64_t> axes =
      problem.op.as<ops::Sum>().dim.value_or(std::vector<std::int64_t>{});
  if (const auto one = problem.op.as<ops::Max>().dim) axes = {*one};
  kept.push(1, {});
  reduced.push(1, {});
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    const bool goes = axes.empty() || std::any_of(axes.begin(), axes.end(), [&](std::int64_t dim) {
                        return dim == axis || dim + rank == axis;
                      });
    (goes ? reduced : kept).push(input.shape[axis], {input.strides[axis]});
  }
  degrees_of_freedom =
      std::max(static_cast<double>(reduced.count) - problem.op.as<ops::Var>().correction, 0.);
}

Lines::Lines(const Case& problem) {
  const TensorDesc& input = problem.inputs[0];
  const TensorDesc& output = problem.outputs[0];
  const std::size_t axis = axis_of(problem);
  starts = axes_loop<2>({&input, &output}, 0, input.rank(), axis);
  length = input.shape[axis];
  output_length = output.shape[axis];
  input_stride = input.strides[axis];
  output_stride = output.strides[axis];
  descending = problem.op.name == ops::Topk::name ? problem.op.as<ops::Topk>().largest
                                                  : problem.op.as<ops::Sort>().descending;
}

IndexedCopy::IndexedCopy(const Case& problem)
    : scatters(problem.op.name.starts_with(ops::Scatter::name)) {
  const TensorDesc& index = problem.inputs[1];
  const TensorDesc& direct = scatters ? problem.inputs[2] : problem.outputs[0];
  const TensorDesc& indexed = scatters ? problem.outputs[0] : problem.inputs[0];
  const bool selects = problem.op.name == ops::IndexSelect::name;
  const std::size_t along = axis_of(problem);
  limit = indexed.shape[along];
  indexed_stride = indexed.strides[along];
  for (std::size_t axis = 0; axis < indexed.rank(); ++axis) {
    const std::int64_t index_stride = !selects        ? index.strides[axis]
                                      : axis == along ? index.strides[0]
                                                      : 0;
    loop.push((selects ? direct : index).shape[axis],
              {direct.rank() == 0 ? 0 : direct.strides[axis], index_stride,
               axis == along ? 0 : indexed.strides[axis]});
  }
}

std::string describe_index_fault(const Case& problem, std::int64_t value, std::uint8_t /*code*/) {
  return text("the index {} is outside axis {} of {}", value, axis_of(problem),
              problem.inputs[0].shape);
}

Progression::Progression(const Case& problem) {
  if (problem.op.name == ops::Arange::name) {
    const auto arange = problem.op.as<ops::Arange>();
    whole = arange.start.value();
    step = arange.step;
    return;
  }
  const double value = problem.op.as<ops::Full>().fill_value;
  const DType dtype = problem.outputs[0].dtype;
  is_real = is_floating(dtype);
  if (is_real) {
    real = narrow_to_float(value);
  } else {
    whole = dtype == DType::boolean && value != 0
                ? 1
                : integer_param(problem.op, "fill_value").value_or(0);
  }
}

Ternary::Ternary(const Case& problem)
    : operands{0, problem.has(1) ? 1U : 0U, problem.has(2) ? 2U : 0U},
      clamps(problem.op.name == ops::Clamp::name) {
  loop = broadcast_loop<4>({problem.outputs.data(), problem.inputs.data(),
                            &problem.inputs[operands[1]], &problem.inputs[operands[2]]});
}

}  // namespace runner
