#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "runner/dim.h"
#include "runner/op_def.h"
#include "runner/tensor.h"
#include "src/base/json.h"

// The leaves of a graph file. `what` names the owner in messages, as in "node 'act'".
namespace runner {

inline constexpr std::int64_t graph_format = 1;
inline constexpr std::size_t max_graph_bytes = std::size_t{256} << 20U;
// One number can fill a constant, so the size of the file bounds neither one of them nor all.
inline constexpr std::int64_t max_inline_elements = std::int64_t{1} << 24;
inline constexpr std::int64_t max_filled_elements = std::int64_t{1} << 26;

/// From the "dtype" and "shape" of a declaration.
ValueType read_type(const JsonField& declaration, std::string_view what);

/// With the parameters that the file gives, in their declared types. `params` may be absent.
Op read_op(const OpDef& def, const std::optional<JsonField>& params, std::string_view what);

Json write_params(const Op& op);

/// A constant's "value": one number for all elements, a flat list, or lists nested like the shape.
Tensor read_inline_value(const JsonField& value, const TensorDesc& desc, std::string_view what);

}  // namespace runner
