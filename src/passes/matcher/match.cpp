#include "src/passes/matcher/match.h"

#include <algorithm>

#include "runner/ops/elementwise.h"
#include "runner/ops/views.h"
#include "src/base/format.h"

namespace runner::rewrite {
namespace {

template <class T>
using Bindings = std::vector<std::pair<std::string_view, T>>;

template <class T>
std::optional<T> bound(const Bindings<T>& bindings, std::string_view name) {
  const auto found = std::ranges::find(bindings, name, &Bindings<T>::value_type::first);
  return found != bindings.end() ? std::optional(found->second) : std::nullopt;
}

template <class T>
bool with_binding(Bindings<T>& bindings, std::string_view name, T value, const Rest& rest) {
  if (const auto earlier = bound(bindings, name)) return *earlier == value && rest();
  bindings.emplace_back(name, value);
  if (rest()) return true;
  bindings.pop_back();
  return false;
}

}  // namespace

ValueId Match::operator[](std::string_view name) const {
  return bound(values_, name).value_or(no_value);
}

std::optional<double> Match::number(std::string_view name) const { return bound(numbers_, name); }

bool Match::bind(std::string_view name, ValueId id, const Rest& rest) {
  return with_binding(values_, name, id, rest);
}

bool Match::bind_number(std::string_view name, double number, const Rest& rest) {
  return with_binding(numbers_, name, number, rest);
}

ValueId Match::add(const Op& op, std::vector<ValueId> inputs) {
  return graph.add(text("{}:{}", root.path, op.name), op, std::move(inputs));
}

ValueId Match::add_main(const Op& op, std::vector<ValueId> inputs, const FlatNode* namesake) {
  const ValueId id =
      graph.add((namesake != nullptr ? *namesake : root).path, op, std::move(inputs));
  graph.merge_paths(id, claimed_);
  return id;
}

ValueId Match::cast(ValueId id, DType dtype) {
  if (id == no_value) return id;
  return graph.dtype(id) == dtype && !graph.is_literal(id) ? id : add(ops::Cast{dtype}, {id});
}

ValueId Match::reshape(ValueId id, const Dims& shape) {
  return graph.shape(id) == shape ? id : add(ops::Reshape{shape}, {id});
}

ValueId Match::expand(ValueId id, const Dims& shape) {
  Dims own = graph.shape(id);
  own.insert(own.begin(), shape.size() - own.size(), 1);
  // Two expressions may stand for one size, so only the axes of size 1 take the new ones.
  Dims wanted = own;
  for (std::size_t axis = 0; axis < own.size(); ++axis) {
    if (own[axis] == 1) wanted[axis] = shape[axis];
  }
  id = reshape(id, own);
  return wanted == own ? id : add(ops::Expand{wanted}, {id});
}

void Match::claim(const FlatNode& node) {
  if (std::ranges::count(claimed_, &node) == 0) claimed_.push_back(&node);
}

ValueId Match::claim_casts(ValueId id) {
  // No author writes more in a row, and a bound keeps matching linear.
  for (int count = 0; count < 3; ++count) {
    const FlatNode* cast = graph.producer(id, ops::Cast::name);
    if (cast == nullptr || !graph.is_float(id) || !graph.is_float(cast->inputs[0])) break;
    claim(*cast);
    id = cast->inputs[0];
  }
  return id;
}

bool Match::try_claims(const Rest& attempt) {
  const std::size_t before = claimed_.size();
  if (attempt()) return true;
  claimed_.resize(before);
  return false;
}

bool Match::is_exclusive() const {
  return std::ranges::all_of(claimed_, [&](const FlatNode* node) {
    const ValueId id = node->outputs[0];
    if (node == &root || graph.is_constant(id) || graph.is_shared(id)) return true;
    // A view of an operand costs nothing, but one of an inner step keeps that step alive.
    if (node->entry->def.view &&
        std::ranges::count(claimed_, graph.producer(graph.base(id))) == 0) {
      return true;
    }
    std::int64_t inside = 0;
    for (const FlatNode* reader : claimed_) inside += std::ranges::count(reader->inputs, id);
    return inside >= graph.uses(id);
  });
}

}  // namespace runner::rewrite
