// Ops whose number of results depends on the values.
#include "runner/ops.h"
#include "src/formats/onnx/ops/dynamic.h"

namespace runner::onnx {
namespace {

Term nonzero(const Node& node) {
  const Dims shape = node[0].shape();
  const Term places = unsqueeze(true_places(flat(cast(node[0], DType::boolean))), 0);
  Dims strides;
  Dims sizes;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    strides.push_back(max(product(shape, axis + 1), 1));
    sizes.push_back(max(shape[axis], 1));
  }
  const auto column = [&](const Dims& own) { return unsqueeze(node.builder.sizes(own), 1); };
  return emit("remainder", {emit("floor_divide", {places, column(strides)}), column(sizes)});
}

Term compress(const Node& node) {
  const Term x = node.has("axis") ? node[0] : flat(node[0]);
  return take(x, x.axis(node.integer("axis", 0)), true_places(node[1]));
}

/// The order of a matrix's rows, by a stable sort for each column from the last to the first.
Term order_of_rows(const Term& rows) {
  constexpr std::int64_t most_columns = 256;
  const Dim columns = rows.dim(1);
  if (!columns.is_static() || columns.value() > most_columns)
    unsupported("comparing slices of {} elements", columns);
  Term order = rows.builder().range(0, rows.dim(0));
  for (std::int64_t column = columns.value(); column-- > 0;)
    order = take(order, 0, emit_all(2, ops::Sort{0}, {take(select(rows, 1, column), 0, order)})[1]);
  return order;
}

Term inverse_of(const Term& order) {
  return emit(ops::Scatter{0}, {order, order, order.builder().range(0, order.dim(0))});
}

Terms unique(const Node& node) {
  const Term x = node.has("axis") ? node[0] : flat(node[0]);
  const std::int64_t axis = x.axis(node.integer("axis", 0));
  const Term front = move_axis(x, axis, 0);
  const Dim length = x.dim(axis);
  const Term rows = reshape(front, {length, product(front.shape(), 1)});
  const Term order = order_of_rows(rows);
  const Term steps = node.builder.range(0, length);
  const Term sorted = take(rows, 0, order);
  const Term changes = emit("ne", {sorted, take(sorted, 0, emit("relu", {steps - 1}))});
  const Term begins =
      emit("logical_or", {emit(ops::Sum{Integers{1}}, {changes}), emit("eq", {steps, 0})});
  const Term starts = true_places(begins);
  const Term groups = emit(ops::Cumsum{0}, {begins}) - 1;
  Term firsts = take(order, 0, starts);
  Term inverse = take(groups, 0, inverse_of(order));
  Term counts =
      emit(ops::Searchsorted{true}, {groups, node.builder.range(0, starts.dim(0))}) - starts;
  if (!node.flag("sorted", true)) {
    const Terms by_place = emit_all(2, ops::Sort{0}, {firsts});
    firsts = by_place[0];
    inverse = take(inverse_of(by_place[1]), 0, inverse);
    counts = take(counts, 0, by_place[1]);
  }
  return {take(x, axis, firsts), firsts, inverse, counts};
}

/// Boxes with the lesser corner first.
Term corners_of(const Node& node) {
  const Term boxes = cast(node[0], DType::f32);
  const Term a = narrow(boxes, 2, 0, 2);
  const Term b = narrow(boxes, 2, 2, 2);
  return node.flag("center_point_box")
             ? concat(2, {a - b / 2, a + b / 2})
             : concat(2, {emit("minimum", {a, b}), emit("maximum", {a, b})});
}

Term suppress(const Node& node) {
  Builder& builder = node.builder;
  const Term scores = node[1];
  if (scores.rank() != 3) fail(Code::shape, "its scores must have three axes");
  const Dim classes = scores.dim(1);
  const Dim count = scores.dim(2);
  const Dim lists = scores.dim(0) * classes;
  const Term order = emit_all(2, ops::Sort{2, true}, {scores})[1];
  const Dims shape{scores.dim(0), classes, count, 4};
  const Term boxes = emit(ops::Gather{2}, {expand(unsqueeze(corners_of(node), 1), shape),
                                           expand(unsqueeze(order, 3), shape)});
  const auto given = [&](std::size_t input, DType dtype) {
    return node.optional(input) ? cast(scalar(node[input]), dtype) : builder.full({}, 0, dtype);
  };
  const Term counts =
      node.optional(4) ? flat(emit(ops::Sum{Integers{2}}, {emit("gt", {scores, scalar(node[4])})}))
                       : Term();
  const Term places =
      true_places(flat(emit("nms", {reshape(boxes, {lists, count, 4}), given(3, DType::f32), counts,
                                    given(2, DType::i64)})));
  const Term list = emit("floor_divide", {places, builder.integer(max(count, 1))});
  const Term each = builder.integer(max(classes, 1));
  return stack(1, {emit("floor_divide", {list, each}), emit("remainder", {list, each}),
                   take(flat(order), 0, places)});
}

}  // namespace

void add_selection_ops(Translations& all) {
  all["NonZero"] = nonzero;
  all["Compress"] = compress;
  all["Unique"] = unique;
  all["NonMaxSuppression"] = suppress;
}

}  // namespace runner::onnx
