#include "src/runner/plan/shapes.h"

#include "src/ops/inference.h"
#include "src/ops/op_params.h"
#include "src/runner/plan/ranges.h"

namespace runner {
namespace {

void require(const DimCheck& check, const DimValues& dims) {
  if (check.actual.substitute(dims) == check.declared.substitute(dims)) return;
  fail(Code::shape, "{} must have size {}, not {}, at {}", check.place,
       check.declared.substitute(dims), check.actual.substitute(dims), to_string(dims));
}

}  // namespace

Shapes::Shapes(const FlatGraph& graph, const Signature& signature)
    : graph_(&graph),
      dims_(&signature.dims),
      inferred_(graph.kinds),
      types_(graph.values.size()),
      descs_(graph.values.size()) {
  for (const auto& [condition, message] : graph.requirements) {
    if (condition.holds(signature.dims)) continue;
    fail(Code::shape, "{}, but the sizes are {}", message, to_string(signature.dims));
  }
  for (const DimCheck& check : graph.checks) require(check, signature.dims);
  const auto take = [&](const std::vector<ValueId>& ids, const std::vector<NamedDesc>& descs) {
    for (std::size_t i = 0; i < ids.size(); ++i) {
      types_[ids[i]] =
          &port_types_.emplace_back(ValueType{descs[i].dtype, to_dims(descs[i].shape)});
    }
  };
  take(graph.inputs, signature.inputs);
  take(graph.states, signature.states);
  for (const FlatNode& node : graph.nodes) infer(node);
}

void Shapes::infer(const FlatNode& node) {
  for (const FlatNode& part : node.parts) infer(part);
  if (node.entry == nullptr) return;
  Inferred& inferred = inferred_[node.kind];
  if (!node.parts.empty()) {
    if (node.dynamic_params && inferred.op.name.empty()) inferred.op = bind_params(node.op, *dims_);
    return;
  }
  if (inferred.types.empty()) {
    inferred =
        at_place([&]() -> const std::string& { return node.path; }, [&] { return run_rule(node); });
  }
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    types_[node.outputs[i]] = &inferred.types[i];
    descs_[node.outputs[i]] = &inferred.descs[i];
  }
}

Shapes::Inferred Shapes::run_rule(const FlatNode& node) const {
  // Only constants have no type here, and theirs is static already.
  const auto operands = graph_->operands(node, [&](ValueId id) {
    return types_[id] != nullptr ? types_[id] : &graph_->values[id].type;
  });
  Inferred result{bind_params(node.op, *dims_), {}, {}};
  result.types = infer_types(node.entry->def, result.op, operands);
  if (result.types.size() != node.outputs.size()) {
    fail(Code::graph, "the number of outputs of {} depends on the sizes", node.op.name);
  }
  // Sharing a result among a kind, and all that was built on Value::dim, rest on this.
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    const ValueType& own = result.types[i];
    const ValueType& foreseen = graph_->values[node.outputs[i]].type;
    result.descs.emplace_back(own.dtype, to_shape(own.shape));
    if (const Shape shape = to_shape(foreseen.shape, *dims_);
        own.dtype != foreseen.dtype || shape != result.descs[i].shape) {
      fail(Code::shape, "the result is declared as {}, which is {} here, but {} gives {}", foreseen,
           shape, node.op.name, own);
    }
  }
  return result;
}

}  // namespace runner
