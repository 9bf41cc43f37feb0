#include "src/ops/rules.h"

namespace runner {
namespace {

Types infer_linear(const Inference& node) {
  require_floating(node, 0);
  node.require_same_dtype(1, 0);
  node.require_same_dtype(2, 0);
  node.require_min_rank(0, 1);
  node.require_rank(1, 2);
  const Dims& weight = node.input(1).shape;
  node.require_size(0, -1, weight[1], "the weight's number of columns");
  if (node.has(2)) {
    node.require_rank(2, 1);
    node.require_size(2, 0, weight[0], "the weight's number of rows");
  }
  ValueType result = node.input(0);
  result.shape.back() = weight[0];
  return {std::move(result)};
}

/// The weight's number of columns.
Dim check_quantised_experts(const Inference& node) {
  const auto& [dtype, weight] = node.input(1);
  const bool fp4 = node.params<ops::ExpertLinear>().fp4;
  if ((fp4 || node.has(5)) && (dtype != DType::u8 || (fp4 && node.has(5))))
    node.refuse(Code::dtype, 1, "only pairs in u8 can be fp4 or have zero points, and not both");
  if (!node.has(4)) {
    node.require_same_dtype(1, 0);
    return weight[2];
  }
  node.require_dtype(1, {DType::i8, DType::u8, DType::f8e4m3});
  require_floating(node, 4);
  node.require_rank(4, 3);
  const Dim groups = node.input(4).shape[2];
  if (groups == 0 || surely_differ(weight[2] % groups, 0))
    node.refuse(Code::shape, 4, text("{} groups do not divide the weight's last axis", groups));
  if (node.has(5)) node.require_dtype(5, {DType::u8});
  for (const std::size_t i : {4, 5}) {
    if (!node.has(i)) continue;
    node.require_rank(i, 3);
    node.require_size(i, 0, weight[0], "the number of experts");
    node.require_size(i, 1, weight[1], "the weight's number of rows");
    node.require_size(i, 2, groups, "the number of scales");
  }
  return weight[2] * (dtype == DType::u8 ? 2 : 1);
}

Types infer_expert_linear(const Inference& node) {
  require_floating(node, 0);
  node.require_same_dtype(3, 0);
  require_indices(node, 2);
  node.require_rank(1, 3);
  node.require_rank(2, 2);
  const Dims& weight = node.input(1).shape;
  const Dims& ids = node.input(2).shape;
  if (node.input(0).shape.size() != 2) {
    node.require_rank(0, 3);
    node.require_size(0, 1, ids[1], "the number of ids for each token");
  }
  node.require_size(0, 0, ids[0], "the ids' number of tokens");
  const Dim columns = check_quantised_experts(node);
  node.require_size(0, -1, columns, "the weight's number of columns");
  if (node.has(6)) {
    require_indices(node, 6);
    node.require_rank(6, 2);
    node.require_size(6, 0, weight[0], "the number of experts");
    node.require_size(6, 1, columns, "the weight's number of columns");
  }
  if (node.has(3)) {
    node.require_rank(3, 2);
    node.require_size(3, 0, weight[0], "the number of experts");
    node.require_size(3, 1, weight[1], "the weight's number of rows");
  }
  return {{node.input(0).dtype, {ids[0], ids[1], weight[1]}}};
}

/// No more experts are read than there are ids.
Work expert_work(const Op& op, std::span<const TensorDesc* const> inputs, const TensorDesc& output,
                 Work plain) {
  const Shape& weight = inputs[1]->shape;
  const std::size_t unread = std::max<std::int64_t>(weight[0] - inputs[2]->numel(), 0);
  plain.bytes -= std::min(plain.bytes, unread * weight[1] * weight[2] * size_of(inputs[1]->dtype));
  return gemm_work(op, inputs, output, plain);
}

Dims shape_of_product(const Inference& node) {
  node.require_min_rank(0, 1);
  node.require_min_rank(1, 1);
  const Dims& a = node.input(0).shape;
  const Dims& b = node.input(1).shape;
  node.require_size(1, b.size() == 1 ? -1 : -2, a.back(), "like the input's last axis");
  const auto batch = [](const Dims& shape) {
    return Dims(shape.begin(), shape.end() - (shape.size() == 1 ? 1 : 2));
  };
  Dims shape = broadcast(node, batch(a), 1, batch(b));
  if (a.size() > 1) shape.push_back(a[a.size() - 2]);
  if (b.size() > 1) shape.push_back(b.back());
  return shape;
}

Types infer_matmul(const Inference& node) {
  require_floating(node, 0);
  node.require_same_dtype(1, 0);
  return {{node.input(0).dtype, shape_of_product(node)}};
}

Types infer_integer_matmul(const Inference& node) {
  for (const std::size_t i : {0, 1}) {
    node.require_dtype(i, {DType::i8, DType::u8});
    node.require_min_rank(i, 2);
  }
  return {{DType::i32, shape_of_product(node)}};
}

}  // namespace

Work gemm_work(const Op& /*op*/, std::span<const TensorDesc* const> inputs,
               const TensorDesc& output, Work plain) {
  return {plain.bytes, 2 * static_cast<std::size_t>(output.numel()) * inputs[0]->shape.back()};
}

std::optional<IndexUse> expert_ids(const Inference& node, std::size_t input) {
  if (input == 6) return IndexUse{IndexUse::Kind::row, node.input(0).shape.back()};
  if (input != 2) return std::nullopt;
  return IndexUse{IndexUse::Kind::row, node.input(1).shape[0]};
}

void add_gemm_ops(OpDefs& defs) {
  defs.add(define_op<ops::ExpertLinear>(
      {.inputs = {"input", "weight", "ids", "bias?", "scales?", "zero_points?", "permutation?"},
       .summary =
           "The linear layers of a mixture of experts. Input `[tokens, in]` or `[tokens, k, "
           "in]`, weight `[experts, out, in]`, ids `[tokens, k]` and bias `[experts, out]` "
           "give `[tokens, k, out]`. An id that names no expert is a fault, and gives zeros. "
           "The weight may be [quantised](#quantised-tensors).",
       .infer = infer_expert_linear,
       .index_use = expert_ids,
       .work = expert_work}));
  defs.add(
      define_op<ops::IntegerMatmul>(
          {.inputs = {"input", "other"},
           .summary = "The exact product of matrices of i8 or u8, in i32. Batch axes broadcast.",
           .infer = infer_integer_matmul,
           .work = gemm_work}),
      {.role = Role::unbounded});
  defs.add(
      define_op<ops::Linear>({.inputs = {"input", "weight", "bias?"},
                              .summary = "Input `[..., in]`, weight `[out, in]` and bias `[out]` "
                                         "give `[..., out]`. One floating type.",
                              .infer = infer_linear,
                              .work = gemm_work}),
      {.role = Role::gemm, .sensitivity = Sensitivity::inherited});
  defs.add(
      define_op<ops::Matmul>({.inputs = {"input", "other"},
                              .summary = "The matrix product. Batch axes broadcast; either operand "
                                         "may be a vector. One floating type.",
                              .infer = infer_matmul,
                              .work = gemm_work}),
      {.role = Role::gemm, .sensitivity = Sensitivity::inherited});
}

}  // namespace runner
