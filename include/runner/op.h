#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "runner/dim.h"
#include "runner/dtype.h"
#include "runner/export.h"

namespace runner {

/// The value of one parameter. std::monostate is an optional one that is left out.
using ParamValue = std::variant<std::monostate, bool, std::int64_t, double, std::string, DType, Dim,
                                std::vector<std::int64_t>, Dims>;

struct Param {
  std::string name;
  ParamValue value;

  friend bool operator==(const Param&, const Param&) = default;
};

/// A parameter struct declares its op's name and its fields once; JSON, cache keys and printing
/// follow from that. A field has one of ParamValue's types, or is a std::optional of one.
///
///     struct Swish {
///       static constexpr std::string_view name = "acme.swish";
///       double beta = 1;
///       void fields(auto&& field) { field("beta", beta); }
///     };
template <class T>
concept OpParams = requires {
  { T::name } -> std::convertible_to<std::string_view>;
};

namespace detail {

struct Region;

template <class T>
void visit_fields(T& params, auto&& visitor) {
  if constexpr (requires { params.fields(visitor); }) params.fields(visitor);
}
template <class T>
ParamValue pack(const T& field) {
  return ParamValue(std::in_place_type<T>, field);
}
template <class T>
ParamValue pack(const std::optional<T>& field) {
  return field ? pack(*field) : ParamValue();
}
template <class T>
void unpack(const ParamValue& value, T& field) {
  if (const T* given = std::get_if<T>(&value)) field = *given;
}
template <class T>
void unpack(const ParamValue& value, std::optional<T>& field) {
  const T* given = std::get_if<T>(&value);
  field = given != nullptr ? std::optional<T>(*given) : std::nullopt;
}
// An Op keeps an integer that no double can hold, so that ops on integers can read it exactly.
inline void unpack(const ParamValue& value, double& field) {
  if (const auto* real = std::get_if<double>(&value)) field = *real;
  if (const auto* whole = std::get_if<std::int64_t>(&value)) field = static_cast<double>(*whole);
}
inline void unpack(const ParamValue& value, std::optional<double>& field) {
  field = std::nullopt;
  if (const auto* real = std::get_if<double>(&value)) field = *real;
  if (const auto* whole = std::get_if<std::int64_t>(&value)) field = static_cast<double>(*whole);
}

}  // namespace detail

/// What to compute: an op's name and parameters, with the parameter struct's type erased.
struct Op {
  std::string name;
  std::vector<Param> params;
  /// The steps of an op that the runner has fused for a generated kernel. Null in any other op.
  std::shared_ptr<const detail::Region> region;

  Op() = default;
  /// Parameters that are left out take their defaults.
  explicit Op(std::string op_name, std::vector<Param> values = {})
      : name(std::move(op_name)), params(std::move(values)) {}
  template <OpParams T>
  Op(T typed) : name(T::name) {
    detail::visit_fields(typed, [&](std::string_view key, const auto& field) {
      params.push_back({std::string(key), detail::pack(field)});
    });
  }

  /// The parameters as their struct.
  template <OpParams T>
  [[nodiscard]] T as() const {
    T typed{};
    detail::visit_fields(typed, [&](std::string_view key, auto& field) {
      for (const Param& param : params) {
        if (param.name == key) detail::unpack(param.value, field);
      }
    });
    return typed;
  }
};

RUNNER_API bool operator==(const Op& a, const Op& b);

RUNNER_API std::string to_string(const ParamValue& value);
/// Such as "gelu(approximate=tanh)".
RUNNER_API std::string to_string(const Op& op);

}  // namespace runner
