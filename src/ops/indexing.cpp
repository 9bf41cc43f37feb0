#include "src/ops/op_params.h"
#include "src/ops/rules.h"

namespace runner {
namespace {

Types infer_concat(const Inference& node) {
  ValueType result = node.input(0);
  const std::size_t joined = node.axis(0, node.params<ops::Concat>().dim);
  for (std::size_t i = 1; i < node.input_count(); ++i) {
    node.require_rank(i, result.shape.size());
    for (std::size_t axis = 0; axis < result.shape.size(); ++axis) {
      if (axis != joined)
        node.require_size(i, static_cast<std::int64_t>(axis), result.shape[axis],
                          "as in the first tensor");
    }
    result.shape[joined] = result.shape[joined] + node.input(i).shape[joined];
    result.dtype = promote(result.dtype, node.input(i).dtype);
  }
  return {std::move(result)};
}

std::size_t indexed_axis(const Inference& node) {
  require_indices(node, 1);
  return node.axis(0, node.params<ops::Gather>().dim);
}

/// The index may be smaller than input `other`, and along `free_axis` larger.
void require_index_within(const Inference& node, std::size_t other, std::size_t free_axis) {
  const Dims& shape = node.input(other).shape;
  node.require_rank(1, shape.size());
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (axis != free_axis && surely_negative(shape[axis] - node.input(1).shape[axis])) {
      node.refuse(Code::shape, 1, text("axis {} reaches beyond {}", axis, shape));
    }
  }
}

Types infer_gather(const Inference& node) {
  require_index_within(node, 0, indexed_axis(node));
  return {{node.input(0).dtype, node.input(1).shape}};
}

Types infer_index_select(const Inference& node) {
  node.require_rank(1, 1);
  ValueType result = node.input(0);
  result.shape[indexed_axis(node)] = node.input(1).shape[0];
  return {std::move(result)};
}

Types infer_scatter(const Inference& node) {
  require_index_within(node, 0, indexed_axis(node));
  if (!node.is_number(2)) node.require_same_dtype(2, 0);
  if (!node.input(2).shape.empty()) require_index_within(node, 2, max_rank);
  return {node.input(0)};
}

Types infer_scatter_reduce(const Inference& node) {
  require_among("reduce", node.params<ops::ScatterReduce>().reduce,
                {"sum", "prod", "amax", "amin"});
  refuse_f8(node);
  node.require_same_dtype(2, 0);
  node.require_rank(2, node.input(0).shape.size());
  return infer_scatter(node);
}

std::optional<IndexUse> along_dim(const Inference& node, std::size_t input) {
  if (input != 1) return std::nullopt;
  return IndexUse{IndexUse::Kind::row, node.input(0).shape[indexed_axis(node)]};
}

Work picking_work(const Op& /*op*/, std::span<const TensorDesc* const> inputs,
                  const TensorDesc& output, Work /*plain*/) {
  return {inputs[1]->bytes() + 2 * output.bytes(), 0};
}

void require_no_operand(const Inference& node) {
  if (node.input_count() > 0)
    fail(Code::graph, "this op takes no operand, but {} were given", node.input_count());
}

Types infer_full(const Inference& node) {
  require_no_operand(node);
  const auto full = node.params<ops::Full>();
  if (!is_floating(full.dtype) && !integer_param(node.op(), "fill_value")) {
    fail(Code::dtype, "the fill_value {} is no exact {}", full.fill_value, full.dtype);
  }
  return {{full.dtype, full.size}};
}

Types infer_arange(const Inference& node) {
  require_no_operand(node);
  const auto arange = node.params<ops::Arange>();
  if (arange.step == 0) fail(Code::graph, "step must not be 0");
  return {{arange.dtype, {max(0 - (arange.start - arange.end) / arange.step, 0)}}};
}

/// Channels-last images stay so.
Shape concat_order(const Op& /*op*/, std::span<const TensorDesc* const> inputs,
                   const Shape& shape) {
  const auto is_channels_last = [](const TensorDesc* input) {
    return input->strides[1] == 1 && !input->is_contiguous();
  };
  return shape.size() == 4 && std::ranges::any_of(inputs, is_channels_last) ? Shape{0, 2, 3, 1}
                                                                            : Shape{};
}

}  // namespace

void add_indexing_ops(OpDefs& defs) {
  defs.add(
      define_op<ops::Concat>({.inputs = {"tensors..."},
                              .summary = "Joins tensors of any type along `dim`. Types promote.",
                              .infer = infer_concat,
                              .axis_order = concat_order}),
      {.role = Role::copy, .sensitivity = Sensitivity::inherited});
  defs.add(
      define_op<ops::Gather>({.inputs = {"input", "index"},
                              .summary = "Picks elements of any type along `dim`. The index has "
                                         "the input's rank, and gives the result's shape.",
                              .infer = infer_gather,
                              .index_use = along_dim,
                              .work = picking_work}),
      {.role = Role::copy, .sensitivity = Sensitivity::inherited});
  defs.add(define_op<ops::IndexSelect>(
               {.inputs = {"input", "index"},
                .summary = "Picks slices of any type along `dim`, by an index `[count]`.",
                .infer = infer_index_select,
                .index_use = along_dim,
                .work = picking_work}),
           {.role = Role::copy, .sensitivity = Sensitivity::inherited});
  defs.add(
      define_op<ops::Scatter>(
          {.inputs = {"input", "index", "src"},
           .summary = "A new tensor: the input, of any type, with src at the indexed places along "
                      "`dim`. src may be one value. A place that several indices name gets one "
                      "of their values: on the CPU, the last.",
           .infer = infer_scatter,
           .index_use = along_dim}),
      {.role = Role::copy, .sensitivity = Sensitivity::inherited});
  defs.add(
      define_op<ops::ScatterReduce>(
          {.inputs = {"input", "index", "src"},
           .summary = "Like `scatter`, but each place gets the `sum`, `prod`, `amax` or `amin` "
                      "of its own value and all that name it. The order does not matter, so "
                      "every run gives the same bits.",
           .infer = infer_scatter_reduce,
           .index_use = along_dim}),
      {.role = Role::sum, .sensitivity = Sensitivity::inherited});
  defs.add(define_op<ops::Full>({.summary = "A tensor of any type that holds `fill_value`.",
                                 .infer = infer_full,
                                 .places_minus_infinity = true}),
           {.role = Role::full});
  defs.add(
      define_op<ops::Arange>({.summary = "From `start` up to but not including `end`, in any type. "
                                         "The bounds are sizes, so they may be expressions.",
                              .infer = infer_arange}),
      {.role = Role::arange});
}

}  // namespace runner
