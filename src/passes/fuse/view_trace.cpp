#include "src/passes/fuse/view_trace.h"

#include <algorithm>

#include "runner/ops/views.h"
#include "src/core/layout.h"
#include "src/ops/op_params.h"

namespace runner::rewrite {
namespace {

/// Longer chains are not worth following, and the passes stay linear in the graph.
constexpr std::size_t most_views = 12;

/// Whether what a view does at one size of the dynamic dimensions tells what it does at any.
bool is_alike_at_all_sizes(const Editor& graph, const FlatNode& view) {
  if (view.entry->traits.role == Role::alias) return view.op.name != ops::Expand::name;
  if (view.dynamic_params) return false;
  // The other views cut one axis, which they all call `dim`.
  const Dims shape = graph.shape(view.inputs[0]);
  const std::int64_t dim = view.op.as<ops::Narrow>().dim;
  return shape.at(dim < 0 ? dim + shape.size() : dim).is_static();
}

std::optional<ViewTrace> follow(Match& match, ValueId value) {
  const Editor& graph = match.graph;
  ViewTrace trace;
  std::vector<ValueId> values{value};
  for (;; ++trace.views) {
    trace.source = graph.producer(values.back());
    if (trace.source == nullptr || trace.views > most_views) return {};
    match.claim(*trace.source);
    if (!trace.source->entry->def.view) break;
    if (!is_alike_at_all_sizes(graph, *trace.source)) return {};
    values.push_back(trace.source->inputs[0]);
  }
  DimValues dims;
  for (const std::string& name : graph.dim_names()) dims.emplace(name, 5 + 2 * dims.size());
  const auto desc_of = [&](ValueId id) {
    return TensorDesc(graph.dtype(id), to_shape(graph.shape(id), dims));
  };
  trace.whole = trace.desc = desc_of(values.back());
  for (std::size_t i = trace.views; i-- > 0;) {
    const FlatNode& node = graph.maker(values[i]);
    const TensorDesc own = desc_of(values[i]);
    const auto output = std::ranges::find(node.outputs, values[i]) - node.outputs.begin();
    const auto view =
        node.entry->def.view(bind_params(node.op, dims), trace.desc, output, own.shape);
    if (!view) return {};
    trace.desc = {own.dtype, own.shape, view->strides};
    trace.offset += view->offset;
  }
  return trace.desc.numel() == 0 ? std::nullopt : std::optional(trace);
}

}  // namespace

bool ViewTrace::is_columns() const {
  if (desc.rank() != whole.rank() || desc.rank() == 0) return false;
  TensorDesc wanted = whole;
  wanted.shape[wanted.rank() - 1] = desc.shape.back();
  return same_layout(desc, wanted);
}

std::optional<ViewTrace> claim_views(Match& match, ValueId value) {
  try {
    return follow(match, value);
  } catch (const Error&) {
    // The graph does not take these dimensions.
    return std::nullopt;
  }
}

}  // namespace runner::rewrite
