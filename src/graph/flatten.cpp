#include "src/graph/flatten.h"

#include "runner/ops.h"
#include "src/base/elements.h"
#include "src/ops/inference.h"
#include "src/ops/op_params.h"

namespace runner {
namespace {

using Kind = GraphData::Kind;

Tensor number_tensor(const GraphData::Input& input) {
  if (const auto* truth = std::get_if<bool>(&input); truth != nullptr) {
    return Tensor::from_bytes(DType::boolean, {}, std::as_bytes(std::span(truth, 1)));
  }
  if (const auto* integer = std::get_if<std::int64_t>(&input)) {
    return Tensor::from<std::int64_t>({}, {*integer});
  }
  return Tensor::from<float>({}, {narrow_to_float(std::get<double>(input))});
}

/// A nested graph's input may be its caller's state, but is still not its own to write.
void refuse_own_input(const GraphData& graph, const GraphData::Input& operand) {
  const auto* id = std::get_if<ValueId>(&operand);
  if (id == nullptr || graph.values[*id].kind != Kind::input) return;
  fail(Code::graph, "it would write '{}', which is an input; declare it as a state",
       graph.values[*id].name);
}

}  // namespace

void bind_names(const ValueType& declared, const Dims& sizes, DimValues& dims) {
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    if (declared.shape[axis].is_name()) dims.emplace(to_string(declared.shape[axis]), sizes[axis]);
  }
}

Flattener::Flattener(std::shared_ptr<const Registry> registry, const DimValues* sizes)
    : sizes_(sizes) {
  flat_.registry = std::move(registry);
}

void Flattener::advance(const GraphData& graph) {
  while (top_.values.size() < graph.values.size()) {
    const auto& [name, kind, type, tensor] = graph.values[top_.values.size()];
    top_.values.push_back(
        kind == Kind::result ? no_value : add_value({top_.prefix + name, kind, type, tensor}));
    if (kind == Kind::input) flat_.inputs.push_back(top_.values.back());
    if (kind == Kind::state) flat_.states.push_back(top_.values.back());
    bind_names(type, type.shape, top_.dims);
  }
  while (nodes_taken_ < graph.nodes.size()) add_node(graph, graph.nodes[nodes_taken_++], top_);
}

const ValueType& Flattener::type_of(ValueId value) const {
  return flat_.values[top_.values[value]].type;
}

FlatGraph Flattener::finish(const GraphData& graph) && {
  advance(graph);
  flat_.name = graph.name;
  DimValues of_ports;
  for (const GraphData::ValueData& value : graph.values)
    bind_names(value.type, value.type.shape, of_ports);
  for (const auto& entry : of_ports) flat_.dim_names.push_back(entry.first);
  for (const GraphData::ValueData& value : graph.values) {
    for (const Dim& size : value.type.shape) {
      at_place([&] { return text("'{}'", value.name); }, [&] { bind_dim(size, of_ports); });
    }
  }
  add_requirements(graph, top_);
  for (const auto& [name, value] : graph.outputs) {
    flat_.nodes.push_back({.path = top_.prefix + name,
                           .inputs = {top_.values[value]},
                           .output = flat_.outputs.size()});
    flat_.outputs.push_back({name, type_of(value)});
  }
  return std::move(flat_);
}

ValueId Flattener::add_value(FlatValue value) {
  const auto id = static_cast<ValueId>(flat_.values.size());
  if (value.base == no_value) value.base = id;
  flat_.values.push_back(std::move(value));
  return id;
}

ValueId Flattener::resolve(const GraphData& graph, Scope& scope, const GraphData::Input& input) {
  const auto* id = std::get_if<ValueId>(&input);
  if (id == nullptr) {
    const std::string name = std::visit([](auto number) { return text("{}", number); }, input);
    const auto [found, fresh] = numbers_.emplace(text("{} {}", input.index(), name), no_value);
    if (fresh) {
      const Tensor tensor = number_tensor(input);
      found->second = add_value({name, Kind::constant, {tensor.dtype()}, tensor, true});
    }
    return found->second;
  }
  if (*id == no_value) return no_value;
  if (scope.values[*id] != no_value) return scope.values[*id];
  // What is left is a nested graph's constant, which all calls of that graph share.
  const GraphData::ValueData& constant = graph.values[*id];
  const auto [found, fresh] = nested_constants_.emplace(&constant, no_value);
  if (fresh) {
    found->second =
        add_value({scope.prefix + constant.name, Kind::constant, constant.type, constant.tensor});
  }
  return found->second;
}

void Flattener::add_node(const GraphData& graph, const GraphData::Node& node, Scope& scope) {
  FlatNode flat{scope.prefix + node.name};
  for (const auto& input : node.inputs) flat.inputs.push_back(resolve(graph, scope, input));
  const std::string path = flat.path;
  const auto place = [&]() -> const std::string& { return path; };

  std::vector<ValueId> results;
  if (node.callee != nullptr) {
    at_place(place, [&] {
      for (std::size_t i = node.callee->inputs.size(); i < node.inputs.size(); ++i)
        refuse_own_input(graph, node.inputs[i]);
    });
    results = add_call(*node.callee, node.name, flat, scope);
  } else {
    results = at_place(place, [&] {
      flat.entry = &flat_.registry->public_op(node.op.name);
      return flat.entry->traits.is_control ? add_control(graph, node, std::move(flat), scope)
                                           : add_op(node, std::move(flat), scope, graph);
    });
  }
  for (std::size_t i = 0; i < results.size(); ++i) scope.values[node.outputs[i]] = results[i];
}

std::vector<ValueId> Flattener::add_call(const GraphData& callee, const std::string& name,
                                         const FlatNode& flat, Scope& caller) {
  Scope inner =
      at_place([&] { return flat.path; }, [&] { return enter(callee, flat.path, flat.inputs); });
  inner.caller = &caller;
  inner.call = name;
  for (const GraphData::Node& nested : callee.nodes) add_node(callee, nested, inner);
  std::vector<ValueId> results;
  results.reserve(callee.outputs.size());
  for (const auto& output : callee.outputs) results.push_back(resolve(callee, inner, output.value));
  return results;
}

std::vector<ValueId> Flattener::add_op(const GraphData::Node& node, FlatNode flat,
                                       const Scope& scope, const GraphData& graph) {
  const OpDef& def = flat.entry->def;
  flat.op = bind_params(complete_params(def, node.op), scope.dims);
  flat.dynamic_params = has_dynamic_params(flat.op);
  std::vector<ValueType> types = infer_types(def, flat.op, flat_.operands(flat));
  if (types.size() != node.outputs.size()) {
    fail(Code::graph, "{} gives {} outputs here, but the node names {}", def.name, types.size(),
         node.outputs.size());
  }
  if (def.view && (flat.inputs.empty() || flat.inputs[0] == no_value)) {
    fail(Code::graph, "{} is a view, and needs an operand", def.name);
  }
  for (const std::size_t index : def.writes) refuse_own_input(graph, node.inputs[index]);
  mark_written(flat);
  if (def.name == ops::Reshape::name) {
    // Settled here, since with a size of 0 the numbers alone cannot tell what -1 stands for.
    flat.op = ops::Reshape{types[0].shape};
    flat.dynamic_params = has_dynamic_params(flat.op);
  }
  for (std::size_t i = 0; i < types.size(); ++i) {
    flat.outputs.push_back(
        add_value({.name = scope.prefix + graph.values[node.outputs[i]].name,
                   .type = std::move(types[i]),
                   .base = def.view ? flat_.values[flat.inputs[0]].base : no_value}));
  }
  flat_.nodes.push_back(std::move(flat));
  return flat_.nodes.back().outputs;
}

void Flattener::mark_written(const FlatNode& node) {
  for (const std::size_t index : node.entry->def.writes) {
    FlatValue& value = flat_.values[node.inputs[index]];
    const char* what = value.kind == Kind::input          ? "an input"
                       : value.kind == Kind::constant     ? "a constant"
                       : value.base != node.inputs[index] ? "a view"
                                                          : nullptr;
    if (what != nullptr) {
      fail(Code::graph, "{} writes '{}', which is {}; only a whole state or result can be written",
           node.op.name, value.name, what);
    }
    if (value.overwritten) {
      fail(Code::graph,
           "'{}' has two writers; the second must take the version that the first returns",
           value.name);
    }
    value.overwritten = true;
  }
}

Flattener::Scope Flattener::enter(const GraphData& callee, const std::string& path,
                                  const std::vector<ValueId>& arguments) {
  Scope scope{path + "/", std::vector<ValueId>(callee.values.size(), no_value)};
  std::vector<ValueId> parameters = callee.inputs;
  parameters.insert(parameters.end(), callee.states.begin(), callee.states.end());
  const auto mismatch = [&](std::size_t i) {
    const FlatValue& given = flat_.values[arguments[i]];
    const GraphData::ValueData& declared = callee.values[parameters[i]];
    return text("'{}' is {}, but '{}' declares '{}' as {}", given.name, given.type, callee.name,
                declared.name, declared.type);
  };

  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const ValueType& given = flat_.values[arguments[i]].type;
    const ValueType& declared = callee.values[parameters[i]].type;
    if (given.dtype != declared.dtype) throw Error(Code::dtype, mismatch(i));
    if (given.shape.size() != declared.shape.size()) throw Error(Code::shape, mismatch(i));
    bind_names(declared, given.shape, scope.dims);
    scope.values[parameters[i]] = arguments[i];
  }
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const Dims& given = flat_.values[arguments[i]].type.shape;
    for (std::size_t axis = 0; axis < given.size(); ++axis) {
      const Dim declared = bind_dim(callee.values[parameters[i]].type.shape[axis], scope.dims);
      if (declared == given[axis]) continue;
      // Exports of format 1 state a requirement as a call that computes nothing, in its name.
      if (callee.nodes.empty() && callee.outputs.empty()) {
        flat_.requirements.push_back({{given[axis], Condition::Relation::eq, declared}, path});
        continue;
      }
      if (surely_differ(declared, given[axis])) {
        fail(Code::shape, "{}: axis {} must have size {}", mismatch(i), axis, declared);
      }
      flat_.checks.push_back(
          {given[axis], declared, text("{}: {}: axis {}", path, mismatch(i), axis)});
    }
  }
  add_requirements(callee, scope);
  return scope;
}

void Flattener::add_requirements(const GraphData& graph, const Scope& scope) {
  for (const auto& [condition, message] : graph.requirements) {
    const std::string plain = text("'{}' requires {}", graph.name, to_string(condition));
    Condition bound = condition;
    for (Dim* side : {&bound.left, &bound.right}) {
      *side = at_place([&]() -> const std::string& { return plain; },
                       [&] { return bind_dim(*side, scope.dims); });
    }
    const std::string place =
        scope.prefix.empty() ? "" : scope.prefix.substr(0, scope.prefix.size() - 1) + ": ";
    flat_.requirements.push_back({std::move(bound), place + (message.empty() ? plain : message)});
  }
}

}  // namespace runner
