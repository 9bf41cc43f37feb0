// Takes a query's scale, and the repetition of keys and values for grouped heads, into attention.
#include <cmath>

#include "runner/ops.h"
#include "src/passes/matcher/rule.h"
#include "src/passes/matcher/views.h"

namespace runner::rewrite {
namespace {

/// The query may be scaled before it is split into heads.
ValueId with_scale_of_query(Match& match, const Rearranged& heads) {
  auto op = match.root.op.as<ops::Attention>();
  std::vector<ValueId> inputs = match.root.inputs;
  const double factor = match.number("factor").value_or(1);
  const Dim size = match.graph.shape(inputs[0]).back();
  if (factor == 1 || !(factor > 0) || !size.is_static() ||
      match.graph.type(match["query"]) != match.graph.type(heads.source) || !match.is_exclusive()) {
    return no_value;
  }
  op.scale = factor * op.scale.value_or(1 / std::sqrt(size.value()));
  if (!std::isnormal(static_cast<float>(*op.scale))) return no_value;
  inputs[0] = heads.repeat(match, match["query"]);
  return match.add_main(op, inputs);
}

ValueId with_any_scale_of_query(Match& match, const Pattern& scaled) {
  match.claim(match.root);
  const Rearranged heads(match, match.root.inputs[0]);
  ValueId result = no_value;
  scaled.fits(match, heads.source,
              [&] { return (result = with_scale_of_query(match, heads)) != no_value; });
  return result;
}

/// Keys or values before each head was repeated for its group of queries.
ValueId unrepeated(Match& match, ValueId id) {
  const Dims whole = match.graph.shape(id);
  const FlatNode* reshape = match.graph.producer(id, ops::Reshape::name);
  const FlatNode* expand =
      match.graph.producer(reshape != nullptr ? reshape->inputs[0] : id, ops::Expand::name);
  if (expand == nullptr) return no_value;
  const Dims once = match.graph.shape(expand->inputs[0]);
  const Dims many = match.graph.shape(expand->outputs[0]);
  if (reshape == nullptr) {
    return once == Dims{whole[0], 1, whole[2], whole[3]} ? expand->inputs[0] : no_value;
  }
  if (many.size() != 5 || once != Dims{whole[0], many[1], 1, whole[2], whole[3]} ||
      many != Dims{whole[0], many[1], many[2], whole[2], whole[3]} ||
      many[1] * many[2] != whole[1]) {
    return no_value;
  }
  return match.reshape(expand->inputs[0], {whole[0], many[1], whole[2], whole[3]});
}

ValueId with_grouped_heads(Match& match) {
  std::vector<ValueId> inputs = match.root.inputs;
  const Dim heads = match.graph.shape(inputs[1])[1];
  for (const std::size_t i : {1, 2}) {
    inputs[i] = unrepeated(match, inputs[i]);
    if (inputs[i] == no_value) return no_value;
  }
  const Dim fewer = match.graph.shape(inputs[1])[1];
  if (fewer == heads || fewer != match.graph.shape(inputs[2])[1]) return no_value;
  return match.add_main(match.root.op, inputs);
}

const RuleSet rules([] {
  return Rules{
      {.roots = {ops::Attention::name},
       .replace = [scaled = product({value("query")}, "factor")](
                      Match& match) { return with_any_scale_of_query(match, scaled); }},
      {.roots = {ops::Attention::name}, .replace = with_grouped_heads},
  };
});

}  // namespace
}  // namespace runner::rewrite
