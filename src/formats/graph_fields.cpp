#include "src/formats/graph_fields.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "src/base/finite_range.h"
#include "src/base/suggest.h"
#include "src/ops/op_params.h"

namespace runner {
namespace {

DType read_dtype(const Json& json, std::string_view what) {
  const std::string& name = json.string(what);
  return json.blame(what, [&] { return parse_dtype(name); });
}

Dim read_dim(const Json& json, std::string_view what) {
  const auto* expression = json.get_if<std::string>();
  if (expression == nullptr) return json.integer(what);
  return json.blame(what, [&] { return Dim(*expression); });
}

Dims read_dims(const Json& json, std::string_view what) {
  const std::string item = text("a size in {}", what);
  Dims dims;
  for (const Json& size : json.array(what)) dims.push_back(read_dim(size, item));
  return dims;
}

ParamValue read_param(const ParamDef& param, const Json& json, std::string_view what) {
  if (json.is_null() && param.optional) return {};
  if (is_type<bool>(param.type)) return json.boolean(what);
  if (is_type<std::int64_t>(param.type)) return json.integer(what);
  if (is_type<double>(param.type)) {
    const auto* integer = json.get_if<std::int64_t>();
    return integer != nullptr ? as_number(*integer) : json.number(what);
  }
  if (is_type<std::string>(param.type)) return json.string(what);
  if (is_type<DType>(param.type)) return read_dtype(json, what);
  if (is_type<Dim>(param.type)) return read_dim(json, what);
  // One value stands for a list of it, as in `"padding": 1`.
  if (json.get_if<Json::Array>() == nullptr) {
    if (is_type<Dims>(param.type)) return Dims{read_dim(json, what)};
    return std::vector{json.integer(what)};
  }
  if (is_type<Dims>(param.type)) return read_dims(json, what);
  std::vector<std::int64_t> list;
  for (const Json& item : json.array(what)) list.push_back(item.integer(what));
  return list;
}

void flatten(const Json& json, const Shape& shape, std::size_t axis, std::string_view what,
             std::vector<const Json*>& leaves) {
  if (axis == shape.size()) {
    leaves.push_back(&json);
    return;
  }
  const Json::Array& items = json.array(what);
  if (std::ssize(items) != shape[axis]) {
    json.refuse(Code::shape, "{} has a list of {} where the shape {} needs {}", what, items.size(),
                shape, shape[axis]);
  }
  for (const Json& item : items) flatten(item, shape, axis + 1, what, leaves);
}

template <class T>
Tensor filled(const std::vector<const Json*>& leaves, const TensorDesc& desc, const auto& read) {
  std::vector<T> values;
  values.reserve(leaves.size());
  for (const Json* leaf : leaves) values.push_back(read(*leaf));
  if (values.size() == 1) values.assign(static_cast<std::size_t>(desc.numel()), T{values[0]});
  return Tensor::from(desc.shape, values).cpu(desc.dtype);
}

/// Refuses a finite number that would round to infinity, or that f8e4m3 would clamp.
float read_real(const Json& json, DType dtype, std::string_view what) {
  const double value = json.number(what);
  if (dtype == DType::f8e4m3 ? std::isfinite(value) && std::abs(value) >= 464
                             : !fits(value, dtype)) {
    json.refuse(Code::dtype, "{} holds {}, which does not fit {}", what, value, dtype);
  }
  return static_cast<float>(value);
}

std::int64_t read_integer(const Json& json, DType dtype, std::string_view what) {
  const auto* truth = json.get_if<bool>();
  if (truth != nullptr && dtype == DType::boolean) return *truth ? 1 : 0;
  const std::int64_t value = json.integer(what);
  const bool fits =
      dtype == DType::i64 || (dtype == DType::i32 && std::in_range<std::int32_t>(value)) ||
      (dtype == DType::i8 && std::in_range<std::int8_t>(value)) ||
      (dtype == DType::u8 && std::in_range<std::uint8_t>(value)) || value == 0 || value == 1;
  if (!fits) json.refuse(Code::dtype, "{} holds {}, which does not fit {}", what, value, dtype);
  return value;
}

}  // namespace

ValueType read_type(const Json& declaration, std::string_view what) {
  return {read_dtype(declaration.at("dtype", what), text("the dtype of {}", what)),
          read_dims(declaration.at("shape", what), text("the shape of {}", what))};
}

Op read_op(const OpDef& def, const Json* params, std::string_view what) {
  Op op(def.name);
  if (params == nullptr || params->is_null()) return op;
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

Tensor read_inline_value(const Json& value, const TensorDesc& desc, std::string_view what) {
  const std::string subject = text("the value of {}", what);
  if (desc.numel() > max_inline_elements) {
    value.refuse(Code::limit, "{} exceeds the limit of {} elements; use a weights file", subject,
                 max_inline_elements);
  }
  std::vector<const Json*> leaves;
  const auto* items = value.get_if<Json::Array>();
  if (items == nullptr) {
    leaves.push_back(&value);
  } else {
    const bool nested = !items->empty() && items->front().get_if<Json::Array>() != nullptr;
    flatten(value, nested ? desc.shape : Shape{desc.numel()}, 0, subject, leaves);
  }
  if (is_floating(desc.dtype)) {
    return filled<float>(leaves, desc,
                         [&](const Json& leaf) { return read_real(leaf, desc.dtype, subject); });
  }
  return filled<std::int64_t>(
      leaves, desc, [&](const Json& leaf) { return read_integer(leaf, desc.dtype, subject); });
}

}  // namespace runner
