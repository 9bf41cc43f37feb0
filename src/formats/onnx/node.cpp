#include "src/formats/onnx/node.h"

#include <algorithm>

namespace runner::onnx {

Term Node::operator[](std::size_t input) const {
  if (!optional(input)) fail(Code::graph, "its input {} is missing", input);
  return inputs[input];
}

bool Node::is_known(std::size_t input) const {
  const Term own = optional(input);
  return !own || own.known() != nullptr || product(own.shape()) == 0;
}

bool Node::is_static(std::size_t input) const {
  return is_known(input) && (!optional(input) || inputs[input].known() == nullptr ||
                             inputs[input].known()->is_static());
}

std::vector<double> Node::reals(std::size_t input) const {
  if (!is_static(input)) unsupported("an input '{}' that is not constant", proto.inputs.at(input));
  std::vector<double> all;
  if (const Known* known = (*this)[input].known())
    std::ranges::transform(known->elements, std::back_inserter(all), &Number::value);
  return all;
}

Integers Node::integers(std::size_t input) const {
  if (!is_static(input)) unsupported("an input '{}' that is not constant", proto.inputs.at(input));
  Integers all;
  for (const Dim& dim : dims(input)) all.push_back(dim.value());
  return all;
}

std::int64_t Node::only_integer(std::size_t input) const {
  const Integers all = integers(input);
  if (all.size() != 1) fail(Code::shape, "its input {} must be one value", input);
  return all[0];
}

const AttributeProto& Node::attribute(std::string_view key) const {
  const auto found = attributes.find(key);
  if (found == attributes.end()) fail(Code::graph, "its attribute '{}' is missing", key);
  return *found->second;
}

std::int64_t Node::integer(std::string_view key, std::optional<std::int64_t> otherwise) const {
  if (otherwise && !has(key)) return *otherwise;
  const Integers& values = attribute(key).integers;
  if (values.size() != 1) fail(Code::graph, "its attribute '{}' must be an integer", key);
  return values[0];
}

double Node::real(std::string_view key, double otherwise) const {
  if (!has(key)) return otherwise;
  const std::vector<float>& values = attribute(key).floats;
  if (values.size() != 1) fail(Code::graph, "its attribute '{}' must be a float", key);
  return values[0];
}

std::string Node::word(std::string_view key, const std::vector<std::string>& known) const {
  if (!has(key) || attribute(key).text.empty()) return known[0];
  const std::string& given = attribute(key).text;
  if (std::ranges::count(known, given) == 0) unsupported("{}={}", key, given);
  return given;
}

Integers Node::list(std::string_view key, std::size_t count, std::int64_t otherwise) const {
  Integers values = has(key) ? attribute(key).integers : Integers();
  if (values.empty()) values.assign(count, otherwise);
  if (values.size() != count)
    fail(Code::graph, "its attribute '{}' must have {} values", key, count);
  return values;
}

Dims Node::moved(std::string_view key, std::size_t input) const {
  if (optional(input)) return dims(input);
  if (!has(key)) return {};
  return {attribute(key).integers.begin(), attribute(key).integers.end()};
}

Integers Node::axes(std::size_t input, std::int64_t rank) const {
  Integers all = optional(input) ? integers(input)
                 : has("axes")   ? attribute("axes").integers
                                 : Integers();
  for (std::int64_t& axis : all) {
    if (axis < -rank || axis >= rank || std::ssize(all) > rank)
      fail(Code::shape, "its axes do not fit a rank of {}", rank);
    if (axis < 0) axis += rank;
  }
  for (const std::int64_t axis : all) {
    if (std::ranges::count(all, axis) > 1) fail(Code::shape, "it names the axis {} twice", axis);
  }
  return all;
}

Terms Node::as(const std::string& op, Terms others) const {
  Node other = *this;
  other.inputs = std::move(others);
  return translations().at(op)(other).terms;
}

}  // namespace runner::onnx
