#include "runner/ops/quantized.h"

#include "src/ops/rules.h"

namespace runner {
namespace {

Dims with_last(Dims shape, Dim size) {
  shape.back() = std::move(size);
  return shape;
}

Types infer_quantize(const Inference& node) {
  require_floating(node, 0);
  node.require_min_rank(0, 1);
  const auto [format, group_size] = node.params<ops::Quantize>();
  if (format != "int8" && format != "int4" && format != "fp8") {
    fail(Code::graph, "format must be 'int8', 'int4' or 'fp8', not '{}'", format);
  }
  if (group_size && *group_size < 1) {
    fail(Code::graph, "group_size must be positive, not {}", *group_size);
  }
  const auto& [dtype, shape] = node.input(0);
  if (group_size && surely_differ(shape.back() % *group_size, 0)) {
    node.refuse(Code::shape, 0, text("its last axis must be whole groups of {}", *group_size));
  }
  const Dims groups = with_last(shape, group_size ? shape.back() / *group_size : Dim(1));
  if (format == "fp8") return {{DType::f8e4m3, shape}, {DType::f32, groups}};
  if (format == "int8") return {{DType::i8, shape}, {dtype, groups}};
  if (surely_differ((group_size ? Dim(*group_size) : shape.back()) % 2, 0)) {
    node.refuse(Code::shape, 0, "a group of int4 values must have an even size");
  }
  return {{DType::u8, with_last(shape, shape.back() / 2)}, {dtype, groups}, {DType::u8, groups}};
}

/// Input `index` has the shape of input 0 but for the last axis.
void require_same_rows(const Inference& node, std::size_t index) {
  const Dims& shape = node.input(0).shape;
  node.require_rank(index, shape.size());
  for (std::int64_t axis = 0; axis + 1 < std::ssize(shape); ++axis) {
    node.require_size(index, axis, shape[axis], "like the input's");
  }
}

Types infer_dequantize(const Inference& node) {
  node.require_dtype(0, {DType::i8, DType::u8, DType::f8e4m3});
  node.require_min_rank(0, 1);
  require_floating(node, 1);
  require_same_rows(node, 1);
  const auto& [dtype, shape] = node.input(0);
  const Dim& groups = node.input(1).shape.back();
  if (groups == 0 ? surely_differ(shape.back(), 0) : surely_differ(shape.back() % groups, 0)) {
    node.refuse(Code::shape, 1, text("{} groups do not divide the input's last axis", groups));
  }
  if (node.has(2)) {
    if (dtype != DType::u8)
      node.refuse(Code::dtype, 0, "only int4 values, in u8, have zero points");
    node.require_dtype(2, {DType::u8});
    require_same_rows(node, 2);
    node.require_size(2, -1, groups, "the number of scales");
  }
  return {{node.input(1).dtype, with_last(shape, shape.back() * (dtype == DType::u8 ? 2 : 1))}};
}

Types infer_scaled_linear(const Inference& node) {
  const DType dtype = node.params<ops::ScaledLinear>().dtype;
  if (!is_floating(dtype) || dtype == DType::f8e4m3) {
    fail(Code::dtype, "dtype must be f32, f16 or bf16, not {}", dtype);
  }
  for (const std::size_t i : {0, 1}) {
    node.require_dtype(i, {DType::f8e4m3});
    node.require_dtype(i + 2, {DType::f32});
  }
  node.require_min_rank(0, 1);
  node.require_rank(1, 2);
  const Dims& weight = node.input(1).shape;
  node.require_size(0, -1, weight[1], "the weight's number of columns");
  require_same_rows(node, 2);
  node.require_rank(3, 2);
  for (const std::size_t i : {2, 3}) node.require_size(i, -1, 1, "one scale for each row");
  if (node.has(4)) {
    node.require_dtype(4, {dtype});
    node.require_rank(4, 1);
  }
  for (const std::size_t i : {3, 4}) {
    if (node.has(i)) node.require_size(i, 0, weight[0], "the weight's number of rows");
  }
  return {{dtype, with_last(node.input(0).shape, weight[0])}};
}

}  // namespace

void add_quantised_ops(OpDefs& defs) {
  defs.add(define_op<ops::Quantize>(
      {.inputs = {"input"},
       .summary = "Values and scales, and for `int4` also zero points, in groups along the last "
                  "axis. `format` is `int8`, `int4` or `fp8`. See [Quantised "
                  "tensors](#quantised-tensors).",
       .infer = infer_quantize}));
  defs.add(
      define_op<ops::Dequantize>(
          {.inputs = {"input", "scales", "zero_points?"},
           .summary =
               "(value − zero point) × scale, in the scales' type. The input is i8, f8e4m3, or "
               "pairs of int4 in u8.",
           .infer = infer_dequantize}),
      {.unpacks = true});
  defs.add(
      define_op<ops::ScaledLinear>(
          {.inputs = {"input", "weight", "input_scales", "weight_scales", "bias?"},
           .summary =
               "`linear` of two f8e4m3 tensors, each with an f32 scale for each row: `[..., 1]` "
               "and `[out, 1]`. The bias and the result have `dtype`.",
           .infer = infer_scaled_linear,
           .work = gemm_work}),
      {.f32_operands = 0b1100});
}

}  // namespace runner
