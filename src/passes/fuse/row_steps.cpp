#include "src/passes/fuse/row_steps.h"

#include <algorithm>

#include "runner/ops.h"
#include "src/passes/fuse/steps.h"
#include "src/passes/matcher/views.h"

namespace runner::rewrite {
namespace {

using Kind = RowStep::Kind;

bool is_last_axis(const std::optional<std::vector<std::int64_t>>& axes, std::int64_t rank) {
  return axes ? axes->size() == 1 && (axes->front() == -1 || axes->front() == rank - 1) : rank == 1;
}

bool works_along_rows(const Editor& graph, const FlatNode& node) {
  const std::string& op = node.op.name;
  const ValueId input = node.inputs[0];
  const std::int64_t rank = graph.rank(input);
  if (!graph.is_float(input) || graph.dtype(node.outputs[0]) != graph.dtype(input)) return false;
  if (op == ops::LayerNorm::name || op == ops::RmsNorm::name) {
    const auto axes = node.op.as<ops::RmsNorm>().normalized_shape;
    return (!axes || axes->size() == 1) &&
           std::all_of(node.inputs.begin() + 1, node.inputs.end(),
                       [&](ValueId id) { return id == no_value || graph.rank(id) == 1; });
  }
  if (op == ops::Softmax::name) return is_last_axis({{node.op.as<ops::Softmax>().dim}}, rank);
  if (op == ops::RotaryEmbedding::name) {
    const Dim size = graph.shape(input).back();
    return size % 16 == 0 &&
           size == node.op.as<ops::RotaryEmbedding>().rotary_size.value_or(size.value());
  }
  return (op == ops::Sum::name || op == ops::Mean::name || op == ops::Amax::name ||
          op == ops::Amin::name) &&
         is_last_axis(node.op.as<ops::Sum>().dim, rank);
}

/// The step with each axis of the operand at the same axis of the result.
RowStep identity_move(const Editor& graph, const FlatNode& node, ValueId operand,
                      std::string_view name, Kind kind) {
  RowStep step{kind, Op(std::string(name)), {operand}, {&node}};
  const Dims shape = graph.shape(operand);
  for (std::int64_t axis = 0; axis + 1 < std::ssize(shape); ++axis)
    step.move.axes.push_back({shape[axis], axis});
  return step;
}

/// Whether the reshape joins axes that a permutation before it has brought together.
bool reshape_copies(const Editor& graph, const FlatNode& reshape) {
  const FlatNode* before = graph.producer(reshape.inputs[0]);
  const auto order = before != nullptr ? permutation_of(graph, *before) : std::nullopt;
  if (!order) return false;
  const auto products = [](const Dims& shape) {
    Dims all{1};
    for (const Dim& size : shape) all.push_back(all.back() * size);
    return all;
  };
  const Dims permuted = graph.shape(reshape.inputs[0]);
  const Dims boundaries = products(permuted);
  const Dims kept = products(graph.shape(reshape.outputs[0]));
  for (std::size_t axis = 1; axis < order->size(); ++axis) {
    if ((*order)[axis] != (*order)[axis - 1] + 1 && std::ranges::count(kept, boundaries[axis]) == 0)
      return true;
  }
  return false;
}

std::optional<RowStep> as_view(const Editor& graph, const FlatNode& node) {
  const ValueId operand = node.inputs[0];
  const std::int64_t last = graph.rank(operand) - 1;
  if (node.op.name == ops::Reshape::name || node.op.name == ops::Unsqueeze::name) {
    RowStep step = identity_move(graph, node, operand, RowMove::reshape,
                                 reshape_copies(graph, node) ? Kind::copy : Kind::view);
    for (RowMove::Axis& axis : step.move.axes) axis.result_axis = -1;
    return step;
  }
  RowStep step = identity_move(graph, node, operand, RowMove::select, Kind::view);
  if (const auto order = permutation_of(graph, node)) {
    if (order->back() != last) return {};
    for (std::int64_t axis = 0; axis < last; ++axis)
      step.move.axes[(*order)[axis]].result_axis = axis;
    return step;
  }
  const std::optional<Cut> cut = cut_of(graph, node);
  if (!cut || std::cmp_equal(cut->axis, last)) return {};
  step.is_bijection = false;
  step.move.axes[cut->axis].start = cut->start;
  step.move.axes[cut->axis].step = cut->step;
  if (node.op.name == ops::Select::name) {
    for (std::size_t axis = cut->axis; axis < step.move.axes.size(); ++axis)
      step.move.axes[axis].result_axis =
          axis == cut->axis ? -1 : static_cast<std::int64_t>(axis) - 1;
  }
  return step;
}

/// A roll is written as the end of a tensor, and then its start.
std::optional<RowStep> as_roll(const Editor& graph, const FlatNode& concat) {
  if (concat.inputs.size() != 2) return {};
  const FlatNode* end = graph.producer(concat.inputs[0]);
  const FlatNode* start = graph.producer(concat.inputs[1]);
  const auto end_cut = end != nullptr ? cut_of(graph, *end) : std::nullopt;
  const auto start_cut = start != nullptr ? cut_of(graph, *start) : std::nullopt;
  if (!end_cut || !start_cut || end->inputs[0] != start->inputs[0] ||
      graph.uses(concat.inputs[0]) != 1 || graph.uses(concat.inputs[1]) != 1) {
    return {};
  }
  const ValueId source = end->inputs[0];
  const std::int64_t rank = graph.rank(source);
  const std::size_t axis = (concat.op.as<ops::Concat>().dim + rank) % rank;
  if (graph.type(source) != graph.type(concat.outputs[0]) || std::cmp_equal(axis, rank - 1) ||
      end_cut->axis != axis || start_cut->axis != axis || end_cut->step != 1 ||
      start_cut->step != 1 || start_cut->start != 0 ||
      graph.shape(concat.inputs[1])[axis] != end_cut->start) {
    return {};
  }
  RowStep step = identity_move(graph, concat, source, RowMove::roll, Kind::copy);
  step.nodes.insert(step.nodes.end(), {end, start});
  step.move.axes[axis].start = end_cut->start;
  return step;
}

std::optional<RowStep> as_pad(const Editor& graph, const FlatNode& node) {
  const auto [amounts, mode, value] = node.op.as<ops::Pad>();
  if (mode != "constant" || amounts.size() < 2 || amounts[0] != 0 || amounts[1] != 0 ||
      !graph.is_float(node.inputs[0])) {
    return {};
  }
  RowStep step = identity_move(graph, node, node.inputs[0], RowMove::pad, Kind::copy);
  step.op.params = {{"value", value}};
  step.is_bijection = false;
  for (std::size_t pair = 1; pair < amounts.size() / 2; ++pair)
    step.move.axes[step.move.axes.size() - pair].start = 0 - amounts[2 * pair];
  return step;
}

}  // namespace

bool is_elementwise_step(const FlatGraph& graph, const FlatNode& node) {
  if (node.entry == nullptr || !node.entry->is_builtin()) return false;
  const Elementwise kind = node.entry->traits.elementwise;
  if (kind != Elementwise::division || is_floating(graph.values[node.outputs[0]].type.dtype))
    return kind != Elementwise::no;
  // A generated kernel reports no fault, so it divides integers only by a number other than 0.
  const FlatValue& divisor = graph.values[node.inputs[1]];
  return divisor.is_number && divisor.tensor.to_vector<std::int64_t>()[0] != 0;
}

std::optional<RowStep> row_step_of(const FlatGraph& flat, const Editor& graph, ValueId id) {
  const FlatNode* node = graph.producer(id);
  if (node == nullptr || node->outputs.size() != 1 || node->inputs.empty()) return {};
  if (is_elementwise_step(flat, *node))
    return RowStep{Kind::elementwise, node->op, node->inputs, {node}};
  if (node->inputs[0] == no_value || graph.rank(node->inputs[0]) == 0) return {};
  const Dim width = graph.shape(node->inputs[0]).back();
  if (!width.is_static() || width.value() < 2) return {};
  if (works_along_rows(graph, *node)) {
    if (node->dynamic_params) return {};
    return RowStep{Kind::along_row, node->op, node->inputs, {node}};
  }
  if (graph.rank(id) == 0 || graph.shape(id).back() != width) return {};
  if (node->op.name == ops::Concat::name) return as_roll(graph, *node);
  if (node->op.name == ops::Pad::name) return as_pad(graph, *node);
  return node->entry->def.view ? as_view(graph, *node) : std::nullopt;
}

}  // namespace runner::rewrite
