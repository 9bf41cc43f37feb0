#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "runner/dtype.h"
#include "runner/export.h"
#include "runner/shape.h"

namespace runner {

class Dim;
using Dims = std::vector<Dim>;
/// Values for the names in expressions.
using DimValues = std::map<std::string, Dim, std::less<>>;

/// A size: an integer, a name, or an expression over `+ - * // % min max`, such as
/// "batch*tokens" or "min(tokens, 512)". Division rounds down, as in Python, and names stand for
/// values that are not negative. Expressions are kept simplified, so "a*b" equals "b*a".
class RUNNER_API Dim {
 public:
  Dim() = default;
  template <std::integral T>
  Dim(T value) : value_(static_cast<std::int64_t>(value)) {}
  template <std::convertible_to<std::string_view> T>
  Dim(const T& expression) : Dim(parse(expression)) {}

  [[nodiscard]] bool is_static() const { return expression_ == nullptr; }
  /// Throws unless it is static.
  [[nodiscard]] std::int64_t value() const { return is_static() ? value_ : refuse_value(); }
  /// Whether it is one bare name.
  [[nodiscard]] bool is_name() const;
  /// The names that it mentions, sorted.
  [[nodiscard]] std::vector<std::string> names() const;
  /// Puts values in for names, all at once. Names without a value stay.
  [[nodiscard]] Dim substitute(const DimValues& values) const;

  friend RUNNER_API Dim operator+(const Dim& a, const Dim& b);
  friend RUNNER_API Dim operator-(const Dim& a, const Dim& b);
  friend RUNNER_API Dim operator*(const Dim& a, const Dim& b);
  friend RUNNER_API Dim operator/(const Dim& a, const Dim& b);  ///< `//` in text.
  friend RUNNER_API Dim operator%(const Dim& a, const Dim& b);
  friend RUNNER_API Dim min(const Dim& a, const Dim& b);
  friend RUNNER_API Dim max(const Dim& a, const Dim& b);
  /// True if the two are the same expression.
  friend RUNNER_API bool operator==(const Dim& a, const Dim& b);
  friend RUNNER_API std::string to_string(const Dim& dim);

 private:
  struct Expression;
  friend struct DimAlgebra;

  static Dim parse(std::string_view source);
  [[noreturn]] std::int64_t refuse_value() const;

  std::int64_t value_ = 0;
  std::shared_ptr<const Expression> expression_;
};

/// What a graph knows of a tensor before setup.
struct ValueType {
  DType dtype = DType::f32;
  Dims shape{};

  friend bool operator==(const ValueType&, const ValueType&) = default;
};

RUNNER_API Dims to_dims(const Shape& shape);
/// Throws if a name in `dims` has no value.
RUNNER_API Shape to_shape(const Dims& dims, const DimValues& values = {});
RUNNER_API std::string to_string(const Dims& dims);
RUNNER_API std::string to_string(const ValueType& type);

}  // namespace runner
