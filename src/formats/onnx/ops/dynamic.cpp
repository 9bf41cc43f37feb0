#include "src/formats/onnx/ops/dynamic.h"

#include "runner/ops.h"

namespace runner::onnx {
namespace {

Term shape_of(const Term& x) { return x.builder().sizes(x.shape()); }

Term integers(const Term& x) { return flat(cast(x, DType::i64)); }

Term running_count(const Term& mask) { return emit(ops::Cumsum{0}, {mask}); }

Term first_true_places(const Term& mask, const Dim& count) {
  return emit(ops::Searchsorted{true}, {running_count(mask), mask.builder().range(0, count)});
}

/// It makes an axis that lies outside the rank a fault.
Term axis_places(const Term& axes, std::int64_t rank) { return from_start(integers(axes), rank); }

}  // namespace

Term from_start(const Term& index, const Arg& size) {
  return where(emit("lt", {index, 0}), index + size, index);
}

Term true_places(const Term& mask) {
  return first_true_places(mask, sizes_in(emit(ops::Sum{}, {mask}))[0]);
}

Term by_axis(const Term& axes, const Term& values, const Term& others) {
  return emit(ops::Scatter{0}, {others, axis_places(axes, others.dim(0).value()), values});
}

Term named_axes(const Term& axes, std::int64_t rank) {
  Builder& builder = axes.builder();
  return by_axis(axes, builder.full({}, 1, DType::boolean),
                 builder.full({rank}, 0, DType::boolean));
}

Term around_axis(const Term& x, const Term& axis) {
  const Term own = named_axes(axis, x.rank());
  const Term side = running_count(own) * 2 - cast(own, DType::i64);
  const Term is_there = emit("eq", {unsqueeze(x.builder().range(0, 3), 1), side});
  return reshape(x, sizes_in(emit(ops::Prod{Integers{1}}, {where(is_there, shape_of(x), 1)})));
}

Dims dynamic_shape(const Node& node) {
  const Term x = node[0];
  Term shape = integers(node[1]);
  const std::vector<std::optional<Dim>> parts = node.builder.known_parts(node[1]);
  if (!node.flag("allowzero")) {
    Dims own = x.shape();
    own.resize(parts.size(), 0);
    shape = where(emit("eq", {shape, 0}), node.builder.sizes(own), shape);
  }
  const Term is_open = emit("eq", {shape, -1});
  const Term others = emit("maximum", {emit(ops::Prod{}, {where(is_open, 1, shape)}), 1});
  const Term rest = emit("floor_divide", {node.builder.integer(product(x.shape())), others});
  Dims sizes = sizes_in(where(is_open, rest, shape));
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    if (parts[axis] && parts[axis] != -1) sizes[axis] = *parts[axis];
  }
  return sizes;
}

Term without_axes(const Term& x, const Dims& shape, const Term& axes) {
  const Term stays = emit("logical_not", {named_axes(axes, x.rank())});
  const Term places = first_true_places(stays, x.rank() - length_of(axes));
  return reshape(x, sizes_in(take(x.builder().sizes(shape), 0, places)));
}

Term dynamic_unsqueeze(const Node& node) {
  const Term x = node[0];
  const Term is_new = named_axes(node[1], x.rank() + length_of(node[1]));
  Dims sizes = x.shape();
  sizes.insert(sizes.begin(), 1);
  const Term places = where(is_new, 0, running_count(emit("logical_not", {is_new})));
  return reshape(x, sizes_in(take(node.builder.sizes(sizes), 0, places)));
}

Term dynamic_slice(const Node& node) {
  Builder& builder = node.builder;
  Term x = node[0];
  const std::int64_t count = length_of(node[1]);
  const Term axes = node.optional(3) ? node[3] : builder.range(0, count);
  const auto spread = [&](std::size_t input, const Term& others) {
    return node.optional(input) ? by_axis(axes, integers(node[input]), others) : others;
  };
  const Term size = shape_of(x);
  const Term step = spread(4, builder.full({x.rank()}, 1, DType::i64));
  const Term backwards = cast(emit("lt", {step, 0}), DType::i64);
  const Term start = emit("clamp", {from_start(spread(1, size * 0), size), 0, size - backwards});
  const Term end =
      emit("clamp", {from_start(spread(2, size), size), 0 - backwards, size - backwards});
  const Dims lengths = sizes_in(emit("relu", {0 - emit("floor_divide", {start - end, step})}));
  const Integers cut = !node.optional(3)   ? axes_from(0, count)
                       : node.is_static(3) ? node.axes(3, x.rank())
                                           : axes_from(0, x.rank());
  for (const std::int64_t axis : cut)
    x = take(x, axis,
             builder.range(0, lengths.at(axis)) * select(step, 0, axis) + select(start, 0, axis));
  return x;
}

Term dynamic_range(const Node& node) {
  const DType dtype = is_floating(node[0].dtype()) ? DType::f32 : DType::i64;
  const auto own = [&](std::size_t input) { return cast(scalar(node[input]), dtype); };
  const Term count = dtype == DType::f32
                         ? cast(emit("ceil", {(own(1) - own(0)) / own(2)}), DType::i64)
                         : 0 - emit("floor_divide", {own(0) - own(1), own(2)});
  const Term steps = node.builder.range(0, sizes_in(emit("relu", {count}))[0], 1, dtype);
  return cast(steps * own(2) + own(0), node[0].dtype());
}

}  // namespace runner::onnx
