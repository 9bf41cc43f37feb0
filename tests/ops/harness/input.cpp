#include "ops/harness/input.h"

#include <algorithm>
#include <numbers>
#include <numeric>
#include <utility>

#include "src/base/format.h"

namespace runner::test {

std::uint64_t Random::bits() {
  std::uint64_t x = state_ += 0x9E3779B97F4A7C15U;
  x = (x ^ (x >> 30U)) * 0xBF58476D1CE4E5B9U;
  x = (x ^ (x >> 27U)) * 0x94D049BB133111EBU;
  return x ^ (x >> 31U);
}

double Random::normal() {
  const std::uint64_t x = bits();
  const auto sum = static_cast<std::int64_t>((x & 0xFFFFU) + ((x >> 16U) & 0xFFFFU) +
                                             ((x >> 32U) & 0xFFFFU) + (x >> 48U));
  return (static_cast<double>(sum) / 65535 - 2) * std::numbers::sqrt3;
}

Fill normal(double deviation, double mean) {
  return [=](Array& array, Random& random) {
    for (Index i = 0, size = array.size(); i < size; ++i) {
      array.set(i, mean + deviation * random.normal());
    }
  };
}

Fill between(std::int64_t low, std::int64_t high) {
  return [=](Array& array, Random& random) {
    for (Index i = 0; i < array.size(); ++i) {
      array.set(i, static_cast<double>(low + static_cast<Index>(random.bits() % (high - low))));
    }
  };
}

Fill cycle(std::vector<double> values) {
  return [values = std::move(values)](Array& array, Random&) {
    for (Index i = 0; i < array.size(); ++i) array.set(i, values[i % values.size()]);
  };
}

Fill plant(double value, Sizes places) {
  return [value, places = std::move(places)](Array& array, Random&) {
    for (const Index place : places) array.set(place, value);
  };
}

TensorDesc Layout::describe(DType dtype, const Sizes& shape) const {
  Sizes strides(shape.size());
  Index stride = step;
  for (Index level = std::ssize(shape) - 1; level >= 0; --level) {
    const Index axis = order.empty() ? level : order[level];
    if (axis == repeated) continue;
    strides[axis] = stride;
    stride *= std::max<Index>(shape[axis], 1);
    if (level == std::ssize(shape) - 1) stride += padding;
  }
  TensorDesc desc(dtype, shape, strides);
  desc.alignment = std::gcd(max_alignment, offset * size_of(dtype));
  return desc;
}

Layout transposed_layout(std::size_t rank) {
  Sizes order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[rank - 1], order[rank - 2]);
  return {.order = order};
}

Input Input::with(Fill fill) const {
  Input changed = *this;
  changed.fills.push_back(std::move(fill));
  return changed;
}

Input Input::laid(Layout how) const {
  Input changed = *this;
  changed.layout = std::move(how);
  return changed;
}

Input Input::constant(bool is_constant) const {
  Input changed = *this;
  if (is_constant) changed.kind = Kind::constant;
  return changed;
}

Input Input::state() const {
  Input changed = *this;
  changed.kind = Kind::state;
  return changed;
}

Array Input::generate(Random& random) const {
  Array array(dtype, shape);
  array.is_number = kind == Kind::number;
  for (double& value : array.reals) value = random.normal();
  for (std::int64_t& value : array.integers) {
    const auto bits = static_cast<std::int64_t>(random.bits());
    value = wrap_to(dtype, dtype == DType::boolean ? bits & 1 : bits);
  }
  for (const Fill& fill : fills) fill(array, random);
  if (!array.is_number) array.round();
  if (layout.repeated < 0) return array;
  Sizes strides = dense_strides(shape);
  strides[layout.repeated] = 0;
  return array.gather(offsets(shape, strides), shape);
}

Input tensor(DType dtype, Sizes shape) {
  return {Input::Kind::input, dtype, std::move(shape), {}, {}};
}

Input listed(DType dtype, const Sizes& values) {
  return tensor(dtype, {std::ssize(values)}).with(cycle({values.begin(), values.end()}));
}

Input number(DType dtype, double value) {
  return {Input::Kind::number, dtype, {}, {}, {cycle({value})}};
}

std::string to_string(const Layout& layout, DType dtype, const Sizes& shape) {
  return to_string(layout.describe(dtype, shape)) +
         (layout.offset != 0 ? text("+{}", layout.offset) : "");
}

std::string to_string(const Input& input) {
  if (input.kind == Input::Kind::absent) return "none";
  if (input.kind == Input::Kind::number) {
    Random unused(0);
    return text("{} {}", input.dtype, input.generate(unused)[0]);
  }
  return (input.kind == Input::Kind::constant ? "const " : "") +
         to_string(input.layout, input.dtype, input.shape);
}

}  // namespace runner::test
