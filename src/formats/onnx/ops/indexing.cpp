// Gathers and scatters. ONNX counts a negative index from the end, where our ops take none.
#include <algorithm>
#include <utility>

#include "runner/ops.h"
#include "src/formats/onnx/ops/dynamic.h"

namespace runner::onnx {
namespace {

Term counted(const Term& index, const Dim& size) {
  return from_start(index, index.builder().integer(size));
}

Term gather(const Node& node) {
  const Term x = node[0];
  const Term index = node[1];
  const std::int64_t axis = x.axis(node.integer("axis", 0));
  if (index.rank() == 0 && index.known() != nullptr)
    return emit(ops::Select{axis, node.dims(1)[0]}, {x});
  const Term places = counted(index, x.dim(axis));
  if (axis == 0 && x.rank() == 2 && x.known() == nullptr) return emit("embedding", {places, x});
  return take(x, axis, places);
}

Op scatter_along(const Node& node, std::int64_t axis) {
  const std::string how = node.word("reduction", {"none", "add", "mul", "max", "min"});
  if (how == "none") return ops::Scatter{axis};
  return ops::ScatterReduce{axis, how == "add" ? "sum" : how == "mul" ? "prod" : "a" + how};
}

Term scatter_elements(const Node& node) {
  const std::int64_t axis = node[0].axis(node.integer("axis", 0));
  return emit(scatter_along(node, axis), {node[0], counted(node[1], node[0].dim(axis)), node[2]});
}

Term scatter_into_cache(const Node& node) {
  const Term cache = node[0];
  const std::int64_t axis = cache.axis(node.integer("axis", -2));
  Term places = along(node.builder.range(0, node[1].dim(axis)), axis, cache.rank());
  if (node.optional(2)) places = places + along(node[2], 0, cache.rank());
  if (node.word("mode", {"linear", "circular"}) == "circular")
    places = emit("remainder", {places, node.builder.integer(cache.dim(axis))});
  return emit(ops::Scatter{axis}, {cache, expand(places, node[1].shape()), node[1]});
}

/// The rows of `x`, with the axes that the tuples name merged into one, and each tuple's row.
std::pair<Term, Term> rows_and_places(const Term& x, const Term& tuples, std::int64_t batch_axes) {
  const Dims shape = x.shape();
  const Dim length = tuples.dim(-1);
  if (!length.is_static() || batch_axes < 0 || batch_axes >= std::min(x.rank(), tuples.rank()) ||
      length.value() < 1 || length.value() > x.rank() - batch_axes) {
    fail(Code::shape, "the indices {} do not fit {}", tuples.shape(), shape);
  }
  const std::int64_t end = batch_axes + length.value();
  const Dims counts = tuples.shape();
  const Dim batch = product(shape, 0, batch_axes);
  const Term all = reshape(tuples, {batch, product(counts, batch_axes, counts.size() - 1), length});
  Term places = unsqueeze(x.builder().range(0, batch), 1);
  Term is_valid;
  for (std::int64_t axis = batch_axes; axis < end; ++axis) {
    const Term size = x.builder().integer(shape[axis]);
    const Term own = counted(emit(ops::Select{2, axis - batch_axes}, {all}), shape[axis]);
    const Term fits = emit("logical_and", {emit("ge", {own, 0}), emit("lt", {own, size})});
    is_valid = is_valid ? emit("logical_and", {is_valid, fits}) : fits;
    places = places * size + own;
  }
  // An index beyond its own axis must be a fault, even if it would name some other row.
  return {reshape(x, {product(shape, 0, end), product(shape, end)}),
          reshape(where(is_valid, places, -1), {product(counts, 0, counts.size() - 1)})};
}

Term gather_nd(const Node& node) {
  const std::int64_t batch_axes = node.integer("batch_dims", 0);
  const auto [rows, places] = rows_and_places(node[0], node[1], batch_axes);
  const Dims own = node[0].shape();
  Dims shape = node[1].shape();
  const std::int64_t end = batch_axes + shape.back().value();
  shape.pop_back();
  shape.insert(shape.end(), own.begin() + end, own.end());
  return reshape(emit(ops::IndexSelect{0}, {rows, places}), shape);
}

Term scatter_nd(const Node& node) {
  const auto [rows, places] = rows_and_places(node[0], node[1], 0);
  const Dims updates{places.dim(0), rows.dim(1)};
  const Term index = expand(unsqueeze(places, 1), updates);
  return reshape(emit(scatter_along(node, 0), {rows, index, reshape(node[2], updates)}),
                 node[0].shape());
}

Term one_hot(const Node& node) {
  const Dim classes = sizes_in(scalar(cast(node[1], DType::i64)))[0];
  const std::int64_t given = node.integer("axis", -1);
  const Term index = unsqueeze(counted(cast(node[0], DType::i64), classes), given);
  const Term is_hot =
      emit("eq", {index, along(node.builder.range(0, classes), index.axis(given), index.rank())});
  return where(is_hot, emit(ops::Select{0, 1}, {node[2]}), emit(ops::Select{0, 0}, {node[2]}));
}

}  // namespace

void add_indexing_ops(Translations& all) {
  all["Gather"] = gather;
  all["GatherElements"] = [](const Node& n) {
    const std::int64_t axis = n[0].axis(n.integer("axis", 0));
    return emit(ops::Gather{axis}, {n[0], counted(n[1], n[0].dim(axis))});
  };
  all["GatherND"] = gather_nd;
  all["Scatter"] = all["ScatterElements"] = scatter_elements;
  all["ScatterND"] = scatter_nd;
  all["TensorScatter"] = scatter_into_cache;
  all["OneHot"] = one_hot;
}

}  // namespace runner::onnx
