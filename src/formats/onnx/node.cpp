#include "src/formats/onnx/node.h"

#include <algorithm>

namespace runner::onnx {
namespace {

[[noreturn]] void refuse_contents(const Node& node, std::size_t input, std::string_view source) {
  fail(Code::unsupported,
       "its input '{}' must follow from {}, by arithmetic that size expressions can hold",
       node.proto.inputs.at(input), source);
}

}  // namespace

Term Node::operator[](std::size_t input) const {
  if (!optional(input)) fail(Code::graph, "its input {} is missing", input);
  return inputs[input];
}

const std::vector<Number>& Node::numbers(std::size_t input) const {
  const Known* known = (*this)[input].known();
  if (known == nullptr) refuse_contents(*this, input, "constants and shapes");
  return known->elements;
}

Dims Node::dims(std::size_t input) const {
  Dims all;
  for (const Number& number : numbers(input)) {
    if (!number.as_dim()) fail(Code::dtype, "its input {} must hold integers", input);
    all.push_back(*number.as_dim());
  }
  return all;
}

std::vector<double> Node::reals(std::size_t input) const {
  std::vector<double> all;
  for (const Number& number : numbers(input)) {
    if (!number.is_static()) refuse_contents(*this, input, "constants alone");
    all.push_back(number.value());
  }
  return all;
}

Integers Node::integers(std::size_t input) const {
  Integers all;
  for (const Dim& dim : dims(input)) {
    if (!dim.is_static()) refuse_contents(*this, input, "constants alone");
    all.push_back(dim.value());
  }
  return all;
}

std::int64_t Node::only_integer(std::size_t input) const {
  const Integers all = integers(input);
  if (all.size() != 1) fail(Code::shape, "its input {} must be one value", input);
  return all[0];
}

const AttributeProto& Node::attribute(std::string_view name) const {
  const auto found = attributes.find(name);
  if (found == attributes.end()) fail(Code::graph, "its attribute '{}' is missing", name);
  return *found->second;
}

std::int64_t Node::integer(std::string_view name, std::optional<std::int64_t> otherwise) const {
  if (otherwise && !has(name)) return *otherwise;
  const Integers& values = attribute(name).integers;
  if (values.size() != 1) fail(Code::graph, "its attribute '{}' must be an integer", name);
  return values[0];
}

double Node::real(std::string_view name, double otherwise) const {
  if (!has(name)) return otherwise;
  const std::vector<float>& values = attribute(name).floats;
  if (values.size() != 1) fail(Code::graph, "its attribute '{}' must be a float", name);
  return values[0];
}

std::string Node::word(std::string_view name, const std::vector<std::string>& known) const {
  if (!has(name) || attribute(name).text.empty()) return known[0];
  const std::string& given = attribute(name).text;
  if (std::ranges::count(known, given) == 0) unsupported("{}={}", name, given);
  return given;
}

Integers Node::list(std::string_view name, std::size_t count, std::int64_t otherwise) const {
  Integers values = has(name) ? attribute(name).integers : Integers();
  if (values.empty()) values.assign(count, otherwise);
  if (values.size() != count)
    fail(Code::graph, "its attribute '{}' must have {} values", name, count);
  return values;
}

Dims Node::moved(std::string_view name, std::size_t input) const {
  if (optional(input)) return dims(input);
  if (!has(name)) return {};
  return {attribute(name).integers.begin(), attribute(name).integers.end()};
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

}  // namespace runner::onnx
