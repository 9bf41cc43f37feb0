#include "src/passes/paging/mask_rows.h"

#include <algorithm>

#include "runner/ops.h"
#include "src/base/format.h"
#include "src/passes/rebuilder.h"

namespace runner::paging {

using std::int64_t;

std::optional<int64_t> MaskRows::source_axis(const GraphData::Node& node, std::size_t operand,
                                             int64_t axis) const {
  const std::string& op = node.op.name;
  if (axes_.is_elementwise(node) || op == ops::Expand::name || op == ops::Full::name) return axis;
  const Dims& result = axes_.shape(node.outputs[0]);
  const int64_t rank = std::ssize(result);
  if (op == ops::Embedding::name && axis < -1 && axes_.of(operand_of(node, 1)).empty())
    return operand == 0 ? axis + 1 : axis;
  if (op == ops::Permute::name) {
    const int64_t source = node.op.as<ops::Permute>().dims[rank + axis];
    return source < 0 ? source : source - rank;
  }
  if (op != ops::Reshape::name) return std::nullopt;
  // It may only regroup the axes before this one.
  const Dims& source = axes_.shape(operand_of(node, 0));
  const bool keeps = std::ssize(source) >= -axis &&
                     std::equal(result.end() + axis, result.end(), source.end() + axis);
  return keeps ? std::optional(axis) : std::nullopt;
}

Value MaskRows::at(ValueId id, int64_t axis, const Value& places) {
  if (id == no_value) return {};
  const Dims& shape = axes_.shape(id);
  if (std::ssize(shape) < -axis || !axes_.varies(shape.end()[axis])) return whole_.copy(id);
  if (!known_.contains({id, axis})) known_.emplace(std::pair(id, axis), computed(id, axis, places));
  return known_.at({id, axis});
}

Value MaskRows::computed(ValueId id, int64_t axis, const Value& places) {
  const GraphData::Node* node = whole_.producer(id);
  const auto name = [&] {
    return text("{}:rows_{}", node != nullptr ? node->name : "", known_.size());
  };
  if (node == nullptr || axes_.of(id).size() < 2 || !source_axis(*node, 0, axis))
    return graph_.add(ops::IndexSelect{axis}, {whole_.copy(id), places}, name());
  std::vector<Operand> operands;
  operands.reserve(node->inputs.size());
  for (std::size_t i = 0; i < node->inputs.size(); ++i) {
    const int64_t own = source_axis(*node, i, axis).value_or(axis);
    operands.push_back(
        as_operand(node->inputs[i], [&](ValueId source) { return at(source, own, places); }));
  }
  Op op = node->op;
  for (Param& param : op.params) {
    auto* sizes = std::get_if<Dims>(&param.value);
    if (sizes == nullptr || op.name == ops::Permute::name) continue;
    *sizes = substituted(axes_.shape(id), whole_.dims);
    sizes->end()[axis] = places.dim(0);
  }
  return graph_.add(op, operands, name());
}

}  // namespace runner::paging
