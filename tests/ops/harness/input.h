#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "ops/harness/array.h"
#include "runner/shape.h"

namespace runner::test {

/// SplitMix64, so that a case has the same values with any standard library.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}
  std::uint64_t bits();
  /// Close to the standard normal distribution, and within ±3.5.
  double normal();

 private:
  std::uint64_t state_;
};

/// Gives an array its values, or changes some of them.
using Fill = std::function<void(Array&, Random&)>;

Fill normal(double deviation, double mean = 0);
/// Integers in [low, high).
Fill between(std::int64_t low, std::int64_t high);
/// These values, over and over.
Fill cycle(std::vector<double> values);
/// Changes only the elements at these row-major places.
Fill plant(double value, Sizes places);

/// How a tensor lies in memory. The default is contiguous and aligned.
struct Layout {
  Sizes order{};        ///< The axes, outermost first.
  Index step = 1;       ///< The innermost stride.
  Index padding = 0;    ///< Unused elements after each innermost row.
  Index offset = 0;     ///< Elements past an aligned address.
  Index repeated = -1;  ///< An axis of stride 0.

  [[nodiscard]] TensorDesc describe(DType dtype, const Sizes& shape) const;
};

/// The last two axes swapped in memory.
Layout transposed_layout(std::size_t rank);

/// An operand that comes from outside a case's graph. Each method returns a changed copy.
struct Input {
  enum class Kind : std::uint8_t { absent, input, constant, state, number };

  Kind kind = Kind::absent;
  DType dtype = DType::f32;
  Sizes shape;
  Layout layout;
  /// Applied in order, over standard normal values or integers of the type's whole range.
  std::vector<Fill> fills;

  [[nodiscard]] Input with(Fill fill) const;
  [[nodiscard]] Input laid(Layout how) const;
  [[nodiscard]] Input transposed() const { return laid(transposed_layout(shape.size())); }
  [[nodiscard]] Input constant(bool is_constant = true) const;
  [[nodiscard]] Input state() const;

  [[nodiscard]] bool is_tensor() const { return kind != Kind::absent && kind != Kind::number; }
  [[nodiscard]] Array generate(Random& random) const;
};

Input tensor(DType dtype, Sizes shape);
/// A vector of these values.
Input listed(DType dtype, const Sizes& values);
/// `dtype` says how it is written: f32 for a real, i64 or bool.
Input number(DType dtype, double value);

/// Such as "const bf16[8, 64]+1" for a constant that starts one element past an aligned address.
std::string to_string(const Input& input);
std::string to_string(const Layout& layout, DType dtype, const Sizes& shape);

}  // namespace runner::test
