// Removes views that change nothing, and joins those that follow each other.
#include "src/passes/simplify/views.h"

#include <algorithm>
#include <numeric>

#include "runner/ops/views.h"
#include "src/passes/matcher/rule.h"

namespace runner::rewrite {
namespace {

std::int64_t from_start(std::int64_t index, std::int64_t size) {
  return index < 0 ? index + size : index;
}

ValueId without_idle_view(Match& match) {
  const ValueId source = match.root.inputs[0];
  const auto order = permutation_of(match.graph, match.root);
  return !order || std::ranges::is_sorted(*order) ? source : no_value;
}

ValueId joined_permutes(Match& match) {
  const FlatNode* first = match.graph.producer(match.root.inputs[0]);
  const auto inner = first != nullptr ? permutation_of(match.graph, *first) : std::nullopt;
  auto order = permutation_of(match.graph, match.root);
  if (!inner || !order) return no_value;
  for (std::int64_t& axis : *order) axis = (*inner)[axis];
  if (std::ranges::is_sorted(*order)) return first->inputs[0];
  return match.add_main(ops::Permute{*order}, {first->inputs[0]});
}

ValueId joined_reshapes(Match& match) {
  const Dims shape = match.graph.shape(match.result());
  if (match.graph.shape(match["x"]) == shape) return match["x"];
  // If the first one copies, its other readers need that copy anyway.
  if (match.graph.uses(match.root.inputs[0]) > 1) return no_value;
  return match.add_main(ops::Reshape{shape}, {match["x"]});
}

const RuleSet rules([] {
  return Rules{
      {.roots = {ops::Reshape::name, ops::Expand::name, ops::Permute::name, ops::Transpose::name},
       .pattern = any("view"),
       .replace = without_idle_view},
      {.roots = {ops::Permute::name, ops::Transpose::name},
       .pattern = any("view"),
       .replace = joined_permutes},
      {.roots = {ops::Reshape::name},
       .pattern = exactly(ops::Reshape::name, {exactly(ops::Reshape::name, {any("x")})}),
       .replace = joined_reshapes},
  };
});

}  // namespace

std::optional<std::vector<std::int64_t>> permutation_of(const Editor& graph, const FlatNode& node) {
  const std::int64_t rank = graph.rank(node.outputs[0]);
  std::vector<std::int64_t> order(rank);
  if (node.op.name == ops::Permute::name) {
    order = node.op.as<ops::Permute>().dims;
    for (std::int64_t& axis : order) axis = from_start(axis, rank);
    return order;
  }
  if (node.op.name != ops::Transpose::name) return std::nullopt;
  std::iota(order.begin(), order.end(), 0);
  const auto [a, b] = node.op.as<ops::Transpose>();
  if (rank > 0) std::swap(order[from_start(a, rank)], order[from_start(b, rank)]);
  return order;
}

std::optional<Columns> columns_of(const Editor& graph, ValueId id) {
  const FlatNode* node = graph.producer(id);
  if (node == nullptr || !node->entry->def.view || node->dynamic_params) return std::nullopt;
  const Dims whole = graph.shape(node->inputs[0]);
  if (whole.empty() || !whole.back().is_static()) return std::nullopt;
  Columns columns{.source = node->inputs[0], .of = whole.back().value()};
  std::int64_t axis = 0;
  if (node->op.name == ops::Narrow::name) {
    const auto narrow = node->op.as<ops::Narrow>();
    axis = narrow.dim;
    columns.start = from_start(narrow.start.value(), columns.of);
  } else if (node->op.name == ops::Slice::name) {
    const auto slice = node->op.as<ops::Slice>();
    axis = slice.dim;
    columns.start = std::max<std::int64_t>(from_start(slice.start.value(), columns.of), 0);
    columns.step = slice.step;
  } else if (node->op.name == ops::Split::name) {
    const auto split = node->op.as<ops::Split>();
    axis = split.dim;
    for (std::size_t i = 0; node->outputs[i] != id; ++i) columns.start += split.sizes[i].value();
  } else {
    return std::nullopt;
  }
  if (from_start(axis, std::ssize(whole)) != std::ssize(whole) - 1) return std::nullopt;
  columns.count = graph.shape(id).back().value();
  return columns;
}

Pattern reshaped(Pattern source, const NodeCondition& condition) {
  return either({op(ops::Reshape::name, {source}, condition),
                 op(ops::Unsqueeze::name, {std::move(source)}, condition)});
}

bool is_over_last_axis(Match& match, const FlatNode& node) {
  const std::int64_t rank = match.graph.rank(node.inputs[0]);
  const ParamValue& dim = std::ranges::find(node.op.params, "dim", &Param::name)->value;
  const auto* axis = std::get_if<std::int64_t>(&dim);
  if (const auto* list = std::get_if<std::vector<std::int64_t>>(&dim)) {
    if (list->size() == 1) axis = list->data();
  }
  return rank > 0 && (axis != nullptr ? from_start(*axis, rank) == rank - 1 : rank == 1);
}

}  // namespace runner::rewrite
