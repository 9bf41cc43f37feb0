// Running values, searches, scatters that accumulate, and random numbers.
#include "src/core/sizes.h"
#include "src/ops/rules.h"

namespace runner {
namespace {

ValueType scanned(const Inference& node) {
  refuse_f8(node);
  static_cast<void>(node.axis(0, node.params<ops::Cumprod>().dim));
  return node.input(0);
}

Types infer_cumprod(const Inference& node) {
  const ValueType type = scanned(node);
  return {{is_floating(type.dtype) ? type.dtype : DType::i64, type.shape}};
}

Types infer_running_extreme(const Inference& node) {
  return {scanned(node), {DType::i64, node.input(0).shape}};
}

Types infer_logcumsumexp(const Inference& node) {
  require_floating(node, 0);
  return {scanned(node)};
}

Types infer_searchsorted(const Inference& node) {
  refuse_f8(node);
  node.require_min_rank(0, 1);
  node.require_same_dtype(1, 0);
  const Dims& sorted = node.input(0).shape;
  if (sorted.size() > 1) node.require_rank(1, sorted.size());
  for (std::int64_t axis = 0; axis + 1 < std::ssize(sorted); ++axis)
    node.require_size(1, axis, sorted[axis], "as in the sorted tensor");
  return {{DType::i64, node.input(1).shape}};
}

Types infer_random(const Inference& node) {
  require_indices(node, 0);
  if (product(node.input(0).shape) != 1) node.refuse(Code::shape, 0, "it must be one value");
  const auto [size, dtype] = node.params<ops::Rand>();
  if (!is_floating(dtype) || dtype == DType::f8e4m3)
    fail(Code::dtype, "dtype must be f32, f16 or bf16, not {}", dtype);
  return {{dtype, size}};
}

}  // namespace

void add_scan_ops(OpDefs& defs) {
  const std::vector<std::string> one{"input"};
  defs.add(define_op<ops::Cumprod>(
               {.inputs = one,
                .summary = "Running products along `dim`. Integers and bool give i64.",
                .infer = infer_cumprod}),
           {.role = Role::unbounded, .sensitivity = Sensitivity::inherited});
  defs.add(define_op<ops::Cummax>(
               {.inputs = one,
                .summary = "The greatest value so far along `dim`, and the i64 index of the last "
                           "such value. NaN wins.",
                .infer = infer_running_extreme}),
           {.role = Role::select, .sensitivity = Sensitivity::inherited});
  defs.add(define_op<ops::Cummin>({.inputs = one,
                                   .summary = "The same as `cummax` for the least value.",
                                   .infer = infer_running_extreme}),
           {.role = Role::select, .sensitivity = Sensitivity::inherited});
  defs.add(
      define_op<ops::Logcumsumexp>(
          {.inputs = one,
           .summary = "The logarithm of the running sum of exponentials along `dim`. Floating.",
           .infer = infer_logcumsumexp}),
      {.role = Role::bounded, .sensitivity = Sensitivity::inherited});
  defs.add(define_op<ops::Searchsorted>(
               {.inputs = {"sorted", "values"},
                .summary = "For each value, the i64 count of the entries in its sorted row that "
                           "are less, or with `right` not greater. A vector serves all values. One "
                           "type, in which NaN is the greatest.",
                .infer = infer_searchsorted}),
           {.role = Role::predicate, .sensitivity = Sensitivity::always});
  defs.add(define_op<ops::Rand>({.inputs = {"seed"},
                                 .summary = "Uniform over [0, 1). See [random "
                                            "numbers](#random-numbers).",
                                 .infer = infer_random}),
           {.role = Role::saturating});
  defs.add(define_op<ops::Randn>({.inputs = {"seed"},
                                  .summary = "Standard normal. See [random "
                                             "numbers](#random-numbers).",
                                  .infer = infer_random}),
           {.role = Role::saturating});
}

}  // namespace runner
