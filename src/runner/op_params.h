#pragma once

#include "runner/op.h"
#include "runner/op_def.h"

namespace runner {

/// Whether a ParamDef::type stands for T.
template <class T>
bool is_type(std::size_t type) {
  return type == ParamValue(std::in_place_type<T>).index();
}

/// `op` with every parameter that `def` declares, in that order and of the declared type.
/// An integer serves as a double or a Dim, a string as a dtype or a Dim, and so on for lists.
/// Throws for an unknown or repeated name and for a value of another type.
Op complete_params(const OpDef& def, const Op& op);

/// Whether a parameter holds a Dim that is not static.
bool has_dynamic_params(const Op& op);

/// Puts `values` in for the names in the parameters' Dims. Throws if a name has none.
Op bind_params(Op op, const DimValues& values);

/// Like Dim::substitute, but every name must have a value.
Dim bind_dim(const Dim& dim, const DimValues& values);

}  // namespace runner
