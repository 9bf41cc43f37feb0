#pragma once

#include <string_view>

// Elementwise mathematics, comparisons and selection.
namespace runner::ops {

/// (input)
struct Abs {
  static constexpr std::string_view name = "abs";
};

/// (input)
struct Sign {
  static constexpr std::string_view name = "sign";
};

/// (input)
struct Floor {
  static constexpr std::string_view name = "floor";
};

/// (input)
struct Ceil {
  static constexpr std::string_view name = "ceil";
};

/// (input): halves go to the even neighbour.
struct Round {
  static constexpr std::string_view name = "round";
};

/// (input): integers give f32.
struct Exp {
  static constexpr std::string_view name = "exp";
};

/// (input): integers give f32.
struct Log {
  static constexpr std::string_view name = "log";
};

/// (input): integers give f32.
struct Sqrt {
  static constexpr std::string_view name = "sqrt";
};

/// (input): integers give f32.
struct Rsqrt {
  static constexpr std::string_view name = "rsqrt";
};

/// (input): integers give f32.
struct Reciprocal {
  static constexpr std::string_view name = "reciprocal";
};

/// (input): integers give f32.
struct Sin {
  static constexpr std::string_view name = "sin";
};

/// (input): integers give f32.
struct Cos {
  static constexpr std::string_view name = "cos";
};

/// (input): integers give f32.
struct Erf {
  static constexpr std::string_view name = "erf";
};

/// (input, exponent)
struct Pow {
  static constexpr std::string_view name = "pow";
};

/// (input, other): bool.
struct Eq {
  static constexpr std::string_view name = "eq";
};

/// (input, other): bool.
struct Ne {
  static constexpr std::string_view name = "ne";
};

/// (input, other): bool.
struct Lt {
  static constexpr std::string_view name = "lt";
};

/// (input, other): bool.
struct Le {
  static constexpr std::string_view name = "le";
};

/// (input, other): bool.
struct Gt {
  static constexpr std::string_view name = "gt";
};

/// (input, other): bool.
struct Ge {
  static constexpr std::string_view name = "ge";
};

/// (input, other): bool.
struct LogicalAnd {
  static constexpr std::string_view name = "logical_and";
};

/// (input, other): bool.
struct LogicalOr {
  static constexpr std::string_view name = "logical_or";
};

/// (input): bool.
struct LogicalNot {
  static constexpr std::string_view name = "logical_not";
};

/// (condition, input, other)
struct Where {
  static constexpr std::string_view name = "where";
};

/// (input, min?, max?): a NaN in any of them wins.
struct Clamp {
  static constexpr std::string_view name = "clamp";
};

/// (input, value): the input's type and shape, holding the value.
struct Fill {
  static constexpr std::string_view name = "fill";
};

}  // namespace runner::ops
