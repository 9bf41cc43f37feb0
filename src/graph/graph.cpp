#include "runner/graph.h"

#include <algorithm>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "runner/ops/control.h"
#include "src/base/fork.h"
#include "src/base/format.h"
#include "src/base/unique_names.h"
#include "src/context/context_state.h"
#include "src/graph/flatten.h"
#include "src/graph/graph_data.h"

namespace runner {
namespace {

/// Hands out names that are unique within one graph.
struct Names : UniqueNames {
  void require_free(const std::string& name, std::string_view what, const GraphData& graph) const {
    if (name.empty()) fail(Code::graph, "{}: {} needs a name", graph.name, what);
    if (taken(name)) fail(Code::graph, "{}: the name '{}' is used twice", graph.name, name);
  }
};

}  // namespace

struct detail::GraphState {
  static GraphState& of(const Graph& graph) { return *graph.state_; }
  static GraphState& of(const Value& value) {
    if (!value) fail(Code::graph, "this Value is in no graph");
    return *value.graph_;
  }

  static Value value(const Graph& graph, ValueId id) {
    Value result;
    result.graph_ = graph.state_;
    result.id_ = id;
    return result;
  }

  /// A graph that starts as this snapshot.
  [[nodiscard]] Graph reopened(const GraphData& source) const {
    Graph graph;
    GraphState& state = of(graph);
    *state.data = source;
    state.context = context;
    for (const GraphData::Node& node : source.nodes) state.node_names.take(node.name);
    for (const GraphData::ValueData& value : source.values) state.value_names.take(value.name);
    for (const GraphData::Output& output : source.outputs) state.output_names.take(output.name);
    return graph;
  }

  /// Copies the data first if a snapshot shares it.
  GraphData& edit() {
    if (data.use_count() > 1) data = std::make_shared<GraphData>(*data);
    return *data;
  }

  [[nodiscard]] ValueId id_of(const Value& value, std::string_view user) const {
    if (!value) return no_value;
    if (value.graph_.get() != this) {
      fail(Code::graph, "{}: '{}' uses '{}', which belongs to the graph '{}'", data->name, user,
           value.name(), value.graph_->data->name);
    }
    return value.id_;
  }

  ValueId declare(GraphData::ValueData value, std::vector<ValueId> GraphData::* list) {
    value_names.require_free(value.name, "an input, state or constant", *data);
    if (value.type.shape.size() > max_rank) {
      fail(Code::limit, "'{}' is {}, above the limit of rank {}", value.name, value.type, max_rank);
    }
    for (const Dim& size : value.type.shape) {
      if (size.is_static() && size.value() < 0) {
        fail(Code::shape, "'{}' is {}: a size is negative; a dynamic one takes a name", value.name,
             value.type);
      }
    }
    value_names.take(value.name);
    GraphData& graph = edit();
    (graph.*list).push_back(static_cast<ValueId>(graph.values.size()));
    graph.values.push_back(std::move(value));
    return (graph.*list).back();
  }

  /// Everything is checked before anything changes.
  static std::vector<Value> add(const Graph& graph, GraphData::Node node,
                                const std::vector<Operand>& inputs,
                                const std::vector<std::string>& outputs) {
    GraphState& self = of(graph);
    const std::string stem = !node.name.empty() ? node.name
                             : node.callee      ? node.callee->name
                                                : node.op.name;
    if (!node.name.empty() || stem.empty())
      self.node_names.require_free(stem, "a node", *self.data);
    for (const Operand& operand : inputs) {
      std::visit(
          [&]<class T>(const T& held) {
            if constexpr (std::is_same_v<T, Value>) {
              node.inputs.emplace_back(self.id_of(held, stem));
            } else {
              node.inputs.emplace_back(held);
            }
          },
          operand.held);
    }
    const GraphData::Input left_out = no_value;
    if (!node.nested().empty() && std::ranges::count(node.inputs, left_out) > 0) {
      fail(Code::graph, "{}: a {} cannot leave an operand out", stem, node.op.name);
    }
    while (!node.inputs.empty() && node.inputs.back() == left_out) node.inputs.pop_back();
    Names fresh;
    for (const std::string& name : outputs) {
      if (name.empty()) continue;
      self.value_names.require_free(name, "", *self.data);
      fresh.require_free(name, "", *self.data);
      fresh.take(name);
    }
    std::int64_t nodes = self.data->flat_nodes + 1;
    int depth = self.data->call_depth;
    for (const auto& nested : node.nested()) {
      if (nested->call_depth >= max_call_depth) {
        fail(Code::limit, "calling '{}' nests deeper than the limit of {}", nested->name,
             max_call_depth);
      }
      if (outputs.size() != nested->outputs.size()) {
        fail(Code::graph, "'{}' has {} outputs, but the {} '{}' names {}", nested->name,
             nested->outputs.size(), node.op.name, node.name, outputs.size());
      }
      nodes += nested->flat_nodes;
      depth = std::max(depth, nested->call_depth + 1);
    }
    if (nodes > max_nodes) {
      fail(Code::limit, "{}: the graph is above the limit of {} nodes", stem, max_nodes);
    }

    GraphData& data = self.edit();
    data.flat_nodes = nodes;
    data.call_depth = depth;
    node.name = self.node_names.take(stem);
    for (const std::string& name : outputs) {
      if (!name.empty()) self.value_names.take(name);
    }
    std::vector<Value> results;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      node.outputs.push_back(static_cast<ValueId>(data.values.size()));
      results.push_back(value(graph, node.outputs.back()));
      data.values.push_back(
          {!outputs[i].empty()
               ? outputs[i]
               : self.value_names.take(outputs.size() == 1 ? node.name
                                                           : text("{}.{}", node.name, i))});
    }
    data.nodes.push_back(std::move(node));
    return results;
  }

  ValueType type_of(ValueId id) {
    if (data->values[id].kind != GraphData::Kind::result) return data->values[id].type;
    const std::scoped_lock lock(mutex);
    if (!flattener) {
      flattener.emplace(context ? ContextState::of(*context).registry()
                                : std::make_shared<const Registry>());
    }
    try {
      flattener->advance(*data);
    } catch (...) {
      flattener.reset();
      throw;
    }
    return flattener->type_of(id);
  }

  [[nodiscard]] std::vector<Port> ports(const std::vector<ValueId>& ids) const {
    std::vector<Port> result;
    result.reserve(ids.size());
    for (const ValueId id : ids) result.push_back({data->values[id].name, data->values[id].type});
    return result;
  }

  std::shared_ptr<GraphData> data = std::make_shared<GraphData>();
  Names node_names;
  Names value_names;
  Names output_names;
  std::optional<Context> context;
  Mutex mutex;  ///< Guards the flattener, which const methods advance.
  std::optional<Flattener> flattener;
};

using detail::GraphState;

std::string Value::name() const { return GraphState::of(*this).data->values[id_].name; }

DType Value::dtype() const { return GraphState::of(*this).type_of(id_).dtype; }

Dims Value::shape() const { return GraphState::of(*this).type_of(id_).shape; }

Dim Value::dim(std::int64_t axis) const {
  const Dims dims = shape();
  const auto rank = static_cast<std::int64_t>(dims.size());
  if (axis < -rank || axis >= rank) fail(Code::shape, "'{}' {} has no axis {}", name(), dims, axis);
  return dims[axis < 0 ? axis + rank : axis];
}

Graph::Graph(std::string name) : state_(std::make_shared<GraphState>()) {
  state_->data->name = std::move(name);
}

Graph::Graph(std::string name, const Context& context) : Graph(std::move(name)) {
  state_->context = context;
}

Value Graph::input(std::string name, DType dtype, Dims shape) {
  return GraphState::value(
      *this, state_->declare({std::move(name), GraphData::Kind::input, {dtype, std::move(shape)}},
                             &GraphData::inputs));
}

Value Graph::state(std::string name, DType dtype, Dims shape) {
  return GraphState::value(
      *this, state_->declare({std::move(name), GraphData::Kind::state, {dtype, std::move(shape)}},
                             &GraphData::states));
}

Value Graph::constant(std::string name, Tensor tensor) {
  if (tensor.data() == nullptr && tensor.numel() != 0) {
    fail(Code::argument, "the constant '{}' is only a descriptor", name);
  }
  const ValueType type{tensor.dtype(), to_dims(tensor.shape())};
  return GraphState::value(
      *this, state_->declare({std::move(name), GraphData::Kind::constant, type, std::move(tensor)},
                             &GraphData::constants));
}

Value Graph::add(Op op, const std::vector<Operand>& inputs, std::string name) {
  return add(std::move(op), inputs, std::move(name), {""})[0];
}

std::vector<Value> Graph::add(Op op, const std::vector<Operand>& inputs, std::string name,
                              const std::vector<std::string>& outputs) {
  if (outputs.empty()) fail(Code::graph, "the node '{}' ({}) needs an output", name, op.name);
  return GraphState::add(*this, {std::move(name), std::move(op), nullptr, {}, {}}, inputs, outputs);
}

std::vector<Value> Graph::call(const Graph& callee, const std::vector<Operand>& inputs,
                               std::string name, const std::vector<std::string>& outputs) {
  const auto data = snapshot(callee);
  if (inputs.size() != data->inputs.size() + data->states.size()) {
    fail(Code::graph, "'{}' takes {} inputs and {} states, but the call '{}' gives {} operands",
         data->name, data->inputs.size(), data->states.size(), name, inputs.size());
  }
  return GraphState::add(
      *this, {std::move(name), Op("call"), data, {}, {}}, inputs,
      outputs.empty() ? std::vector<std::string>(data->outputs.size()) : outputs);
}

std::vector<Value> Graph::nest(Op op, const std::vector<Graph>& bodies,
                               const std::vector<Operand>& inputs, std::string name,
                               const std::vector<std::string>& outputs) {
  if (bodies.size() != (op.name == ops::If::name ? 2 : 1) ||
      (op.name != ops::If::name && op.name != ops::Loop::name)) {
    fail(Code::graph, "`if` takes two graphs and `loop` one, but {} is given {}", op.name,
         bodies.size());
  }
  GraphData::Node node{std::move(name), std::move(op), nullptr, {}, {}};
  for (const Graph& body : bodies) node.bodies.push_back(snapshot(body));
  const std::vector<std::string> unnamed(node.bodies[0]->outputs.size());
  return GraphState::add(*this, std::move(node), inputs, outputs.empty() ? unnamed : outputs);
}

void Graph::output(std::string name, const Value& value) {
  const ValueId id = state_->id_of(value, name);
  if (id == no_value) fail(Code::graph, "the output '{}' has no value", name);
  state_->output_names.require_free(name, "an output", *state_->data);
  state_->output_names.take(name);
  state_->edit().outputs.push_back({std::move(name), id});
}

void Graph::require(Condition condition, std::string message) {
  state_->edit().requirements.push_back({std::move(condition), std::move(message)});
}

std::vector<Requirement> Graph::requirements() const { return state_->data->requirements; }

std::vector<GraphNode> Graph::nodes() const {
  const auto operand = [&]<class T>(T held) -> Operand {
    if constexpr (std::is_same_v<T, ValueId>) {
      return held == no_value ? Value() : GraphState::value(*this, held);
    } else {
      return held;
    }
  };
  std::unordered_map<const GraphData*, Graph> callees;
  const auto reopened = [&](const GraphData* callee) {
    if (!callees.contains(callee)) callees.emplace(callee, state_->reopened(*callee));
    return callees.at(callee);
  };
  std::vector<GraphNode> all;
  all.reserve(state_->data->nodes.size());
  for (const GraphData::Node& own : state_->data->nodes) {
    GraphNode node{own.name, own.op, std::nullopt, {}, {}};
    if (own.callee) node.callee = reopened(own.callee.get());
    for (const auto& body : own.bodies) node.bodies.push_back(reopened(body.get()));
    for (const GraphData::Input& input : own.inputs)
      node.inputs.push_back(std::visit(operand, input));
    for (const ValueId id : own.outputs) node.outputs.push_back(GraphState::value(*this, id));
    all.push_back(std::move(node));
  }
  return all;
}

std::string Graph::name() const { return state_->data->name; }

std::vector<Port> Graph::inputs() const { return state_->ports(state_->data->inputs); }

std::vector<Port> Graph::states() const { return state_->ports(state_->data->states); }

std::vector<Port> Graph::outputs() const {
  std::vector<Port> ports;
  for (const auto& [name, id] : state_->data->outputs) ports.push_back({name, state_->type_of(id)});
  return ports;
}

std::shared_ptr<const GraphData> snapshot(const Graph& graph) { return GraphState::of(graph).data; }

}  // namespace runner
