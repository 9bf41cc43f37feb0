#include "src/ops/op_params.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "src/base/format.h"
#include "src/base/suggest.h"
#include "src/ops/fused/region.h"

namespace runner {
namespace {

constexpr std::array<std::string_view, std::variant_size_v<ParamValue>> type_names{
    "null",    "true or false", "an integer",         "a number",       "a string",
    "a dtype", "a size",        "a list of integers", "a list of sizes"};

std::optional<ParamValue> from_string(const std::string& word, std::size_t type) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  if (is_type<DType>(type)) return parse_dtype(word);
  if (is_type<Dim>(type)) return Dim(word);
  if (is_type<double>(type) && (word == "inf" || word == "-inf")) {
    return word == "inf" ? infinity : -infinity;
  }
  return std::nullopt;
}

std::optional<ParamValue> coerce(const ParamValue& value, std::size_t type) {
  using Integers = std::vector<std::int64_t>;
  if (value.index() == type) return value;
  if (const auto* word = std::get_if<std::string>(&value)) return from_string(*word, type);
  if (const auto* integer = std::get_if<std::int64_t>(&value)) {
    if (is_type<double>(type)) return as_number(*integer);
    if (is_type<Dim>(type)) return detail::pack(Dim(*integer));
    return coerce(Integers{*integer}, type);
  }
  if (const auto* number = std::get_if<double>(&value)) {
    if (std::trunc(*number) != *number || std::abs(*number) > 0x1p53) return std::nullopt;
    return coerce(static_cast<std::int64_t>(*number), type);
  }
  if (const auto* dim = std::get_if<Dim>(&value); dim != nullptr && dim->is_static()) {
    return coerce(dim->value(), type);
  }
  if (const auto* list = std::get_if<Integers>(&value); list != nullptr && is_type<Dims>(type)) {
    return Dims(list->begin(), list->end());
  }
  if (const auto* dims = std::get_if<Dims>(&value); dims != nullptr && is_type<Integers>(type)) {
    Integers integers;
    for (const Dim& dim : *dims) integers.push_back(dim.value());
    return integers;
  }
  return std::nullopt;
}

template <class AnyOp, class Visitor>
void for_each_dim(AnyOp& op, const Visitor& visit) {
  for (auto& param : op.params) {
    if (auto* dim = std::get_if<Dim>(&param.value)) visit(*dim);
    if (auto* dims = std::get_if<Dims>(&param.value))
      std::for_each(dims->begin(), dims->end(), visit);
  }
}

}  // namespace

std::string to_string(const ParamValue& value) {
  return std::visit(
      []<class T>(const T& held) -> std::string {
        if constexpr (std::is_same_v<T, std::monostate>) {
          return "null";
        } else if constexpr (std::is_same_v<T, std::vector<std::int64_t>>) {
          return "[" + join(held) + "]";
        } else {
          return text("{}", held);
        }
      },
      value);
}

bool operator==(const Op& a, const Op& b) {
  return a.name == b.name && a.params == b.params &&
         (a.region && b.region ? *a.region == *b.region : a.region == b.region);
}

std::string to_string(const Op& op) {
  std::vector<std::string> params;
  for (const auto& [name, value] : op.params) {
    if (value.index() != 0) params.push_back(name + "=" + to_string(value));
  }
  if (op.region) params.push_back(op.region->text());
  return params.empty() ? op.name : text("{}({})", op.name, join(params));
}

Op complete_params(const OpDef& def, const Op& op) {
  Op result(op.name);
  std::vector<std::string> names;
  for (const ParamDef& param : def.params) {
    result.params.push_back({param.name, param.initial});
    names.push_back(param.name);
  }
  std::vector<bool> seen(names.size());
  for (const auto& [name, value] : op.params) {
    const std::size_t index = std::find(names.begin(), names.end(), name) - names.begin();
    if (index == names.size()) {
      fail(Code::graph, "{} has no parameter '{}'{}", op.name, name, suggest(name, names));
    }
    if (seen[index]) fail(Code::graph, "the parameter '{}' is given twice", name);
    seen[index] = true;
    const ParamDef& param = def.params[index];
    const auto coerced = value.index() == 0 && param.optional ? value : coerce(value, param.type);
    if (!coerced) {
      fail(Code::graph, "the parameter '{}' of {} must be {}, not {}", name, op.name,
           type_names.at(param.type), to_string(value));
    }
    result.params[index].value = *coerced;
  }
  return result;
}

std::optional<std::int64_t> integer_param(const Op& op, std::string_view name) {
  const auto param = std::ranges::find(op.params, name, &Param::name);
  if (param == op.params.end()) return 0;
  if (const auto* integer = std::get_if<std::int64_t>(&param->value)) return *integer;
  const double real = std::get<double>(param->value);
  return std::abs(real) <= 0x1p53 ? std::optional(static_cast<std::int64_t>(real)) : std::nullopt;
}

bool has_dynamic_params(const Op& op) {
  bool dynamic = false;
  for_each_dim(op, [&](const Dim& dim) { dynamic = dynamic || !dim.is_static(); });
  return dynamic;
}

Dims dims_in(const Op& op) {
  Dims all;
  for_each_dim(op, [&](const Dim& dim) { all.push_back(dim); });
  return all;
}

Op bind_params(Op op, const DimValues& values) {
  for_each_dim(op, [&](Dim& dim) { dim = bind_dim(dim, values); });
  return op;
}

Dim bind_dim(const Dim& dim, const DimValues& values) {
  Dim result = dim.substitute(values);
  if (result.is_static()) return result;
  for (const std::string& name : dim.names()) {
    if (values.contains(name)) continue;
    std::vector<std::string> known;
    for (const auto& entry : values) known.push_back(entry.first);
    fail(Code::graph, "no input or state has the bare size '{}', so nothing gives it a value{}",
         name, suggest(name, known));
  }
  return result;
}

}  // namespace runner
