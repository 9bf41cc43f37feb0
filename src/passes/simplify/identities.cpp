// Removes the elementwise steps that change nothing, such as `x * 1` and `where(true, x, y)`.
#include <cmath>

#include "runner/ops.h"
#include "src/passes/matcher/rule.h"

namespace runner::rewrite {
namespace {

/// A value in the root's type and shape.
ValueId as_result(Match& match, ValueId id) {
  const auto [dtype, shape] = match.graph.type(match.result());
  return match.expand(match.cast(id, dtype), shape);
}

/// Adding +0 turns -0 into +0. Which sign the zeros of a sum have is not defined anyway.
bool keeps_zeros(Match& match, double zero) {
  ValueId id = match["x"];
  if (!match.graph.is_float(id) || std::signbit(zero) == (match.root.op.name == ops::Add::name)) {
    return true;
  }
  for (int step = 0; step < 4; ++step) {
    const FlatNode* node = match.graph.producer(id);
    const Role role = node != nullptr ? node->entry->traits.role : Role::opaque;
    if (role != Role::alias) return role == Role::gemm || role == Role::sum;
    id = node->inputs[0];
  }
  return false;
}

Rule neutral(const Op& step, double element) {
  return {.pattern = root_with({any("x"), any("other")}), .replace = [=](Match& match) {
            const std::optional<double> other = match.graph.formulas.uniform(match["other"]);
            if (!other || *other != element || match.root.op != step) return no_value;
            const bool is_sum = element == 0 && step.name != ops::LogicalOr::name;
            return !is_sum || keeps_zeros(match, *other) ? as_result(match, match["x"]) : no_value;
          }};
}

template <class T>
Rule neutral(double element) {
  Rule rule = neutral(T{}, element);
  rule.roots = {T::name};
  return rule;
}

ValueId chosen_operand(Match& match) {
  const std::optional<double> condition = match.graph.formulas.uniform(match.root.inputs[0]);
  return condition ? as_result(match, match.root.inputs[*condition != 0 ? 1 : 2]) : no_value;
}

const RuleSet rules([] {
  return Rules{
      neutral<ops::Add>(0),       neutral<ops::Sub>(0),
      neutral<ops::Mul>(1),       neutral<ops::Div>(1),
      neutral<ops::Pow>(1),       neutral<ops::LogicalAnd>(1),
      neutral<ops::LogicalOr>(0), {.roots = {ops::Where::name}, .replace = chosen_operand}};
});

}  // namespace
}  // namespace runner::rewrite
