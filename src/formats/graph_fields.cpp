#include "src/formats/graph_fields.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "src/base/finite_range.h"
#include "src/base/suggest.h"
#include "src/ops/op_params.h"

namespace runner {
namespace {

DType read_dtype(const JsonField& json, std::string_view what) {
  const std::string name = json.string(what);
  return json.blame(what, [&] { return parse_dtype(name); });
}

Dim read_dim(const JsonField& json, std::string_view what) {
  if (!json.is_string()) return json.integer(what);
  return json.blame(what, [&] { return Dim(json.string(what)); });
}

Dims read_dims(const JsonField& json, std::string_view what) {
  const std::string item = text("a size in {}", what);
  Dims dims;
  for (const JsonField& size : json.array(what)) dims.push_back(read_dim(size, item));
  return dims;
}

ParamValue read_param(const ParamDef& param, const JsonField& json, std::string_view what) {
  if (json.is_null() && param.optional) return {};
  if (is_type<bool>(param.type)) return json.boolean(what);
  if (is_type<std::int64_t>(param.type)) return json.integer(what);
  if (is_type<double>(param.type)) {
    return json.is_integer() ? as_number(json.integer(what)) : json.number(what);
  }
  if (is_type<std::string>(param.type)) return json.string(what);
  if (is_type<DType>(param.type)) return read_dtype(json, what);
  if (is_type<Dim>(param.type)) return read_dim(json, what);
  // One value stands for a list of it, as in `"padding": 1`.
  if (!json.is_array()) {
    if (is_type<Dims>(param.type)) return Dims{read_dim(json, what)};
    return std::vector{json.integer(what)};
  }
  if (is_type<Dims>(param.type)) return read_dims(json, what);
  std::vector<std::int64_t> list;
  for (const JsonField& item : json.array(what)) list.push_back(item.integer(what));
  return list;
}

/// Calls `take` with each element, in row-major order.
void flatten(const JsonField& json, const Shape& shape, std::size_t axis, std::string_view what,
             const auto& take) {
  if (axis == shape.size()) {
    take(json);
    return;
  }
  const std::vector<JsonField> items = json.array(what);
  if (std::ssize(items) != shape[axis]) {
    json.refuse(Code::shape, "{} has a list of {} where the shape {} needs {}", what, items.size(),
                shape, shape[axis]);
  }
  for (const JsonField& item : items) flatten(item, shape, axis + 1, what, take);
}

template <class T>
Tensor filled(const JsonField& value, const TensorDesc& desc, std::string_view what,
              T (*read)(const JsonField&, DType, std::string_view)) {
  std::vector<T> values;
  if (value.is_array()) {
    const bool nested = std::ranges::any_of(value.array(what), &JsonField::is_array);
    flatten(value, nested ? desc.shape : Shape{desc.numel()}, 0, what,
            [&](const JsonField& leaf) { values.push_back(read(leaf, desc.dtype, what)); });
  } else {
    values.assign(static_cast<std::size_t>(desc.numel()), read(value, desc.dtype, what));
  }
  return Tensor::from(desc.shape, values).cpu(desc.dtype);
}

/// Refuses a finite number that would round to infinity, or that f8e4m3 would clamp.
float read_real(const JsonField& json, DType dtype, std::string_view what) {
  const double value = json.number(what);
  if (dtype == DType::f8e4m3 ? std::isfinite(value) && std::abs(value) >= 464
                             : !fits(value, dtype)) {
    json.refuse(Code::dtype, "{} holds {}, which does not fit {}", what, value, dtype);
  }
  return static_cast<float>(value);
}

std::int64_t read_integer(const JsonField& json, DType dtype, std::string_view what) {
  if (json.is_boolean() && dtype == DType::boolean) return json.boolean(what) ? 1 : 0;
  const std::int64_t value = json.integer(what);
  const bool fits =
      dtype == DType::i64 || (dtype == DType::i32 && std::in_range<std::int32_t>(value)) ||
      (dtype == DType::i8 && std::in_range<std::int8_t>(value)) ||
      (dtype == DType::u8 && std::in_range<std::uint8_t>(value)) || value == 0 || value == 1;
  if (!fits) json.refuse(Code::dtype, "{} holds {}, which does not fit {}", what, value, dtype);
  return value;
}

}  // namespace

ValueType read_type(const JsonField& declaration, std::string_view what) {
  return {read_dtype(declaration.at("dtype", what), text("the dtype of {}", what)),
          read_dims(declaration.at("shape", what), text("the shape of {}", what))};
}

Op read_op(const OpDef& def, const std::optional<JsonField>& params, std::string_view what) {
  Op op(def.name);
  if (!params || params->is_null()) return op;
  for (const auto& [name, value] : params->object(text("the params of {}", what))) {
    const auto param = std::ranges::find(def.params, name, &ParamDef::name);
    if (param == def.params.end()) {
      std::vector<std::string> known;
      known.reserve(def.params.size());
      for (const ParamDef& each : def.params) known.push_back(each.name);
      value.refuse(Code::graph, "{}: {} has no parameter '{}'{}", what, def.name, name,
                   suggest(name, known));
    }
    op.params.push_back(
        {name, read_param(*param, value, text("parameter '{}' of {}", name, what))});
  }
  return op;
}

Tensor read_inline_value(const JsonField& value, const TensorDesc& desc, std::string_view what) {
  const std::string subject = text("the value of {}", what);
  if (desc.numel() > max_inline_elements) {
    value.refuse(Code::limit, "{} exceeds the limit of {} elements; use a weights file", subject,
                 max_inline_elements);
  }
  return is_floating(desc.dtype) ? filled(value, desc, subject, read_real)
                                 : filled(value, desc, subject, read_integer);
}

}  // namespace runner
