#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "runner/op.h"
#include "src/core/sizes.h"

// Values during an import, and the notation in which translations compute with them.
namespace runner::onnx {

class Builder;
struct Known;

/// A tensor of the graph that is being built, or an operand that is left out.
class Term {
 public:
  Term() = default;

  explicit operator bool() const { return builder_ != nullptr; }
  /// These throw if it is left out.
  [[nodiscard]] Builder& builder() const;
  [[nodiscard]] DType dtype() const;
  [[nodiscard]] Dims shape() const;
  [[nodiscard]] std::int64_t rank() const { return std::ssize(shape()); }
  /// An axis, counted from the start. Throws if there is no such axis.
  [[nodiscard]] std::int64_t axis(std::int64_t given) const;
  [[nodiscard]] Dim dim(std::int64_t given) const { return shape()[axis(given)]; }
  /// Null unless its elements follow from constants and sizes.
  [[nodiscard]] const Known* known() const;

 private:
  friend class Builder;
  Builder* builder_ = nullptr;
  std::size_t id_ = 0;
};

using Terms = std::vector<Term>;

/// An operand: a term or a number.
struct Arg {
  Arg(Term term = {}) : held(term) {}
  template <std::integral T>
  Arg(T number) : held(static_cast<std::int64_t>(number)) {}
  Arg(double number) : held(number) {}

  std::variant<Term, std::int64_t, double> held;
};

using Args = std::vector<Arg>;

/// Adds one of our ops. At least one operand must be a term.
Term emit(const Op& op, const Args& args);
Term emit(const char* op, const Args& args);
Terms emit_all(std::size_t outputs, const Op& op, const Args& args);

Term operator+(const Arg& a, const Arg& b);
Term operator-(const Arg& a, const Arg& b);
Term operator*(const Arg& a, const Arg& b);
Term operator/(const Arg& a, const Arg& b);
Term where(const Term& condition, const Arg& a, const Arg& b);

/// These add nothing where the term already is as wanted.
Term cast(const Term& x, DType dtype);
Term reshape(const Term& x, const Dims& shape);
Term expand(const Term& x, const Dims& shape);
Term permute(const Term& x, const std::vector<std::int64_t>& axes);
Term narrow(const Term& x, std::int64_t axis, const Dim& start, const Dim& length);

Term transpose(const Term& x, std::int64_t a = -2, std::int64_t b = -1);
Term unsqueeze(const Term& x, std::int64_t axis);
Term flip(const Term& x, std::int64_t axis);
/// A vector as a tensor of this rank, in which it lies along `axis`.
Term along(const Term& vector, std::int64_t axis, std::int64_t rank);

Term flat(const Term& x);
/// A tensor of one element, without its axes.
Term scalar(const Term& x);
Term select(const Term& x, std::int64_t axis, const Dim& index);
/// The slices at these places along an axis, which the axes of `places` replace.
Term take(const Term& x, std::int64_t axis, const Term& places);
Term move_axis(const Term& x, std::int64_t from, std::int64_t to);
Term concat(std::int64_t axis, const Terms& parts);
Term stack(std::int64_t axis, Terms parts);

Term log_softmax(const Term& x, std::int64_t axis);

/// The number of elements in a short tensor, such as a shape. Throws if that is dynamic or large.
std::int64_t length_of(const Term& x);
/// Its integers as sizes. The host reads those that are not known, which must not be negative.
Dims sizes_in(const Term& x);

/// `first`, `first + 1` and so on, up to `end`.
std::vector<std::int64_t> axes_from(std::int64_t first, std::int64_t end);

}  // namespace runner::onnx
