#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/reference/reference.h"
#include "runner/ops.h"

namespace runner::test {
namespace {

Array cast(const Array& x, DType dtype) {
  return reference_for("cast").compute(ops::Cast{dtype}, {&x})[0];
}

/// Element i of y becomes `total` with element j of x added.
void accumulate(Array& y, Index i, Index total, const Array& x, Index j) {
  if (is_floating(y.dtype)) {
    y.reals[i] = y.reals[total] + x[j];
  } else {
    y.integers[i] = static_cast<std::uint64_t>(y.integers[total]) + x.integers[j];
  }
}

DType sum_type(const Array& x) { return is_floating(x.dtype) ? x.dtype : DType::i64; }

void multiply(Array& y, Index row, const Array& x, const Sizes& line) {
  y.set(row, 1);
  for (const Index place : line) {
    if (is_floating(y.dtype)) {
      y.reals[row] *= x[place];
    } else {
      y.integers[row] = static_cast<std::uint64_t>(y.integers[row]) * x.integers[place];
    }
  }
}

double variance(const Array& x, const Sizes& line, double correction) {
  const auto count = static_cast<double>(line.size());
  double sum = 0;
  for (const Index place : line) sum += x[place];
  double squares = line.empty() ? NAN : 0;
  for (const Index place : line) squares += std::pow(x[place] - sum / count, 2);
  return squares / std::max(count - correction, 0.);
}

Results reduce(const Op& op, const Operands& operands) {
  const Array& x = *operands[0];
  const std::optional<Index> one = op.as<ops::Max>().dim;
  Sizes axes = one ? Sizes{*one} : op.as<ops::Sum>().dim.value_or(Sizes{});
  if (axes.empty() || x.rank() == 0) {
    axes.resize(x.rank());
    std::iota(axes.begin(), axes.end(), 0);
  }
  for (Index& axis : axes) axis = x.axis(axis);
  Sizes shape;
  for (Index axis = 0; axis < x.rank(); ++axis) {
    const bool goes = std::ranges::count(axes, axis) > 0;
    if (!goes || op.as<ops::Sum>().keepdim) shape.push_back(goes ? 1 : x.shape[axis]);
  }
  const bool adds = op.name == "sum" || op.name == "mean";
  Results results{Array(adds || op.name == "prod" ? sum_type(x) : x.dtype, shape),
                  Array(DType::i64, shape)};
  Index row = 0;
  for (const Sizes& line : lines_along(x.shape, axes)) {
    if (adds) {
      for (const Index place : line) accumulate(results[0], row, row, x, place);
      if (op.name == "mean") results[0].reals[row] /= static_cast<double>(line.size());
    } else if (op.name == "prod") {
      multiply(results[0], row, x, line);
    } else if (op.name == "var" || op.name == "std") {
      const double own = variance(x, line, op.as<ops::Var>().correction);
      results[0].reals[row] = op.name == "var" ? own : std::sqrt(own);
    } else {
      const auto better = [&](Index a, Index b) {
        return op.name.ends_with("max") || std::isnan(x[a]) || std::isnan(x[b]) ? below(x, b, a)
                                                                                : below(x, a, b);
      };
      const auto best = std::ranges::min_element(line, better);
      results[0].take(row, x, *best);
      results[1].integers[row] = best - line.begin();
    }
    ++row;
  }
  results.resize(one ? 2 : 1);
  return results;
}

Results cumsum(const Op& op, const Operands& operands) {
  const Array& x = *operands[0];
  Array y(sum_type(x), x.shape);
  for (const Sizes& line : lines_along(x.shape, {x.axis(op.as<ops::Cumsum>().dim)})) {
    for (std::size_t i = 0; i < line.size(); ++i)
      accumulate(y, line[i], line[i == 0 ? 0 : i - 1], x, line[i]);
  }
  return only(std::move(y));
}

Results sort(const Op& op, const Operands& operands) {
  const Array& x = *operands[0];
  const auto topk = op.as<ops::Topk>();
  const bool descending = op.name == "topk" ? topk.largest : op.as<ops::Sort>().descending;
  const Index axis = x.axis(topk.dim);
  Sizes shape = x.shape;
  if (op.name == "topk") shape[axis] = topk.k.value();
  Results results{Array(x.dtype, shape), Array(DType::i64, shape)};
  const std::vector<Sizes> from = lines_along(x.shape, {axis});
  const std::vector<Sizes> to = lines_along(shape, {axis});
  for (std::size_t line = 0; line < from.size(); ++line) {
    Sizes order(x.shape[axis]);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, [&](Index a, Index b) {
      return below(x, from[line][descending ? b : a], from[line][descending ? a : b]);
    });
    for (Index i = 0; i < shape[axis]; ++i) {
      results[0].take(to[line][i], x, from[line][order[i]]);
      results[1].integers[to[line][i]] = order[i];
    }
  }
  return results;
}

Results concat(const Op& op, const Operands& x) {
  const Index axis = x[0]->axis(op.as<ops::Concat>().dim);
  Sizes shape = x[0]->shape;
  DType dtype = x[0]->dtype;
  for (std::size_t i = 1; i < x.size(); ++i) {
    shape[axis] += x[i]->shape[axis];
    const Array empty(dtype, {0});
    const Array other(x[i]->dtype, {0});
    if (dtype != other.dtype)
      dtype = reference_for("add").compute(ops::Add{}, {&empty, &other})[0].dtype;
  }
  Array y(dtype, shape);
  Index start = 0;
  for (const Array* part : x) {
    const Array values = cast(*part, dtype);
    const Sizes places =
        offsets(part->shape, dense_strides(shape), start * dense_strides(shape)[axis]);
    for (Index i = 0; i < values.size(); ++i) y.take(places[i], values, i);
    start += part->shape[axis];
  }
  return only(std::move(y));
}

Results gather(const Op& op, const Operands& x) {
  const Index axis = x[0]->axis(op.as<ops::Gather>().dim);
  Array index = *x[1];
  if (op.name == "index_select") {
    Sizes shape = x[0]->shape;
    shape[axis] = index.size();
    index.shape.resize(shape.size() - axis, 1);
    index = index.broadcast(shape);
  }
  Array y(x[0]->dtype, index.shape);
  const Sizes places = named_places(*x[0], axis, index);
  for (Index i = 0; i < y.size(); ++i) {
    if (places[i] >= 0) y.take(i, *x[0], places[i]);
  }
  return only(std::move(y));
}

Results scatter(const Op& op, const Operands& x) {
  Array y = *x[0];
  const Array source = cast(x[2]->rank() == 0 ? x[2]->broadcast(x[1]->shape) : *x[2], y.dtype);
  const Sizes from = offsets(x[1]->shape, dense_strides(source.shape));
  const Sizes to = named_places(y, y.axis(op.as<ops::Scatter>().dim), *x[1]);
  for (std::size_t i = 0; i < to.size(); ++i) {
    if (to[i] >= 0) y.take(to[i], source, from[i]);
  }
  return only(std::move(y));
}

Results full(const Op& op, const Operands& /*none*/) {
  const auto params = op.as<ops::Full>();
  const Shape shape = to_shape(params.size);
  Array value(DType::f32, {});
  value.reals[0] = params.fill_value;
  return only(cast(value.broadcast({shape.begin(), shape.end()}), params.dtype));
}

Results arange(const Op& op, const Operands& /*none*/) {
  const auto [start, end, step, dtype] = op.as<ops::Arange>();
  Array y(DType::i64, {0});
  for (Index value = start.value(); step > 0 ? value < end.value() : value > end.value();
       value += step)
    y.integers.push_back(value);
  y.shape = {y.size()};
  return only(cast(y, dtype));
}

}  // namespace

References general_references() {
  return {{"sum", {reduce}},
          {"mean", {reduce}},
          {"prod", {reduce}},
          {"var", {reduce}},
          {"std", {reduce}},
          {"amax", {reduce, true}},
          {"amin", {reduce, true}},
          {"max", {reduce, true}},
          {"min", {reduce, true}},
          {"cumsum", {cumsum}},
          {"sort", {sort, true}},
          {"topk", {sort, true}},
          {"concat", {concat, true}},
          {"gather", {gather, true}},
          {"index_select", {gather, true}},
          {"scatter", {scatter, true}},
          {"full", {full, true}},
          {"arange", {arange, true}}};
}

}  // namespace runner::test
