#include "runner/quantize.h"

#include <array>
#include <map>

#include "runner/ops/nn.h"
#include "runner/ops/quantized.h"
#include "runner/ops_runner.h"
#include "src/context/context_state.h"
#include "src/graph/flatten.h"
#include "src/ops/inference.h"

namespace runner {
namespace {

constexpr std::array<std::string_view, 4> names{"none", "fp8", "int8", "int4"};

ops::Quantize quantizer(Quantization format, std::int64_t columns) {
  for (const std::int64_t group : {128, 64, 32}) {
    if (format == Quantization::int4 && columns % group == 0) return {"int4", group};
  }
  return {format == Quantization::fp8 ? "fp8" : "int8"};
}

/// The weight's constants in one graph, which any number of its products may share.
struct Declared {
  Declared(Graph& graph, const std::string& name, const QuantizedWeight& weight)
      : dtype(weight.dtype),
        is_fp8(weight.values.dtype() == DType::f8e4m3),
        values(graph.constant(name + ".values", weight.values)),
        scales(graph.constant(name + ".scales", weight.scales)) {
    if (weight.zero_points)
      zero_points = graph.constant(name + ".zero_points", *weight.zero_points);
  }

  Value linear(Graph& graph, const Operand& input, const Operand& bias, const std::string& node,
               const std::string& result) const {
    if (is_fp8) {
      const auto own = graph.add(ops::Quantize{"fp8"}, {input}, node + ".quantize",
                                 {node + ".input", node + ".input_scales"});
      return graph.add(ops::ScaledLinear{dtype}, {own[0], values, own[1], scales, bias}, node,
                       {result})[0];
    }
    const Value weight =
        graph.add(ops::Dequantize{}, {values, scales, zero_points}, node + ".dequantize");
    return graph.add(ops::Linear{}, {input, weight, bias}, node, {result})[0];
  }

  DType dtype;
  bool is_fp8;
  Value values;
  Value scales;
  Value zero_points;
};

class Rewriter {
 public:
  Rewriter(const Context& context, Quantization format) : context_(context), format_(format) {}

  const Graph& rewrite(const GraphData& old) {
    if (const auto found = done_.find(&old); found != done_.end()) return found->second;
    Graph graph(old.name, context_);
    std::vector<Value> values(old.values.size());
    for (const ValueId id : old.inputs) {
      const auto& [name, kind, type, tensor] = old.values[id];
      values[id] = graph.input(name, type.dtype, type.shape);
    }
    for (const ValueId id : old.states) {
      const auto& [name, kind, type, tensor] = old.values[id];
      values[id] = graph.state(name, type.dtype, type.shape);
    }
    // A constant is declared on first use, so a weight that is only multiplied is left behind.
    const auto value_of = [&](ValueId id) -> Value {
      if (id == no_value) return {};
      if (!values[id]) values[id] = graph.constant(old.values[id].name, old.values[id].tensor);
      return values[id];
    };
    const auto operand_of = [&]<class T>(T held) -> Operand {
      if constexpr (std::is_same_v<T, ValueId>) {
        return value_of(held);
      } else {
        return held;
      }
    };

    std::map<ValueId, Declared> weights;
    for (const GraphData::Node& node : old.nodes) {
      const std::optional<ValueId> weight = weight_of(old, node);
      std::vector<Operand> inputs(std::max<std::size_t>(node.inputs.size(), weight ? 3 : 0));
      for (std::size_t i = 0; i < node.inputs.size(); ++i) {
        if (!weight || i != 1) inputs[i] = std::visit(operand_of, node.inputs[i]);
      }
      std::vector<std::string> outputs;
      outputs.reserve(node.outputs.size());
      for (const ValueId id : node.outputs) outputs.push_back(old.values[id].name);
      const bool is_product =
          node.op.name == ops::Linear::name || node.op.name == ops::Matmul::name;
      if (is_product) ++(weight ? converted : left);
      std::vector<Value> results;
      if (weight) {
        const auto& [name, kind, type, tensor] = old.values[*weight];
        if (!weights.contains(*weight)) {
          weights.try_emplace(*weight, graph, name, QuantizedWeight::of(context_, tensor, format_));
        }
        results = {weights.at(*weight).linear(graph, inputs[0], inputs[2], node.name, outputs[0])};
      } else {
        results = node.callee != nullptr
                      ? graph.call(rewrite(*node.callee), inputs, node.name, outputs)
                      : graph.add(node.op, inputs, node.name, outputs);
      }
      for (std::size_t i = 0; i < results.size(); ++i) values[node.outputs[i]] = results[i];
    }
    for (const auto& [name, id] : old.outputs) graph.output(name, value_of(id));
    return done_.emplace(&old, graph).first->second;
  }

  int converted = 0;
  int left = 0;

 private:
  static std::optional<ValueId> weight_of(const GraphData& graph, const GraphData::Node& node) {
    if (node.op.name != ops::Linear::name) return std::nullopt;
    const ValueId id = std::get<ValueId>(node.inputs[1]);
    return graph.values[id].kind == GraphData::Kind::constant ? std::optional(id) : std::nullopt;
  }

  const Context& context_;
  Quantization format_;
  std::map<const GraphData*, Graph> done_;
};

}  // namespace

std::string_view to_string(Quantization format) {
  return names.at(static_cast<std::size_t>(format));
}

Quantization parse_quantization(std::string_view name) {
  const auto* found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) {
    fail(Code::argument, "the quantisation '{}' is not one of {}", name, join(names));
  }
  return static_cast<Quantization>(found - names.begin());
}

QuantizedWeight QuantizedWeight::of(const Context& context, const Tensor& weight,
                                    Quantization format) {
  if (format == Quantization::none || weight.shape().size() != 2) {
    fail(Code::argument, "{} cannot be quantised as {}; it takes a matrix, and fp8, int8 or int4",
         weight.desc(), to_string(format));
  }
  const ops::Quantize op = quantizer(format, weight.shape()[1]);
  std::vector<std::string> outputs{"values", "scales"};
  if (op.group_size) outputs.emplace_back("zero_points");
  Graph graph("quantize");
  const Value input = graph.input("weight", weight.dtype(), to_dims(weight.shape()));
  for (const Value& result : graph.add(op, {input}, "quantize", outputs))
    graph.output(result.name(), result);
  const TensorList results = OpsRunner(context, graph).run({weight});
  QuantizedWeight quantized{weight.dtype(), results[0], results[1]};
  if (op.group_size) quantized.zero_points = results[2];
  return quantized;
}

Value QuantizedWeight::linear(Graph& graph, const std::string& name, const Value& input,
                              const Value& bias, const std::string& node) const {
  return Declared(graph, name, *this).linear(graph, input, bias, node, node);
}

Graph quantize_linears(const Context& context, const Graph& graph, Quantization format) {
  if (format == Quantization::none) return graph;
  detail::ContextState& state = detail::ContextState::of(context);
  const auto source = snapshot(graph);
  // A linear that is wrong as it stands must not be made right by the rewriting.
  static_cast<void>(Flattener(state.registry()).finish(*source));
  Rewriter rewriter(context, format);
  Graph result = at_place([&] { return text("quantising '{}'", source->name); },
                          [&] { return rewriter.rewrite(*source); });
  if (rewriter.converted == 0 || rewriter.left > 0) {
    state.log(LogLevel::warn,
              "'{}': {} products were quantised and {} were left; only a linear whose weight is a "
              "constant of its own graph can be",
              source->name, rewriter.converted, rewriter.left);
  }
  return result;
}

}  // namespace runner
