#include "src/passes/paging/token_axes.h"

#include <algorithm>

#include "runner/ops.h"
#include "src/passes/paging/copier.h"

namespace runner::paging {

TokenAxes::TokenAxes(const GraphData& graph, const std::shared_ptr<const Registry>& registry,
                     std::string name)
    : registry_(registry), types_(registry), name_(std::move(name)) {
  types_.advance(graph);
}

bool TokenAxes::varies(const Dim& size) const {
  return !size.is_static() && std::ranges::binary_search(size.names(), name_);
}

std::vector<std::int64_t> TokenAxes::of(ValueId id) const {
  std::vector<std::int64_t> axes;
  for (std::int64_t axis = 0; id != no_value && axis < std::ssize(shape(id)); ++axis) {
    if (varies(shape(id)[axis])) axes.push_back(axis);
  }
  return axes;
}

/// Whether the op works along the axes in its parameter `dim`, and none of them has the tokens.
bool TokenAxes::spares_named_axes(const GraphData::Node& node) const {
  const auto named = [](const auto& param) { return param.name == "dim" || param.name == "dims"; };
  const std::vector<ParamDef>& defaults = registry_->public_op(node.op.name).def.params;
  const auto given = std::ranges::find_if(node.op.params, named);
  const auto fallback = std::ranges::find_if(defaults, named);
  if (fallback == defaults.end()) return false;
  const ParamValue& value = given != node.op.params.end() ? given->value : fallback->initial;
  std::vector<std::int64_t> axes;
  if (const auto* one = std::get_if<std::int64_t>(&value)) axes = {*one};
  if (const auto* several = std::get_if<std::vector<std::int64_t>>(&value)) axes = *several;
  const Dims& input = shape(operand_of(node, 0));
  return !axes.empty() && std::ranges::none_of(axes, [&](std::int64_t axis) {
    return !input.empty() && varies(input[axis < 0 ? axis + std::ssize(input) : axis]);
  });
}

bool TokenAxes::is_elementwise(const GraphData::Node& node) const {
  const OpTraits& traits = registry_->public_op(node.op.name).traits;
  return traits.elementwise != Elementwise::no || traits.role == Role::cast ||
         node.op.name == ops::Where::name;
}

bool TokenAxes::keeps_apart(const GraphData::Node& node) const {
  bool reads_tokens = false;
  for (std::size_t i = 0; i < node.inputs.size(); ++i)
    reads_tokens = reads_tokens || !of(operand_of(node, i)).empty();
  const auto has = [&](std::size_t count) {
    return std::ranges::all_of(node.outputs, [&](ValueId id) { return of(id).size() == count; });
  };
  const std::string& op = node.op.name;
  if (!reads_tokens && has(0)) {
    return std::ranges::none_of(node.op.params, [&](const Param& param) {
      const Dim* size = std::get_if<Dim>(&param.value);
      return size != nullptr && varies(*size);
    });
  }
  if (!has(1)) return false;
  if (op == ops::Full::name || op == ops::Expand::name) return true;
  if (!reads_tokens) return false;

  const OpTraits& traits = registry_->public_op(op).traits;
  if (is_elementwise(node) || traits.role == Role::alias || op == ops::ExpertLinear::name)
    return true;
  if (traits.role == Role::lookup) return of(operand_of(node, 1)).empty();
  if ((traits.role == Role::gemm && !traits.is_convolution) || op == ops::LayerNorm::name ||
      op == ops::RmsNorm::name || op == ops::Quantize::name || op == ops::ScaledLinear::name) {
    return !varies(shape(operand_of(node, 0)).back());
  }
  return spares_named_axes(node);
}

}  // namespace runner::paging
