#include "src/passes/matcher/formula.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "src/core/dim_bounds.h"

namespace runner::rewrite {
namespace {

bool is_surely_natural(const Dim& number) { return min(number, 0) == 0; }

std::vector<std::size_t> axes_other_than(const Dims& list, const Dim& value) {
  std::vector<std::size_t> axes;
  for (std::size_t axis = 0; axis < list.size(); ++axis) {
    if (list[axis] != value) axes.push_back(axis);
  }
  return axes;
}

/// Those of a row-major tensor whose neighbouring elements are `unit` apart.
Dims dense_steps(const Dims& shape, Dim unit) {
  Dims steps(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0; unit = unit * shape[axis]) {
    if (shape[axis] != 1) steps[axis] = unit;
  }
  return steps;
}

double magnitude(const Dim& number) {
  DimRanges ranges;
  for (const std::string& name : number.names()) ranges[name] = {0, std::int64_t{1} << 30U};
  const DimBounds bounds = bounds_of(number, ranges);
  return std::max(-static_cast<double>(bounds.least), static_cast<double>(bounds.greatest));
}

}  // namespace

bool differ_in_ones(const Dims& a, const Dims& b) {
  return std::ranges::equal(axes_other_than(a, 1), axes_other_than(b, 1),
                            [&](std::size_t i, std::size_t j) { return a[i] == b[j]; });
}

std::vector<std::size_t> Formula::varying_axes() const { return axes_other_than(steps, 0); }

bool Formula::never_negative() const {
  Dim least = offset;
  for (const std::size_t axis : varying_axes()) {
    if (is_surely_natural(steps[axis])) continue;
    if (!is_surely_natural(0 - steps[axis])) return false;
    least = least + steps[axis] * (shape[axis] - 1);
  }
  // Where the tensor has an element, each of its sizes is at least 1.
  DimValues shifted;
  for (const Dim& size : shape) {
    if (size.is_name()) shifted.emplace(to_string(size), size + 1);
  }
  return is_surely_natural(least.substitute(shifted));
}

std::optional<bool> Formula::decided() const {
  if (never_negative()) return true;
  return negated().never_negative() ? std::optional(false) : std::nullopt;
}

bool Formula::fits(int bits) const {
  double most = magnitude(offset);
  for (const std::size_t axis : varying_axes()) most += magnitude(steps[axis] * shape[axis]);
  return most < std::ldexp(1, bits - 1);
}

Formula Formula::scaled(const Dim& factor, const Dim& term) const {
  Formula result{shape, factor * offset + term};
  for (const std::size_t axis : varying_axes()) result.steps[axis] = factor * steps[axis];
  return result;
}

Formula Formula::plus(const Formula& other) const {
  Formula result{shape, offset + other.offset};
  std::ranges::transform(steps, other.steps, result.steps.begin(), std::plus());
  return result;
}

std::optional<Formula> Formula::broadcast(const Dims& to) const {
  Formula result{to, offset};
  for (const std::size_t axis : varying_axes()) {
    // Another expression may stand for 1 at some sizes, and is then repeated.
    const std::size_t place = axis + to.size() - shape.size();
    if (to[place] != shape[axis]) return std::nullopt;
    result.steps[place] = steps[axis];
  }
  return result;
}

std::optional<Formula> Formula::reshaped(const Dims& to) const {
  Formula result{to, offset};
  if (varying_axes().empty()) return result;
  const std::vector<std::size_t> before = axes_other_than(shape, 1);
  if (differ_in_ones(shape, to)) {
    const std::vector<std::size_t> after = axes_other_than(to, 1);
    for (std::size_t i = 0; i < before.size(); ++i) result.steps[after[i]] = steps[before[i]];
    return result;
  }
  if (before.empty() || steps != dense_steps(shape, steps[before.back()])) return std::nullopt;
  result.steps = dense_steps(to, steps[before.back()]);
  return result;
}

}  // namespace runner::rewrite
