#include "src/ops/inference.h"

#include <algorithm>

namespace runner {
namespace {

std::string role(const OpDef& def, std::size_t index) {
  if (def.inputs.empty()) return text("operand {}", index);
  std::string name = def.inputs[std::min(index, def.inputs.size() - 1)];
  return name.erase(name.find_last_not_of("?.") + 1);
}

void check_operand_count(const OpDef& def, const Inference& node) {
  if (def.inputs.empty()) return;
  if (node.input_count() > def.inputs.size() && !def.inputs.back().ends_with("...")) {
    fail(Code::graph, "{} takes ({}), but {} operands were given", def.name, join(def.inputs),
         node.input_count());
  }
  for (std::size_t i = 0; i < def.inputs.size(); ++i) {
    if (!def.inputs[i].ends_with('?') && !node.has(i)) {
      fail(Code::graph, "{} takes ({}), but its {} is missing", def.name, join(def.inputs),
           role(def, i));
    }
  }
}

}  // namespace

const ValueType& Inference::input(std::size_t index) const {
  if (!has(index)) fail(Code::graph, "the {} of {} is missing", role(*def_, index), def_->name);
  return *operands_[index].type;
}

void Inference::refuse(Code code, std::size_t index, std::string_view rule) const {
  const ValueType& type = input(index);
  fail(code, "{} '{}' is {}: {}", role(*def_, index), operands_[index].name, type, rule);
}

void Inference::require_rank(std::size_t index, std::size_t rank) const {
  if (input(index).shape.size() != rank)
    refuse(Code::shape, index, text("its rank must be {}", rank));
}

void Inference::require_min_rank(std::size_t index, std::size_t rank) const {
  if (input(index).shape.size() < rank) {
    refuse(Code::shape, index, text("its rank must be at least {}", rank));
  }
}

void Inference::require_dtype(std::size_t index, std::initializer_list<DType> allowed) const {
  if (std::find(allowed.begin(), allowed.end(), input(index).dtype) == allowed.end()) {
    refuse(Code::dtype, index, text("its dtype must be one of {}", join(allowed)));
  }
}

void Inference::require_same_dtype(std::size_t index, std::size_t other) const {
  if (has(index) && input(index).dtype != input(other).dtype) {
    refuse(Code::dtype, index,
           text("its dtype must be {}, like that of {} '{}'", input(other).dtype,
                role(*def_, other), operands_[other].name));
  }
}

void Inference::require_size(std::size_t index, std::int64_t axis, const Dim& size,
                             std::string_view what) const {
  const std::size_t resolved = this->axis(index, axis);
  if (surely_differ(input(index).shape[resolved], size)) {
    refuse(Code::shape, index, text("axis {} must have size {}, {}", resolved, size, what));
  }
}

std::size_t Inference::axis(std::size_t index, std::int64_t dim) const {
  const auto rank = static_cast<std::int64_t>(input(index).shape.size());
  if (dim < -rank || dim >= rank) refuse(Code::shape, index, text("it has no axis {}", dim));
  return static_cast<std::size_t>(dim < 0 ? dim + rank : dim);
}

std::vector<ValueType> infer_types(const OpDef& def, const Op& op,
                                   std::span<const Inference::Operand> operands) {
  const Inference node(def, op, operands);
  check_operand_count(def, node);
  std::vector<ValueType> types = def.infer(node);
  for (const ValueType& type : types) {
    if (type.shape.size() > max_rank) {
      fail(Code::limit, "the result {} is above the limit of rank {}", type, max_rank);
    }
    for (const Dim& size : type.shape) {
      if (size.is_static() && size.value() < 0) {
        fail(Code::shape, "the result {} has a negative size", type);
      }
    }
  }
  for (std::size_t i = 0; i < def.writes.size(); ++i) {
    if (i >= types.size() || !(types[i] == node.input(def.writes[i]))) {
      fail(Code::graph, "{} writes its {} in place, so output {} must have that type", def.name,
           role(def, def.writes[i]), i);
    }
  }
  return types;
}

}  // namespace runner
