#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "runner/dtype.h"

// The harness has its own arithmetic of types and shapes, so that a fault in the library's cannot
// cancel out.
namespace runner::test {

using Index = std::int64_t;
using Sizes = std::vector<Index>;

Index count(const Sizes& shape);
Sizes dense_strides(const Sizes& shape);
/// Where each element lies, in row-major order.
Sizes offsets(const Sizes& shape, const Sizes& strides, Index first = 0);

/// The nearest value of a floating type, with ties to even.
double round_to(DType dtype, double value);
/// The low bits as a value of an integer type; for bool, whether any bit is set.
std::int64_t wrap_to(DType dtype, std::int64_t value);

/// A tensor's values in row-major order. Floating ones are held as float64, and are rounded to
/// `dtype` only by `round` and `store`.
struct Array {
  DType dtype = DType::f32;
  Sizes shape;
  std::vector<double> reals;           ///< If the type is floating.
  std::vector<std::int64_t> integers;  ///< Otherwise.
  bool is_number = false;

  Array() = default;
  /// Zeros.
  Array(DType type, Sizes sizes);

  [[nodiscard]] Index size() const { return is_floating(dtype) ? reals.size() : integers.size(); }
  [[nodiscard]] Index rank() const { return shape.size(); }
  /// Resolves a negative axis.
  [[nodiscard]] Index axis(Index dim) const { return dim < 0 ? dim + rank() : dim; }
  double operator[](Index i) const {
    return is_floating(dtype) ? reals[i] : static_cast<double>(integers[i]);
  }
  void set(Index i, double value);
  /// Element i becomes element j of an array of the same type.
  void take(Index i, const Array& from, Index j) {
    is_floating(dtype) ? static_cast<void>(reals[i] = from.reals[j])
                       : static_cast<void>(integers[i] = from.integers[j]);
  }
  void round();

  /// The elements at `places`, under a new shape.
  [[nodiscard]] Array gather(const Sizes& places, Sizes sizes) const;
  [[nodiscard]] Array broadcast(const Sizes& sizes) const;

  /// Element i goes to, or comes from, element `places[i]` of `memory`.
  void store(std::byte* memory, const Sizes& places) const;
  void load(const std::byte* memory, const Sizes& places);
};

Sizes broadcast_shape(const Sizes& a, const Sizes& b);

}  // namespace runner::test
