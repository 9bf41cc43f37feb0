// The flattener's work on `read_sizes`, `if` and `loop`: their graphs, the types of their results,
// and the sizes that they name.
#include <algorithm>
#include <cctype>

#include "runner/ops/control.h"
#include "src/core/sizes.h"
#include "src/graph/flatten.h"
#include "src/ops/inference.h"
#include "src/ops/op_params.h"

namespace runner {
namespace {

/// A result's type, with nothing for a size that only a run can tell.
struct OpenType {
  DType dtype{};
  std::vector<std::optional<Dim>> shape;
};

/// What the body's names stand for, given operands of these types.
DimValues bind_inputs(const FlatGraph& body, const std::vector<ValueType>& given) {
  if (!body.states.empty() || body.inputs.size() != given.size()) {
    fail(Code::graph, "'{}' must have {} inputs and no states, but has {} and {}", body.name,
         given.size(), body.inputs.size(), body.states.size());
  }
  DimValues dims;
  for (std::size_t i = 0; i < given.size(); ++i) {
    const FlatValue& input = body.values[body.inputs[i]];
    if (input.type.dtype != given[i].dtype ||
        !std::ranges::equal(input.type.shape, given[i].shape, [](const Dim& a, const Dim& b) {
          return !a.is_static() || !surely_differ(a, b);
        })) {
      fail(input.type.dtype != given[i].dtype ? Code::dtype : Code::shape,
           "'{}' declares '{}' as {}, but is given {}", body.name, input.name, input.type,
           given[i]);
    }
    bind_names(input.type, given[i].shape, dims);
  }
  return dims;
}

OpenType seen_from_outside(const ValueType& type, const DimValues& dims) {
  OpenType result{type.dtype, {}};
  for (const Dim& size : type.shape) {
    const bool is_known = std::ranges::all_of(
        size.names(), [&](const std::string& name) { return dims.contains(name); });
    result.shape.push_back(is_known ? std::optional(size.substitute(dims)) : std::nullopt);
  }
  return result;
}

void require_truth(const std::vector<ValueType>& operands) {
  if (operands.empty() || operands[0].dtype != DType::boolean || product(operands[0].shape) != 1)
    fail(Code::dtype, "its first operand must be one bool");
}

std::vector<OpenType> results_of_branches(const Control& control, std::vector<ValueType> operands) {
  if (!control.condition) {
    require_truth(operands);
    operands.erase(operands.begin());
  }
  const FlatGraph& first = control.bodies[0];
  const FlatGraph& second = control.bodies[1];
  const std::array dims{bind_inputs(first, operands), bind_inputs(second, operands)};
  std::vector<OpenType> results;
  for (std::size_t i = 0; i < first.outputs.size(); ++i) {
    const ValueType& a = first.outputs[i].type;
    const ValueType& b = second.outputs[i].type;
    if (a.dtype != b.dtype || a.shape.size() != b.shape.size()) {
      fail(a.dtype != b.dtype ? Code::dtype : Code::shape,
           "its result {} is {} from '{}', but {} from '{}'", i, a, first.name, b, second.name);
    }
    OpenType& result = results.emplace_back(seen_from_outside(a, dims[0]));
    const OpenType other = seen_from_outside(b, dims[1]);
    for (std::size_t axis = 0; axis < a.shape.size(); ++axis) {
      if (result.shape[axis] != other.shape[axis]) result.shape[axis].reset();
    }
  }
  return results;
}

std::vector<OpenType> results_of_loop(const ops::Loop& loop, const FlatGraph& body,
                                      std::vector<ValueType> operands) {
  if (loop.carried < 0 || loop.carried > std::min(std::ssize(operands), std::ssize(body.outputs)))
    fail(Code::graph, "it has too few operands or results to carry {}", loop.carried);
  if (loop.conditional ? loop.carried == 0 : !loop.trips)
    fail(Code::graph, "it needs `trips`, or `conditional` and a carried bool");
  if (loop.conditional) require_truth(operands);
  operands.insert(operands.begin(), {DType::i64});
  DimValues steady = bind_inputs(body, operands);
  for (std::int64_t i = 0; i < loop.carried; ++i) {
    const ValueType& before = body.values[body.inputs[i + 1]].type;
    const ValueType& after = body.outputs[i].type;
    if (before.dtype != after.dtype ||
        !std::ranges::equal(before.shape, after.shape, [](const Dim& a, const Dim& b) {
          return !a.is_static() || !surely_differ(a, b);
        })) {
      fail(before.dtype != after.dtype ? Code::dtype : Code::shape,
           "'{}' takes its carried value {} as {}, but gives {}", body.name, i, before, after);
    }
    for (std::size_t axis = 0; axis < before.shape.size(); ++axis) {
      if (before.shape[axis] == after.shape[axis]) continue;
      for (const std::string& name : before.shape[axis].names()) steady.erase(name);
    }
  }
  std::vector<OpenType> results;
  for (std::int64_t i = 0; i < std::ssize(body.outputs); ++i) {
    const bool is_carried = i < loop.carried;
    OpenType& result = results.emplace_back(seen_from_outside(
        is_carried ? body.values[body.inputs[i + 1]].type : body.outputs[i].type, steady));
    if (is_carried) continue;
    if (result.shape.size() == max_rank)
      fail(Code::limit, "its result {} is above the limit of rank {}", i, max_rank);
    result.shape.insert(result.shape.begin(),
                        loop.conditional ? std::nullopt : std::optional(max(*loop.trips, 0)));
  }
  return results;
}

/// Lets a body's passes fold and fuse the constants among its operands from `first` on.
void pass_constants(FlatGraph& body, const FlatGraph& outer, std::span<const ValueId> operands) {
  for (std::size_t i = 1; i <= operands.size(); ++i) {
    const FlatValue& given = outer.values[operands[operands.size() - i]];
    FlatValue& input = body.values[body.inputs[body.inputs.size() - i]];
    if (given.kind != GraphData::Kind::constant || given.type != input.type) continue;
    input.kind = given.kind;
    input.tensor = given.tensor;
  }
}

}  // namespace

std::string as_dim_name(std::string words) {
  std::ranges::replace_if(
      words, [](unsigned char c) { return c > 127 || std::isalnum(c) == 0; }, '_');
  return std::isdigit(words[0]) != 0 ? "_" + words : words;
}

Dim Flattener::name_size(Scope& scope, std::string name, const std::optional<Dim>& known) {
  while (scope.dims.contains(name)) name += '_';
  const Dim size = scope.caller != nullptr
                       ? name_size(*scope.caller, as_dim_name(scope.call + "_" + name), known)
                       : known.value_or(Dim(name));
  scope.dims.emplace(name, size);
  return size;
}

std::vector<ValueId> Flattener::add_read(const GraphData& graph, const GraphData::Node& node,
                                         FlatNode flat, Scope& scope) {
  Control control;
  const ValueType type = infer_types(flat.entry->def, flat.op, flat_.operands(flat))[0];
  if (node.outputs.size() != 1) fail(Code::graph, "read_sizes gives one output");
  for (const Dim& name : flat.op.as<ops::ReadSizes>().names) {
    if (!name.is_name() || scope.dims.contains(to_string(name)))
      fail(Code::graph, "'{}' must be a name that no size has yet", name);
    control.names.push_back(to_string(name_size(scope, to_string(name), std::nullopt)));
  }
  flat.op.params.clear();
  flat.outputs = {
      add_value({.name = scope.prefix + graph.values[node.outputs[0]].name, .type = type})};
  flat.control = std::make_shared<const Control>(std::move(control));
  return flat_.nodes.emplace_back(std::move(flat)).outputs;
}

std::vector<ValueId> Flattener::add_control(const GraphData& graph, const GraphData::Node& node,
                                            FlatNode flat, Scope& scope) {
  flat.op = complete_params(flat.entry->def, node.op);
  if (node.op.name == ops::ReadSizes::name) return add_read(graph, node, std::move(flat), scope);
  if (node.bodies.empty()) flat.entry->def.infer({flat.entry->def, flat.op, {}});
  flat.op = bind_params(std::move(flat.op), scope.dims);
  const auto size_name = [&](std::size_t result, std::size_t axis) {
    return as_dim_name(text("{}_{}", graph.values[node.outputs[result]].name, axis));
  };

  Control control;
  if (const auto words = flat.op.as<ops::If>().condition) {
    const Condition own(*words);
    control.condition.emplace(bind_dim(own.left, scope.dims), own.relation,
                              bind_dim(own.right, scope.dims));
  }
  if (control.condition && sizes_ != nullptr) {
    const bool holds = control.condition->holds(*sizes_);
    flat_.decisions.emplace_back(*control.condition, holds);
    std::vector<ValueId> results = add_call(*node.bodies[holds ? 0 : 1], node.name, flat, scope);
    for (std::size_t i = 0; i < results.size(); ++i) {
      const Dims shape = flat_.values[results[i]].type.shape;
      for (std::size_t axis = 0; axis < shape.size(); ++axis)
        name_size(scope, size_name(i, axis), shape[axis]);
    }
    return results;
  }

  for (const auto& body : node.bodies) {
    Flattener inner(flat_.registry);
    inner.top_.prefix = flat.path + "/";
    control.bodies.push_back(std::move(inner).finish(*body));
  }
  std::vector<ValueType> operands;
  operands.reserve(flat.inputs.size());
  for (const ValueId id : flat.inputs) operands.push_back(flat_.values[id].type);
  const bool is_loop = node.op.name == ops::Loop::name;
  const auto loop = flat.op.as<ops::Loop>();
  const std::vector<OpenType> results = is_loop ? results_of_loop(loop, control.bodies[0], operands)
                                                : results_of_branches(control, operands);
  const std::size_t first_fixed = is_loop ? loop.carried : control.condition ? 0 : 1;
  for (FlatGraph& body : control.bodies)
    pass_constants(body, flat_, std::span(flat.inputs).subspan(first_fixed));

  // Every axis gets a name, so that a stored graph does not depend on which sizes can be foreseen.
  for (std::size_t i = 0; i < results.size(); ++i) {
    ValueType type{results[i].dtype};
    for (const std::optional<Dim>& known : results[i].shape) {
      type.shape.push_back(name_size(scope, size_name(i, type.shape.size()), known));
      if (!known) control.names.push_back(to_string(type.shape.back()));
    }
    flat.outputs.push_back(add_value(
        {.name = scope.prefix + graph.values[node.outputs[i]].name, .type = std::move(type)}));
  }
  flat.control = std::make_shared<const Control>(std::move(control));
  return flat_.nodes.emplace_back(std::move(flat)).outputs;
}

const FlatNode* first_read_of_data(const FlatGraph& graph) {
  for (const FlatNode& node : graph.nodes) {
    if (node.control == nullptr) continue;
    if (!node.control->condition) return &node;
    for (const FlatGraph& body : node.control->bodies) {
      if (const FlatNode* found = first_read_of_data(body)) return found;
    }
  }
  return nullptr;
}

}  // namespace runner
