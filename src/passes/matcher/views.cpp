#include "src/passes/matcher/views.h"

#include <algorithm>
#include <numeric>

#include "runner/ops.h"

namespace runner::rewrite {
namespace {

std::int64_t from_start(std::int64_t index, std::int64_t size) {
  return index < 0 ? index + size : index;
}

}  // namespace

std::optional<Cut> cut_of(const Editor& graph, const FlatNode& node) {
  Cut cut;
  std::int64_t dim = 0;
  if (node.op.name == ops::Narrow::name || node.op.name == ops::Slice::name) {
    const auto slice = node.op.as<ops::Slice>();
    cut = {.start = slice.start, .step = slice.step};
    dim = slice.dim;
  } else if (node.op.name == ops::Select::name) {
    cut.start = node.op.as<ops::Select>().index;
    dim = node.op.as<ops::Select>().dim;
  } else {
    return std::nullopt;
  }
  cut.axis = from_start(dim, graph.rank(node.inputs[0]));
  return min(cut.start, 0) == 0 ? std::optional(cut) : std::nullopt;
}

std::optional<Lookup> lookup_of(const Editor& graph, const FlatNode& node) {
  if (node.op.name == ops::Embedding::name) return Lookup{node.inputs[1], node.inputs[0]};
  if (node.op.name != ops::IndexSelect::name && node.op.name != ops::Gather::name) return {};
  const std::size_t axis = from_start(node.op.as<ops::Gather>().dim, graph.rank(node.inputs[0]));
  if (axis >= graph.shape(node.inputs[0]).size()) return {};
  return Lookup{node.inputs[0], node.inputs[1], axis};
}

Rearranged::Rearranged(Match& match, ValueId id) : source(id) {
  constexpr std::size_t most_views = 4;
  while (views.size() < most_views) {
    const FlatNode* node = match.graph.producer(source);
    if (node == nullptr ||
        (node->op.name != ops::Reshape::name && !permutation_of(match.graph, *node)))
      return;
    match.claim(*node);
    views.push_back(node);
    source = node->inputs[0];
  }
}

ValueId Rearranged::repeat(Match& match, ValueId other) const {
  for (auto view = views.rbegin(); view != views.rend(); ++view)
    other = match.add((*view)->op, {other});
  return other;
}

ValueId unexpanded(Match& match, ValueId id) {
  if (id == no_value || match.graph.rank(id) == 0) return id;
  const Dims ones(match.graph.rank(id), 1);
  if (match.graph.shape(id) == ones) return id;
  if (const auto number = match.graph.formulas.uniform(id)) {
    return match.add(ops::Full{ones, *number, match.graph.dtype(id)}, {});
  }
  const FlatNode* expand = match.graph.producer(id, ops::Expand::name);
  if (expand == nullptr) return id;
  Dims shape = match.graph.shape(expand->inputs[0]);
  shape.insert(shape.begin(), ones.size() - shape.size(), 1);
  return match.reshape(expand->inputs[0], shape);
}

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
