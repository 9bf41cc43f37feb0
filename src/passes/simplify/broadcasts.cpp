// Moves an `expand` behind the ops that read it, so that they work on the small tensor and a reader
// that can broadcast drops it.
#include "runner/ops.h"
#include "src/passes/matcher/rule.h"
#include "src/passes/matcher/views.h"

namespace runner::rewrite {
namespace {

ValueId expanded(Match& match, ValueId small) {
  return match.expand(small, match.graph.shape(match.result()));
}

ValueId on_small_operands(Match& match) {
  // With no elements, a division by zero is no fault.
  if (match.root.entry->traits.elementwise == Elementwise::division &&
      !match.graph.is_float(match.result())) {
    return no_value;
  }
  std::vector<ValueId> inputs = match.root.inputs;
  for (ValueId& id : inputs) id = unexpanded(match, id);
  if (inputs == match.root.inputs) return no_value;
  return expanded(match, match.add_main(match.root.op, inputs));
}

ValueId small_embedding(Match& match) {
  const ValueId ids = unexpanded(match, match.root.inputs[0]);
  // A constant id that is out of range is no fault where it is expanded to no elements.
  if (ids == match.root.inputs[0] || match.graph.is_constant(ids)) return no_value;
  return expanded(match, match.add_main(match.root.op, {ids, match.root.inputs[1]}));
}

ValueId small_view(Match& match) {
  const Dims from = match.graph.shape(match.root.inputs[0]);
  const Dims to = match.graph.shape(match.result());
  Dims own = match.graph.shape(match["x"]);
  own.insert(own.begin(), from.size() - own.size(), 1);
  const auto small = [&] { return match.reshape(match["x"], own); };
  if (match.root.op.name == ops::Expand::name) return expanded(match, small());
  if (permutation_of(match.graph, match.root)) {
    return expanded(match, match.add_main(match.root.op, {small()}));
  }
  if (match.root.op.name == ops::Narrow::name) {
    const std::optional<Cut> cut = cut_of(match.graph, match.root);
    // Along a repeated axis, the `narrow` stays to check its range.
    if (!cut || own[cut->axis] != from[cut->axis]) return no_value;
    return expanded(match, match.add_main(match.root.op, {small()}));
  }
  if (!differ_in_ones(from, to)) return no_value;
  Dims shape = to;
  std::size_t old = 0;
  for (Dim& size : shape) {
    if (size == 1) continue;
    while (from[old] == 1) ++old;
    size = own[old++];
  }
  return expanded(match, match.reshape(match["x"], shape));
}

const RuleSet rules([] {
  const Pattern expand = exactly(ops::Expand::name, {any("x")});
  return Rules{
      {.roots_with = is_elementwise, .replace = on_small_operands},
      {.roots = {ops::Embedding::name},
       .pattern = root_with({expand, any("table")}),
       .replace = small_embedding},
      {.roots = {ops::Expand::name, ops::Permute::name, ops::Transpose::name, ops::Narrow::name,
                 ops::Reshape::name, ops::Unsqueeze::name},
       .needs = ops::Expand::name,
       .pattern = root_with({expand}),
       .replace = small_view},
  };
});

}  // namespace
}  // namespace runner::rewrite
