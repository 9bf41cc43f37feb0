#include "runner/ops/nn.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "ops/reference/reference.h"

namespace runner::test {
namespace {

Results linear(const Op& /*op*/, const Operands& operands) {
  const Array& x = *operands[0];
  const Array& weight = *operands[1];
  const Array* bias = optional_operand(operands, 2);
  const Index out = weight.shape[0];
  const Index in = weight.shape[1];
  Sizes shape = x.shape;
  shape.back() = out;
  Array y(x.dtype, shape);
  for (Index i = 0; i < y.size(); ++i) {
    y.reals[i] = dot(x.reals.data() + i / out * in, weight.reals.data() + i % out * in, in);
    if (bias != nullptr) y.reals[i] += (*bias)[i % out];
  }
  return only(std::move(y));
}

/// The weight's element `i`, if all were in the order in which they are stored.
double expert_weight(const Op& op, const Operands& operands, Index i) {
  const Array& values = *operands[1];
  const Array* scales = optional_operand(operands, 4);
  if (scales == nullptr) return values[i];
  if (values.dtype != DType::u8) return values[i] * (*scales)[i / (values.size() / scales->size())];
  const Index group = i / (2 * values.size() / scales->size());
  const Index code = (values.integers[i / 2] >> i % 2 * 4) % 16;
  constexpr std::array sizes{0., 0.5, 1., 1.5, 2., 3., 4., 6.};
  if (op.as<ops::ExpertLinear>().fp4)
    return (code < 8 ? 1 : -1) * sizes.at(code % 8) * (*scales)[group];
  const Array* zero_points = optional_operand(operands, 5);
  return static_cast<double>(code -
                             (zero_points != nullptr ? zero_points->integers[group] % 16 : 8)) *
         (*scales)[group];
}

Results expert_linear(const Op& op, const Operands& operands) {
  const Array& x = *operands[0];
  const Array& ids = *operands[2];
  const Array* bias = optional_operand(operands, 3);
  const Array* permutation = optional_operand(operands, 6);
  const Index out = operands[1]->shape[1];
  const Index in = x.shape.back();
  Array y(x.dtype, {ids.shape[0], ids.shape[1], out});
  for (Index i = 0; i < y.size(); ++i) {
    const Index expert = ids.integers[i / out];
    if (expert < 0 || expert >= operands[1]->shape[0]) continue;
    const Index row = x.rank() == 3 ? i / out : i / out / ids.shape[1];
    const Index column = expert * out + i % out;
    for (Index k = 0; k < in; ++k) {
      const Index source = permutation != nullptr ? permutation->integers[expert * in + k] : k;
      if (source >= 0 && source < in)
        y.reals[i] += x[row * in + source] * expert_weight(op, operands, column * in + k);
    }
    if (bias != nullptr) y.reals[i] += (*bias)[column];
  }
  return only(std::move(y));
}

Sizes followed_by(Sizes shape, const Sizes& more) {
  for (const Index size : more) shape.push_back(size);
  return shape;
}

Results matmul(const Op& /*op*/, const Operands& operands) {
  Array a = *operands[0];
  Array b = *operands[1];
  if (a.rank() == 1) a.shape.insert(a.shape.begin(), 1);
  if (b.rank() == 1) b.shape.push_back(1);
  const Index m = a.shape[a.rank() - 2];
  const Index k = a.shape.back();
  const Index n = b.shape.back();
  const Sizes batch =
      broadcast_shape({a.shape.begin(), a.shape.end() - 2}, {b.shape.begin(), b.shape.end() - 2});
  a = a.broadcast(followed_by(batch, {m, k}));
  b = b.broadcast(followed_by(batch, {k, n}));
  const Sizes by_column{count(batch), n, k};
  b = b.gather(offsets(by_column, {k * n, 1, n}), by_column);

  Sizes shape = batch;
  if (operands[0]->rank() > 1) shape.push_back(m);
  if (operands[1]->rank() > 1) shape.push_back(n);
  Array y(a.dtype, shape);
  for (Index i = 0; i < y.size(); ++i) {
    const Index column = i / (m * n) * n + i % n;
    y.reals[i] = dot(a.reals.data() + i / n * k, b.reals.data() + column * k, k);
  }
  return only(std::move(y));
}

Results embedding(const Op& /*op*/, const Operands& operands) {
  const Array& indices = *operands[0];
  const Array& weight = *operands[1];
  const Index width = weight.shape[1];
  Array y(weight.dtype, followed_by(indices.shape, {width}));
  for (Index i = 0; i < y.size(); ++i) {
    const Index row = indices.integers[i / width];
    if (row < 0 || row >= weight.shape[0]) continue;
    if (is_floating(y.dtype)) {
      y.reals[i] = weight.reals[row * width + i % width];
    } else {
      y.integers[i] = weight.integers[row * width + i % width];
    }
  }
  return only(std::move(y));
}

Results normalize(const Operands& operands, const std::optional<Dims>& normalized_shape, double eps,
                  bool centred) {
  Array y = *operands[0];
  const Array* weight = optional_operand(operands, 1);
  const Array* bias = optional_operand(operands, 2);
  Index width = weight != nullptr ? weight->size()
                : bias != nullptr ? bias->size()
                                  : y.shape.back();
  if (normalized_shape)
    width = count({y.shape.end() - std::ssize(*normalized_shape), y.shape.end()});
  for (Index start = 0; start < y.size(); start += width) {
    double* row = &y.reals[start];
    double mean = 0;
    for (Index i = 0; centred && i < width; ++i) mean += row[i];
    for (Index i = 0; i < width; ++i) row[i] -= mean / static_cast<double>(width);
    const double deviation = std::sqrt(dot(row, row, width) / static_cast<double>(width) + eps);
    for (Index i = 0; i < width; ++i) {
      row[i] /= deviation;
      if (weight != nullptr) row[i] *= (*weight)[i];
      if (bias != nullptr) row[i] += (*bias)[i];
    }
  }
  return only(std::move(y));
}

Results rms_norm(const Op& op, const Operands& operands) {
  const auto params = op.as<ops::RmsNorm>();
  return normalize(operands, params.normalized_shape, params.eps.value_or(0x1p-23), false);
}

Results layer_norm(const Op& op, const Operands& operands) {
  const auto params = op.as<ops::LayerNorm>();
  return normalize(operands, params.normalized_shape, params.eps, true);
}

/// The lines that run along one axis.
struct Lines {
  Sizes starts;
  Index length = 0;
  Index stride = 0;

  Lines(Sizes shape, Index axis) : length(shape[axis]) {
    const Sizes strides = dense_strides(shape);
    stride = strides[axis];
    shape[axis] = 1;
    starts = offsets(shape, strides);
  }
};

Results softmax(const Op& op, const Operands& operands) {
  Array y = *operands[0];
  const Lines lines(y.shape, y.axis(op.as<ops::Softmax>().dim));
  for (const Index start : lines.starts) {
    const auto at = [&](Index i) -> double& { return y.reals[start + i * lines.stride]; };
    double greatest = -HUGE_VAL;
    double sum = 0;
    for (Index i = 0; i < lines.length; ++i) greatest = std::max(greatest, at(i));
    for (Index i = 0; i < lines.length; ++i) sum += at(i) = std::exp(at(i) - greatest);
    for (Index i = 0; i < lines.length; ++i) at(i) /= sum;
  }
  return only(std::move(y));
}

Results argmax(const Op& op, const Operands& operands) {
  const Array& x = *operands[0];
  const auto params = op.as<ops::Argmax>();
  const Lines lines = params.dim ? Lines(x.shape, x.axis(*params.dim)) : Lines({x.size()}, 0);
  Sizes shape;
  for (Index axis = 0; axis < x.rank(); ++axis) {
    const bool reduced = !params.dim || axis == x.axis(*params.dim);
    if (!reduced || params.keepdim) shape.push_back(reduced ? 1 : x.shape[axis]);
  }
  const auto beats = [&](Index a, Index b) {
    if (!is_floating(x.dtype)) return x.integers[a] > x.integers[b];
    return x[a] > x[b] || (std::isnan(x[a]) && !std::isnan(x[b]));
  };
  Array y(DType::i64, shape);
  for (Index line = 0; line < y.size(); ++line) {
    const Index start = lines.starts[line];
    Index& best = y.integers[line];
    for (Index i = 1; i < lines.length; ++i) {
      if (beats(start + i * lines.stride, start + best * lines.stride)) best = i;
    }
  }
  return only(std::move(y));
}

}  // namespace

References nn_references() {
  return {{"linear", {linear}},         {"expert_linear", {expert_linear}},
          {"matmul", {matmul}},         {"embedding", {embedding, true}},
          {"layer_norm", {layer_norm}}, {"softmax", {softmax}},
          {"rms_norm", {rms_norm}},     {"argmax", {argmax, true}}};
}

}  // namespace runner::test
