#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/reference/reference.h"
#include "runner/ops.h"

namespace runner::test {
namespace {

/// Element i of y takes in element j of x. Returns whether that replaces it.
bool combine(const std::string& how, Array& y, Index i, const Array& x, Index j) {
  if (how == "amax" || how == "amin") {
    const bool floats = is_floating(x.dtype);
    const long double own = floats ? x[j] : static_cast<long double>(x.integers[j]);
    const long double held = floats ? y[i] : static_cast<long double>(y.integers[i]);
    const bool wins = std::isnan(own) || (how == "amax" ? own >= held : own <= held);
    if (wins) y.take(i, x, j);
    return wins;
  }
  if (is_floating(y.dtype)) {
    y.reals[i] = how == "sum" ? y[i] + x[j] : y[i] * x[j];
  } else {
    const auto held = static_cast<std::uint64_t>(y.integers[i]);
    y.integers[i] = wrap_to(y.dtype, how == "sum" ? held + x.integers[j] : held * x.integers[j]);
  }
  return false;
}

Results scan(const Op& op, const Operands& operands) {
  const Array& x = *operands[0];
  const bool multiplies = op.name == "cumprod";
  const std::string how = multiplies ? "prod" : op.name == "cummax" ? "amax" : "amin";
  Results results{Array(multiplies && !is_floating(x.dtype) ? DType::i64 : x.dtype, x.shape),
                  Array(DType::i64, x.shape)};
  Array& y = results[0];
  for (const Sizes& line : lines_along(x.shape, {x.axis(op.as<ops::Cumprod>().dim)})) {
    for (std::size_t i = 0; i < line.size(); ++i) {
      y.take(line[i], i == 0 ? x : y, line[i == 0 ? 0 : i - 1]);
      if (i == 0) continue;
      results[1].integers[line[i]] =
          combine(how, y, line[i], x, line[i]) ? i : results[1].integers[line[i - 1]];
    }
  }
  results.resize(multiplies ? 1 : 2);
  return results;
}

Results logcumsumexp(const Op& op, const Operands& operands) {
  Array y = *operands[0];
  for (const Sizes& line : lines_along(y.shape, {y.axis(op.as<ops::Logcumsumexp>().dim)})) {
    long double sum = 0;
    for (const Index place : line)
      y.reals[place] = static_cast<double>(std::log(sum += expl(y[place])));
  }
  return only(std::move(y));
}

Results searchsorted(const Op& op, const Operands& x) {
  const Index length = x[0]->shape.back();
  Array y(DType::i64, x[1]->shape);
  Array pair(x[0]->dtype, {2});
  for (Index i = 0; i < y.size(); ++i) {
    const Index row = x[0]->rank() == 1 ? 0 : i / y.shape.back();
    pair.take(1, *x[1], i);
    for (Index j = 0; j < length; ++j) {
      pair.take(0, *x[0], row * length + j);
      if (op.as<ops::Searchsorted>().right ? !below(pair, 1, 0) : below(pair, 0, 1))
        ++y.integers[i];
    }
  }
  return only(std::move(y));
}

Results scatter_reduce(const Op& op, const Operands& x) {
  const auto [dim, how] = op.as<ops::ScatterReduce>();
  Array y = *x[0];
  const Sizes from = offsets(x[1]->shape, dense_strides(x[2]->shape));
  const Sizes to = named_places(y, y.axis(dim), *x[1]);
  for (std::size_t i = 0; i < to.size(); ++i) {
    if (to[i] >= 0) combine(how, y, to[i], *x[2], from[i]);
  }
  return only(std::move(y));
}

Results random(const Op& op, const Operands& x) {
  const auto [size, dtype] = op.as<ops::Rand>();
  const Shape shape = to_shape(size);
  Array y(dtype, {shape.begin(), shape.end()});
  const auto uniform = [&](Index i, int digits) {
    return std::ldexp(philox_word(x[0]->integers[0], 0, i) >> (32U - digits), -digits);
  };
  for (Index i = 0; i < y.size(); ++i) {
    const double angle = 2 * std::numbers::pi * uniform(i / 2 * 2 + 1, 24);
    y.reals[i] = op.name == "rand" ? uniform(i, dtype == DType::f32   ? 24
                                                : dtype == DType::f16 ? 11
                                                                      : 8)
                                   : std::sqrt(-2 * std::log1p(-uniform(i / 2 * 2, 24))) *
                                         (i % 2 == 0 ? std::cos(angle) : std::sin(angle));
  }
  return only(std::move(y));
}

Results integer_matmul(const Op& /*op*/, const Operands& x) {
  const auto real = [](const Array& own) {
    return reference_for("cast").compute(ops::Cast{DType::f32}, {&own})[0];
  };
  const Array a = real(*x[0]);
  const Array b = real(*x[1]);
  const Array product = reference_for("matmul").compute(ops::Matmul{}, {&a, &b})[0];
  return reference_for("cast").compute(ops::Cast{DType::i32}, {&product});
}

}  // namespace

References scan_references() {
  return {{"cumprod", {scan}},
          {"cummax", {scan, true}},
          {"cummin", {scan, true}},
          {"logcumsumexp", {logcumsumexp}},
          {"searchsorted", {searchsorted, true}},
          {"scatter_reduce", {scatter_reduce}},
          {"rand", {random, true}},
          {"randn", {random}},
          {"integer_matmul", {integer_matmul, true}}};
}

}  // namespace runner::test
