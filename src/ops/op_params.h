#pragma once

#include <optional>
#include <string_view>

#include "runner/op.h"
#include "runner/op_def.h"

namespace runner {

/// Whether a ParamDef::type stands for T.
template <class T>
bool is_type(std::size_t type) {
  return type == ParamValue(std::in_place_type<T>).index();
}

/// What a parameter of type double holds for this integer.
inline ParamValue as_number(std::int64_t integer) {
  constexpr std::int64_t exact = std::int64_t{1} << 53;
  if (integer < -exact || integer > exact) return integer;
  return static_cast<double>(integer);
}

/// `op` with every parameter that `def` declares, in that order and of the declared type.
/// An integer serves as a double or a Dim, a string as a dtype or a Dim, and so on for lists.
/// An integer beyond 2^53 stays one where a double is declared, so that it keeps its value.
/// Throws for an unknown or repeated name and for a value of another type.
Op complete_params(const OpDef& def, const Op& op);

/// A parameter of type double for an integer tensor, without its fraction. Nothing if it is a
/// double too large to tell which integer was meant.
std::optional<std::int64_t> integer_param(const Op& op, std::string_view name);

/// Whether a parameter holds a Dim that is not static.
bool has_dynamic_params(const Op& op);

/// The Dims in the parameters.
Dims dims_in(const Op& op);

/// Puts `values` in for the names in the parameters' Dims. Throws if a name has none.
Op bind_params(Op op, const DimValues& values);

/// Like Dim::substitute, but every name must have a value.
Dim bind_dim(const Dim& dim, const DimValues& values);

}  // namespace runner
