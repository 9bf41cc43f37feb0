#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "runner/dim.h"
#include "runner/export.h"

namespace runner {

/// A comparison of two sizes, such as "tokens <= 512" or "height % 32 == 0".
struct RUNNER_API Condition {
  enum class Relation : std::uint8_t { eq, ne, le, ge, lt, gt };

  Condition(Dim a, Relation between, Dim b)
      : left(std::move(a)), relation(between), right(std::move(b)) {}
  /// Two expressions around one of `== != <= >= < >`.
  template <std::convertible_to<std::string_view> T>
  Condition(const T& source) : Condition(parse(source)) {}

  /// Each name must have a number. A condition that divides by zero does not hold.
  [[nodiscard]] bool holds(const DimValues& values) const;

  friend bool operator==(const Condition&, const Condition&) = default;

  Dim left;
  Relation relation;
  Dim right;

 private:
  static Condition parse(std::string_view source);
};

RUNNER_API std::string to_string(const Condition& condition);

}  // namespace runner
