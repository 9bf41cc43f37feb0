#include "src/passes/fuse/view_trace.h"

#include <algorithm>

#include "runner/ops/views.h"
#include "src/core/layout.h"
#include "src/ops/op_params.h"

namespace runner {
namespace {

/// Longer chains are not worth following, and the passes stay linear in the graph.
constexpr std::size_t most_views = 12;

/// Whether what a view does at one size of the dynamic dimensions tells what it does at any.
bool is_alike_at_all_sizes(const Fuser& fuser, const FlatNode& view) {
  const auto is_among = [&](std::initializer_list<std::string_view> names) {
    return std::find(names.begin(), names.end(), view.op.name) != names.end();
  };
  if (is_among({ops::Reshape::name, ops::Transpose::name, ops::Permute::name, ops::Unsqueeze::name,
                ops::Contiguous::name})) {
    return true;
  }
  if (view.dynamic_params ||
      !is_among({ops::Slice::name, ops::Narrow::name, ops::Split::name, ops::Select::name})) {
    return false;
  }
  const Dims shape = fuser.type(view.inputs[0]).shape;
  const std::int64_t dim = view.op.as<ops::Narrow>().dim;
  return shape.at(dim < 0 ? dim + shape.size() : dim).is_static();
}

std::optional<ViewTrace> follow(const Fuser& fuser, ValueId value) {
  ViewTrace trace;
  std::vector<ValueId> values{value};
  for (;;) {
    const auto node = fuser.producer(values.back());
    if (!node || fuser.node(*node).entry == nullptr || trace.views.size() > most_views) return {};
    const FlatNode& flat = fuser.node(*node);
    trace.source = *node;
    if (!flat.entry->def.view) break;
    if (!is_alike_at_all_sizes(fuser, flat)) return {};
    trace.views.push_back(*node);
    values.push_back(flat.inputs[0]);
  }
  DimValues dims;
  for (const std::string& name : fuser.graph().dim_names) dims.emplace(name, 5 + 2 * dims.size());
  const auto desc_of = [&](ValueId id) {
    const ValueType type = fuser.type(id);
    return TensorDesc(type.dtype, to_shape(type.shape, dims));
  };
  trace.whole = trace.desc = desc_of(values.back());
  for (std::size_t i = trace.views.size(); i-- > 0;) {
    const FlatNode& flat = fuser.node(trace.views[i]);
    const TensorDesc own = desc_of(values[i]);
    const auto output = std::find(flat.outputs.begin(), flat.outputs.end(), values[i]);
    const auto view = flat.entry->def.view(bind_params(flat.op, dims), trace.desc,
                                           output - flat.outputs.begin(), own.shape);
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

std::optional<ViewTrace> trace_views(const Fuser& fuser, ValueId value) {
  try {
    return follow(fuser, value);
  } catch (const Error&) {
    // The graph does not take these dimensions.
    return std::nullopt;
  }
}

FlatGraph sink_views(FlatGraph graph) {
  std::vector<FlatNode*> waiting(graph.values.size());
  std::vector<FlatNode> nodes;
  for (FlatNode& node : graph.nodes) {
    if (node.entry != nullptr && node.entry->def.view) {
      for (const ValueId id : node.outputs) waiting[id] = &node;
      continue;
    }
    for (std::vector<FlatNode*> stack{&node}; !stack.empty();) {
      FlatNode& top = *stack.back();
      const auto input = std::find_if(top.inputs.begin(), top.inputs.end(), [&](ValueId id) {
        return id != no_value && waiting[id] != nullptr;
      });
      if (input != top.inputs.end()) {
        stack.push_back(waiting[*input]);
        continue;
      }
      for (const ValueId id : top.outputs) waiting[id] = nullptr;
      nodes.push_back(std::move(top));
      stack.pop_back();
    }
  }
  graph.nodes = std::move(nodes);
  return graph;
}

}  // namespace runner
