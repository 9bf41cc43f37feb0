#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "base/json.h"
#include "runner/dim.h"
#include "runner/op_def.h"
#include "runner/tensor.h"

// The leaves of a graph file. `what` names the owner in messages, as in "node 'act'".
namespace runner {

inline constexpr std::int64_t graph_format = 1;
inline constexpr std::size_t max_graph_bytes = std::size_t{256} << 20U;

/// The type, if any, that stands in for f32, f16 and bf16.
struct Retype {
  std::optional<DType> target;

  DType operator()(DType dtype) const {
    return is_floating(dtype) && dtype != DType::f8e4m3 ? target.value_or(dtype) : dtype;
  }
  /// The extremes of f32 and bf16 become the target's. They fill masks, and a row that is all
  /// masked gives NaN if they round to infinity.
  double operator()(double number) const;
};

/// From the "dtype" and "shape" of a declaration.
ValueType read_type(const Json& declaration, Retype retype, std::string_view what);

/// With the parameters that the file gives, in their declared types. `params` may be null.
Op read_op(const OpDef& def, const Json* params, Retype retype, std::string_view what);

Json::Object write_params(const Op& op);

/// A constant's "value": one number for all elements, a flat list, or lists nested like the shape.
Tensor read_inline_value(const Json& value, const TensorDesc& desc, Retype retype,
                         std::string_view what);

}  // namespace runner
