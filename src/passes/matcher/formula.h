#pragma once

#include <cstddef>
#include <optional>
#include <utility>
#include <vector>

#include "runner/dim.h"

namespace runner::rewrite {

/// The elements of a tensor that depend on nothing but their position and the sizes, as positions
/// and causal masks do. An integer is `offset` plus each of its indices times that axis's step. A
/// bool is true where that sum is not negative.
struct Formula {
  Dims shape;
  Dim offset = 0;
  Dims steps = Dims(shape.size());

  /// A bool that is the same everywhere.
  static Formula truth(Dims shape, bool value) { return {std::move(shape), value ? 0 : -1}; }

  /// The axes whose steps are not 0.
  [[nodiscard]] std::vector<std::size_t> varying_axes() const;
  /// Whether it can be proved of every element, at all sizes.
  [[nodiscard]] bool never_negative() const;
  /// What a bool is everywhere, if that can be proved.
  [[nodiscard]] std::optional<bool> decided() const;
  /// Whether every element fits this many bits, where no dynamic size exceeds 2^30.
  [[nodiscard]] bool fits(int bits) const;

  /// factor * this + term.
  [[nodiscard]] Formula scaled(const Dim& factor, const Dim& term = 0) const;
  /// The opposite of a bool.
  [[nodiscard]] Formula negated() const { return scaled(-1, -1); }
  /// Of two formulas with one shape.
  [[nodiscard]] Formula plus(const Formula& other) const;

  /// These give nothing if no formula holds for the result at all sizes.
  [[nodiscard]] std::optional<Formula> broadcast(const Dims& to) const;
  [[nodiscard]] std::optional<Formula> reshaped(const Dims& to) const;
};

/// Whether the two shapes differ only in axes of size 1.
bool differ_in_ones(const Dims& a, const Dims& b);

}  // namespace runner::rewrite
