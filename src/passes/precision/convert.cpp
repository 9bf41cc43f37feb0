#include "src/passes/precision/convert.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <unordered_set>

#include "runner/ops.h"
#include "src/base/format.h"
#include "src/context/context_state.h"
#include "src/graph/flatten.h"
#include "src/passes/precision/assignment.h"
#include "src/passes/rebuilder.h"

namespace runner {
namespace {

using precision::is_convertible;
using Retyped = std::map<const GraphData*, std::shared_ptr<const GraphData>>;

/// The graph with one floating type throughout. Only its types change, so it cannot be run.
std::shared_ptr<const GraphData> retyped(const GraphData& graph, DType dtype, Retyped& done) {
  if (const auto found = done.find(&graph); found != done.end()) return found->second;
  const auto copy = std::make_shared<GraphData>(graph);
  for (GraphData::ValueData& value : copy->values) {
    if (is_convertible(value.type.dtype)) value.type.dtype = dtype;
  }
  for (GraphData::Node& node : copy->nodes) {
    node.op = precision::with_dtype(std::move(node.op), dtype);
    if (node.callee) node.callee = retyped(*node.callee, dtype, done);
    for (auto& body : node.bodies) body = retyped(*body, dtype, done);
  }
  return done[&graph] = copy;
}

/// The outputs get the types that PyTorch's promotion gives them from 16-bit operands, so a
/// quotient of integers stays f32. Such a value may also meet a weight, and then only f32 passes
/// the rules.
FlatGraph flatten_as(const Context& context, const GraphData& graph, DType target) {
  const auto flatten = [&](DType dtype) {
    Retyped done;
    return Flattener(detail::ContextState::of(context).registry())
        .finish(*retyped(graph, dtype, done));
  };
  try {
    return flatten(target);
  } catch (const Error& error) {
    if (error.code() != Code::dtype) throw;
  }
  FlatGraph flat = flatten(DType::f32);
  for (Port& output : flat.outputs) {
    if (is_convertible(output.type.dtype)) output.type.dtype = target;
  }
  return flat;
}

/// The nodes that are no calls, in the order of the flat graph.
void list_nodes(const GraphData& graph, std::vector<const GraphData::Node*>& nodes) {
  for (const GraphData::Node& node : graph.nodes) {
    node.callee ? list_nodes(*node.callee, nodes) : nodes.push_back(&node);
  }
}

/// An extreme of f32 or bf16 fills masks, so it becomes the extreme of `dtype`, not an infinity.
double saturated(double number, DType dtype) {
  if (dtype == DType::f32 || !precision::is_extreme(number)) return number;
  return std::copysign(greatest_finite(dtype), number);
}

/// One graph of the result, under construction.
class Builder : public Rebuilder {
 public:
  Builder(const Context& context, const GraphData& source, std::span<const DType> arguments)
      : Rebuilder(context, source, arguments), dtypes(source.values.size()) {
    for (const auto* ports : {&old.inputs, &old.states}) {
      for (const ValueId id : *ports) dtypes[id] = values[id].dtype();
    }
    for (const GraphData::ValueData& value : old.values) names_.insert(value.name);
    for (const GraphData::Node& node : old.nodes) names_.insert(node.name);
  }

  /// Readers share a cast to 16 bits. Each node gets its own cast to f32, which then joins that
  /// node's elementwise chain and takes no memory.
  Value as(ValueId id, DType dtype, bool holds_extremes) {
    if (dtypes[id] == dtype) return values[id];
    Value& cast = (dtype == DType::f32 ? widened_ : narrowed_)[{id, dtype}];
    if (!cast) {
      const bool saturates = holds_extremes && dtype != DType::f32;
      cast = add(id, to_string(dtype), ops::Cast{dtype},
                 {saturates ? with_saturated_extremes(id, dtype) : values[id]});
    }
    return cast;
  }

  /// A GEMM whose weights were divided by `factor`, and the steps that undo that in f32.
  Value add_rescaled(const GraphData::Node& node, const Op& op, const std::vector<Operand>& inputs,
                     double factor) {
    const ValueId id = node.outputs[0];
    const Value small = graph.add(op, inputs, node.name, {fresh_name(id, "scaled")})[0];
    const Value wide = add(id, "widened", ops::Cast{DType::f32}, {small});
    dtypes[id] = DType::f32;
    return graph.add(ops::Mul{}, {wide, factor}, fresh_name(id, "rescaled"),
                     {old.values[id].name})[0];
  }

  void next_node() { widened_.clear(); }

  std::vector<DType> dtypes;

 private:
  std::string fresh_name(ValueId source, std::string_view step) {
    const std::string stem = text("{}:{}", old.values[source].name, step);
    std::string name = stem;
    while (!names_.insert(name).second) name = text("{}_{}", stem, ++suffixes_[stem]);
    return name;
  }

  Value add(ValueId source, std::string_view step, Op op, const std::vector<Operand>& inputs) {
    const std::string name = fresh_name(source, step);
    return graph.add(std::move(op), inputs, name, {name})[0];
  }

  /// Does to a tensor what `saturated` does to a number. Any other overflow stays one.
  Value with_saturated_extremes(ValueId id, DType dtype) {
    const double most = greatest_finite(dtype);
    const Value size = add(id, "abs", ops::Abs{}, {values[id]});
    const Value nearest = add(id, "nearest_extreme", ops::Clamp{},
                              {size, precision::least_extreme, greatest_finite(DType::f32)});
    const Value is_extreme = add(id, "is_extreme", ops::Eq{}, {size, nearest});
    const Value clamped = add(id, "clamped", ops::Clamp{}, {values[id], -most, most});
    return add(id, "saturated", ops::Where{}, {is_extreme, clamped, values[id]});
  }

  std::unordered_set<std::string> names_;
  std::map<std::string, std::size_t> suffixes_;
  std::map<std::pair<ValueId, DType>, Value> widened_;
  std::map<std::pair<ValueId, DType>, Value> narrowed_;
};

/// Follows the calls as the flattener did, and writes each graph again with the assigned types.
class Converter {
 public:
  Converter(const Context& context, const GraphData& graph, DType target, bool is_body = false)
      : context_(context),
        weights_(context, target),
        subject_{target, flatten_as(context, graph, target)} {
    subject_.is_body = is_body;
    for (Port& output : subject_.graph.outputs) {
      if (is_body && is_convertible(output.type.dtype)) output.type.dtype = DType::f32;
    }
    list_nodes(graph, subject_.written);
    subject_.headroom = precision::make_headroom(subject_.graph, weights_, target);
    ranges_ = precision::infer_ranges(subject_, weights_);
    types_ = precision::assign_types(subject_, ranges_, weights_);
  }

  Graph convert(const GraphData& old) {
    std::vector<DType> arguments;
    for (const auto* ports : {&old.inputs, &old.states}) {
      for (const ValueId id : *ports) {
        const DType declared = old.values[id].type.dtype;
        arguments.push_back(is_convertible(declared) ? subject_.input_type() : declared);
      }
    }
    Builder builder = build(old, arguments);
    for (const auto& [name, id] : old.outputs) {
      const bool extreme = ranges_[subject_.graph.nodes[next_].inputs[0]].extreme;
      builder.graph.output(name, builder.as(id, types_[next_++].dtype, extreme));
    }
    return builder.graph;
  }

 private:
  /// All but the outputs. `arguments` has the types of the inputs and then the states.
  Builder build(const GraphData& old, std::span<const DType> arguments) {
    Builder builder(context_, old, arguments);
    for (const ValueId id : old.constants) {
      const auto& [name, kind, type, tensor] = old.values[id];
      const Tensor own = is_convertible(type.dtype) ? weights_.converted(tensor) : tensor;
      builder.dtypes[id] = own.dtype();
      builder.values[id] = builder.graph.constant(name, own);
    }
    for (const GraphData::Node& node : old.nodes) {
      const std::vector<std::string> names = builder.output_names(node);
      builder.bind(node,
                   node.callee ? add_call(builder, node, names) : add_op(builder, node, names));
      builder.next_node();
    }
    return builder;
  }

  std::vector<Value> add_op(Builder& builder, const GraphData::Node& node,
                            const std::vector<std::string>& names) {
    const FlatNode& flat = subject_.graph.nodes[next_];
    const precision::NodeTypes& types = types_[next_++];
    std::vector<Operand> operands;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const auto operand = [&]<class T>(T held) -> Operand {
        if constexpr (std::is_same_v<T, ValueId>) {
          if (held == no_value) return {};
          return builder.as(held, types.operands[i], ranges_[flat.inputs[i]].extreme);
        } else if constexpr (std::is_same_v<T, double>) {
          return saturated(held, types.dtype);
        } else {
          return held;
        }
      };
      operands.push_back(std::visit(operand, node.inputs[i]));
    }
    Op op = node.op;
    for (const Param& param : flat.op.params) {
      // A type that was left to its default is assigned like any other.
      const bool is_given = std::ranges::count(op.params, param.name, &Param::name) > 0;
      if (!is_given && std::holds_alternative<DType>(param.value)) op.params.push_back(param);
    }
    for (Param& param : op.params) {
      if (auto* number = std::get_if<double>(&param.value))
        *number = saturated(*number, types.dtype);
    }
    for (std::size_t i = 0; i < names.size(); ++i)
      builder.dtypes[node.outputs[i]] = types.results[i];
    op = precision::with_dtype(std::move(op), types.dtype);
    std::vector<Graph> bodies;
    bodies.reserve(node.bodies.size());
    for (const auto& body : node.bodies)
      bodies.push_back(Converter(context_, *body, subject_.target, true).convert(*body));
    if (!bodies.empty()) return builder.graph.nest(op, bodies, operands, node.name, names);
    const double factor = headroom_of(flat);
    if (factor == 1) return builder.graph.add(op, operands, node.name, names);
    return {builder.add_rescaled(node, op, operands, factor)};
  }

  [[nodiscard]] double headroom_of(const FlatNode& node) const {
    const auto found = subject_.headroom.find(node.outputs.empty() ? no_value : node.outputs[0]);
    return found != subject_.headroom.end() ? found->second : 1;
  }

  /// Values cross a call in the types that they have. Calls share a graph where all types agree.
  std::vector<Value> add_call(Builder& caller, const GraphData::Node& node,
                              const std::vector<std::string>& names) {
    std::vector<Operand> operands;
    std::vector<DType> arguments;
    for (const GraphData::Input& input : node.inputs) {
      const auto pass = [&]<class T>(T held) {
        if constexpr (std::is_same_v<T, ValueId>) {
          operands.emplace_back(caller.values[held]);
          arguments.push_back(caller.dtypes[held]);
        } else {
          operands.emplace_back(held);
          arguments.push_back(std::is_same_v<T, bool>     ? DType::boolean
                              : std::is_same_v<T, double> ? DType::f32
                                                          : DType::i64);
        }
      };
      std::visit(pass, input);
    }
    const std::size_t first = next_;
    Builder callee = build(*node.callee, arguments);
    for (std::size_t i = 0; i < names.size(); ++i) {
      const auto& [name, id] = node.callee->outputs[i];
      callee.graph.output(name, callee.values[id]);
      caller.dtypes[node.outputs[i]] = callee.dtypes[id];
    }
    const Graph& shared =
        variants_.emplace(std::pair(node.callee.get(), signature(arguments, first)), callee.graph)
            .first->second;
    return caller.graph.call(shared, operands, node.name, names);
  }

  /// All that was decided for a call with these arguments, whose nodes begin at `first`.
  [[nodiscard]] std::string signature(std::span<const DType> arguments, std::size_t first) const {
    std::string key = join(arguments);
    for (std::size_t i = first; i < next_; ++i) {
      key += text(";{}:{}:{}:", types_[i].dtype, join(types_[i].operands),
                  headroom_of(subject_.graph.nodes[i]));
      for (const ValueId id : subject_.graph.nodes[i].inputs) {
        key += id != no_value && ranges_[id].extreme ? '1' : '0';
      }
    }
    return key;
  }

  const Context& context_;
  precision::Weights weights_;
  precision::Subject subject_;
  std::vector<precision::Range> ranges_;
  std::vector<precision::NodeTypes> types_;
  std::size_t next_ = 0;  ///< The flat node that stands for the next op.
  std::map<std::pair<const GraphData*, std::string>, Graph> variants_;
};

}  // namespace

void require_precision(DType target) {
  if (!precision::is_convertible(target))
    fail(Code::argument, "a graph converts to f32, f16 or bf16, not to {}", target);
}

Graph convert_precision(const Context& context, const Graph& graph, DType target) {
  const auto data = snapshot(graph);
  return Converter(context, *data, target).convert(*data);
}

}  // namespace runner
