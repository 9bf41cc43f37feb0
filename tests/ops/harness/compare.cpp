#include "ops/harness/compare.h"

#include <algorithm>
#include <cmath>

#include "src/base/format.h"

namespace runner::test {
namespace {

Sizes coordinates(Index place, Sizes shape) {
  for (Index axis = std::ssize(shape) - 1; axis >= 0; --axis) {
    const Index size = shape[axis];
    shape[axis] = place % size;
    place /= size;
  }
  return shape;
}

std::string show(const Array& array, Index i) {
  return is_floating(array.dtype) ? text("{:.9g}", array.reals[i]) : text("{}", array.integers[i]);
}

double root_mean_square(const double* values, Index size) {
  double sum = 0;
  for (Index i = 0; i < size; ++i) sum += std::isfinite(values[i]) ? values[i] * values[i] : 0;
  return std::sqrt(sum / static_cast<double>(std::max<Index>(size, 1)));
}

struct Misses {
  Index count = 0;
  Index first = 0;
  Index last = 0;
  double relative_error = 0;

  void add(Index i) {
    if (count++ == 0) first = i;
    last = i;
  }
};

Misses find_misses(const Array& actual, const Array& expected, double allowed) {
  Misses misses;
  for (Index i = 0; i < std::ssize(expected.integers); ++i) {
    if (actual.integers[i] != expected.integers[i]) misses.add(i);
  }
  const Index size = std::ssize(expected.reals);
  const Index width = expected.shape.empty() ? 1 : expected.shape.back();
  const double typical = root_mean_square(expected.reals.data(), size);
  double error = 0;
  double norm = 0;
  for (Index row = 0; row < size; row += width) {
    const double nearby = std::max(typical, root_mean_square(&expected.reals[row], width));
    for (Index i = row; i < row + width; ++i) {
      const double got = actual.reals[i];
      const double wanted = expected.reals[i];
      if (allowed == 0 || !std::isfinite(got) || !std::isfinite(wanted)) {
        const double rounded = round_to(expected.dtype, wanted);
        if (got != rounded && !(std::isnan(got) && std::isnan(rounded))) misses.add(i);
        continue;
      }
      if (std::abs(got - wanted) > 10 * allowed * std::max(nearby, std::abs(wanted))) misses.add(i);
      error += (got - wanted) * (got - wanted);
      norm += wanted * wanted;
    }
  }
  misses.relative_error = error == 0 ? 0 : std::sqrt(error / norm);
  return misses;
}

/// The relative L2 error that a type is allowed.
double tolerance(DType dtype) {
  return dtype == DType::f32 ? 1e-5 : dtype == DType::f16 ? 2e-3 : dtype == DType::bf16 ? 1e-2 : 0;
}

}  // namespace

std::string compare(const Array& actual, const Array& expected, bool exact) {
  const double allowed = exact ? 0 : tolerance(expected.dtype);
  const Misses misses = find_misses(actual, expected, allowed);
  if (misses.count == 0 && misses.relative_error <= allowed) return {};

  const std::string error =
      allowed == 0 ? "it must be exact"
                   : text("relative error {:.2e} (allowed {:.0e})", misses.relative_error, allowed);
  if (misses.count == 0) return error + ", spread over all elements";
  return text("{}; {} of {} elements are off, from [{}] ({} for {}) to [{}] ({} for {})", error,
              misses.count, expected.size(), join(coordinates(misses.first, expected.shape)),
              show(actual, misses.first), show(expected, misses.first),
              join(coordinates(misses.last, expected.shape)), show(actual, misses.last),
              show(expected, misses.last));
}

}  // namespace runner::test
