#include <algorithm>

#include "src/ops/rules.h"

namespace runner {
namespace {

using Axes = std::vector<std::int64_t>;

DType dtype_of_sum(const Inference& node) {
  refuse_f8(node);
  return is_floating(node.input(0).dtype) ? node.input(0).dtype : DType::i64;
}

/// No axes stands for all. `picks`: the result is one of the values, so there must be one.
Dims reduced_shape(const Inference& node, const Axes& axes, bool keepdim, bool picks) {
  const Dims& input = node.input(0).shape;
  std::vector<bool> reduced(input.size(), axes.empty());
  for (const std::int64_t dim : axes) {
    if (is_scalar_axis(node, dim)) continue;
    if (reduced[node.axis(0, dim)])
      node.refuse(Code::shape, 0, text("dim [{}] repeats an axis", join(axes)));
    reduced[node.axis(0, dim)] = true;
  }
  Dims shape;
  for (std::size_t axis = 0; axis < input.size(); ++axis) {
    if (picks && reduced[axis] && input[axis] == 0)
      node.refuse(Code::shape, 0, "an empty axis has no greatest or least value");
    if (!reduced[axis] || keepdim) shape.push_back(reduced[axis] ? Dim(1) : input[axis]);
  }
  return shape;
}

Types infer_sum(const Inference& node) {
  const auto sum = node.params<ops::Sum>();
  return {{dtype_of_sum(node), reduced_shape(node, sum.dim.value_or(Axes{}), sum.keepdim, false)}};
}

Types infer_mean(const Inference& node) {
  require_floating(node, 0);
  return infer_sum(node);
}

Types infer_extreme(const Inference& node) {
  refuse_f8(node);
  const auto extreme = node.params<ops::Amax>();
  return {{node.input(0).dtype,
           reduced_shape(node, extreme.dim.value_or(Axes{}), extreme.keepdim, true)}};
}

Types infer_indexed_extreme(const Inference& node) {
  refuse_f8(node);
  const auto extreme = node.params<ops::Max>();
  Types types{{node.input(0).dtype, reduced_shape(node, extreme.dim ? Axes{*extreme.dim} : Axes{},
                                                  extreme.keepdim, true)}};
  if (extreme.dim) types.push_back({DType::i64, types[0].shape});
  return types;
}

Types infer_argmax(const Inference& node) {
  node.require_dtype(
      0, {DType::f32, DType::f16, DType::bf16, DType::i8, DType::u8, DType::i32, DType::i64});
  return {{DType::i64, infer_indexed_extreme(node)[0].shape}};
}

Types infer_cumsum(const Inference& node) {
  static_cast<void>(node.axis(0, node.params<ops::Cumsum>().dim));
  return {{dtype_of_sum(node), node.input(0).shape}};
}

Types infer_sort(const Inference& node) {
  refuse_f8(node);
  static_cast<void>(node.axis(0, node.params<ops::Sort>().dim));
  return {node.input(0), {DType::i64, node.input(0).shape}};
}

Types infer_topk(const Inference& node) {
  const auto topk = node.params<ops::Topk>();
  const std::size_t axis = node.axis(0, topk.dim);
  if (surely_negative(node.input(0).shape[axis] - topk.k)) {
    node.refuse(Code::shape, 0, text("axis {} has fewer than k = {} values", axis, topk.k));
  }
  Types types = infer_sort(node);
  for (ValueType& type : types) type.shape[axis] = topk.k;
  return types;
}

template <class T>
OpDef on_one_input(const decltype(OpDef::infer)& infer, const char* summary) {
  return define_op<T>({.inputs = {"input"}, .summary = summary, .infer = infer});
}

}  // namespace

void add_reduction_ops(OpDefs& defs) {
  defs.add(
      on_one_input<ops::Sum>(
          infer_sum,
          "The sum over the axes in the list `dim`, or all of them. Integers and bool give i64."),
      {.role = Role::sum, .sensitivity = Sensitivity::inherited});
  defs.add(on_one_input<ops::Mean>(
               infer_mean, "The mean over the axes in the list `dim`, or all of them. Floating."),
           {.role = Role::bounded, .sensitivity = Sensitivity::inherited});
  defs.add(
      on_one_input<ops::Prod>(
          infer_sum,
          "The product over the axes in the list `dim`, or all of them. Floats accumulate in f64. "
          "Integers and bool give i64."),
      {.role = Role::unbounded});
  defs.add(
      on_one_input<ops::Var>(
          infer_mean,
          "The variance over the axes in the list `dim`, or all of them: the squared deviations, "
          "summed in f64, over max(count − `correction`, 0). Floating."),
      {.role = Role::unbounded});
  defs.add(on_one_input<ops::Std>(
               infer_mean, "The square root of `var`, taken before that is rounded. Floating."),
           {.role = Role::unbounded});
  defs.add(on_one_input<ops::Amax>(infer_extreme,
                                   "The greatest value over the axes in the list `dim`, or "
                                   "all of them. NaN wins. No reduced axis may be empty."),
           {.role = Role::select, .sensitivity = Sensitivity::inherited});
  defs.add(on_one_input<ops::Amin>(infer_extreme,
                                   "The least value over the axes in the list `dim`, or all "
                                   "of them. NaN wins. No reduced axis may be empty."),
           {.role = Role::select, .sensitivity = Sensitivity::inherited});
  defs.add(on_one_input<ops::Max>(
               infer_indexed_extreme,
               "The greatest value along the axis `dim`, or of all. With a `dim`, a second output "
               "holds the "
               "i64 indices of the first such values. NaN wins. The axis must not be empty."),
           {.role = Role::select, .sensitivity = Sensitivity::inherited});
  defs.add(on_one_input<ops::Min>(
               infer_indexed_extreme,
               "The least value along the axis `dim`, or of all. With a `dim`, a second output "
               "holds the "
               "i64 indices of the first such values. NaN wins. The axis must not be empty."),
           {.role = Role::select, .sensitivity = Sensitivity::inherited});
  defs.add(on_one_input<ops::Argmax>(
               infer_argmax,
               "The i64 index of the greatest floating or integer value along `dim`, or of all. "
               "The first "
               "of equal values wins, and NaN is the greatest. The axis must not be empty."),
           {.role = Role::predicate});
  defs.add(on_one_input<ops::Cumsum>(infer_cumsum,
                                     "Running sums along `dim`. Integers and bool give i64."),
           {.role = Role::sum, .sensitivity = Sensitivity::inherited});
  defs.add(on_one_input<ops::Sort>(
               infer_sort, "Sorted values and their i64 indices. Stable; NaN is the greatest."),
           {.role = Role::select, .sensitivity = Sensitivity::inherited});
  defs.add(on_one_input<ops::Topk>(
               infer_topk, "The first `k` values and indices of such a sort as `sort` makes."),
           {.role = Role::select, .sensitivity = Sensitivity::inherited});
}

}  // namespace runner
