#include "src/ops/rules.h"

// Ops that work on or pick whole rows.
namespace runner {
namespace {

template <class Norm>
Types infer_norm(const Inference& node) {
  const auto params = node.params<Norm>();
  if (const std::optional<double> eps = params.eps; eps && !(*eps >= 0)) {
    fail(Code::graph, "eps must not be negative, but is {}", *eps);
  }
  require_floating(node, 0);
  node.require_min_rank(0, 1);
  const Dims row = params.normalized_shape ? *params.normalized_shape
                   : node.has(1)           ? node.input(1).shape
                   : node.has(2)           ? node.input(2).shape
                                           : Dims{node.input(0).shape.back()};
  if (row.empty()) fail(Code::shape, "the normalized shape must have at least one axis");
  const auto rank = static_cast<std::int64_t>(row.size());
  for (std::size_t i = 0; i < node.input_count(); ++i) {
    if (!node.has(i)) continue;
    node.require_same_dtype(i, 0);
    i == 0 ? node.require_min_rank(i, row.size()) : node.require_rank(i, row.size());
    for (std::int64_t axis = 0; axis < rank; ++axis) {
      node.require_size(i, axis - rank, row[axis], "as in the normalized shape");
    }
  }
  return {node.input(0)};
}

Types infer_softmax(const Inference& node) {
  require_floating(node, 0);
  const std::int64_t dim = node.params<ops::Softmax>().dim;
  if (!is_scalar_axis(node, dim)) static_cast<void>(node.axis(0, dim));
  return {node.input(0)};
}

Types infer_embedding(const Inference& node) {
  require_indices(node, 0);
  node.require_rank(1, 2);
  ValueType result{node.input(1).dtype, node.input(0).shape};
  result.shape.push_back(node.input(1).shape[1]);
  return {std::move(result)};
}

std::optional<IndexUse> embedding_indices(const Inference& node, std::size_t input) {
  if (input != 0) return std::nullopt;
  return IndexUse{IndexUse::Kind::row, node.input(1).shape[0]};
}

Work embedding_work(const Op& /*op*/, std::span<const TensorDesc* const> inputs,
                    const TensorDesc& output, Work /*plain*/) {
  return {inputs[0]->bytes() + 2 * output.bytes(), 0};
}

}  // namespace

void add_norm_and_softmax_ops(OpDefs& defs) {
  defs.add(
      define_op<ops::RmsNorm>(
          {.inputs = {"input", "weight?"},
           .summary =
               "Divides by the root mean square over `normalized_shape`, which defaults to the "
               "weight's shape, or else the last axis. `eps` defaults to 2⁻²³. One floating type.",
           .infer = infer_norm<ops::RmsNorm>}),
      {.role = Role::norm, .rounds_once = true});
  defs.add(
      define_op<ops::LayerNorm>(
          {.inputs = {"input", "weight?", "bias?"},
           .summary =
               "Normalises the mean and variance over `normalized_shape`, which defaults to the "
               "weight's or bias's shape, or else the last axis. One floating type.",
           .infer = infer_norm<ops::LayerNorm>}),
      {.role = Role::norm, .rounds_once = true});
  defs.add(define_op<ops::Softmax>(
               {.inputs = {"input"},
                .summary = "Floating. A row of nothing but −inf gives NaN, as in PyTorch.",
                .infer = infer_softmax}),
           {.role = Role::saturating, .rounds_once = true});

  defs.add(
      define_op<ops::Embedding>(
          {.inputs = {"input", "weight"},
           .summary = "The rows of a weight `[rows, width]`, of any type, that the input names. An "
                      "index outside `[0, rows)` is a fault and gives zeros.",
           .infer = infer_embedding,
           .index_use = embedding_indices,
           .work = embedding_work}),
      {.role = Role::lookup, .sensitivity = Sensitivity::inherited});
}

}  // namespace runner
