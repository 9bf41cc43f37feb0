#include "src/passes/quantize/linears.h"

#include <map>

#include "runner/ops/nn.h"
#include "runner/ops/quantized.h"
#include "src/context/context_state.h"
#include "src/graph/flatten.h"
#include "src/ops/inference.h"
#include "src/passes/rebuilder.h"

namespace runner {
namespace {

/// The weight's constants in one graph, which any number of its linears may share.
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
  Rewriter(const Context& context, const Quantizer& quantize)
      : context_(context), quantize_(quantize) {}

  const Graph& rewrite(const GraphData& old) {
    if (const auto found = done_.find(&old); found != done_.end()) return found->second;
    Rebuilder builder(context_, old);
    Graph& graph = builder.graph;
    std::map<ValueId, Declared> weights;
    for (const GraphData::Node& node : old.nodes) {
      const std::optional<ValueId> weight = weight_of(old, node);
      std::vector<Operand> inputs(std::max<std::size_t>(node.inputs.size(), weight ? 3 : 0));
      for (std::size_t i = 0; i < node.inputs.size(); ++i) {
        if (!weight || i != 1) inputs[i] = builder.operand(node.inputs[i]);
      }
      const std::vector<std::string> outputs = builder.output_names(node);
      if (node.op.name == ops::Linear::name || node.op.name == ops::Matmul::name) {
        ++(weight ? converted : left);
      }
      if (weight) {
        const auto& [name, kind, type, tensor] = old.values[*weight];
        if (!weights.contains(*weight))
          weights.try_emplace(*weight, graph, name, quantize_(tensor));
        builder.bind(
            node, {weights.at(*weight).linear(graph, inputs[0], inputs[2], node.name, outputs[0])});
      } else if (node.callee != nullptr) {
        builder.bind(node, graph.call(rewrite(*node.callee), inputs, node.name, outputs));
      } else if (!node.bodies.empty()) {
        std::vector<Graph> bodies;
        bodies.reserve(node.bodies.size());
        for (const auto& body : node.bodies) bodies.push_back(rewrite(*body));
        builder.bind(node, graph.nest(node.op, bodies, inputs, node.name, outputs));
      } else {
        builder.bind(node, graph.add(node.op, inputs, node.name, outputs));
      }
    }
    for (const auto& [name, id] : old.outputs) graph.output(name, builder.value(id));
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
  const Quantizer& quantize_;
  std::map<const GraphData*, Graph> done_;
};

}  // namespace

Value QuantizedWeight::linear(Graph& graph, const std::string& name, const Value& input,
                              const Value& bias, const std::string& node) const {
  return Declared(graph, name, *this).linear(graph, input, bias, node, node);
}

Graph with_quantised_linears(const Context& context, const Graph& graph,
                             const Quantizer& quantize) {
  detail::ContextState& state = detail::ContextState::of(context);
  const auto source = snapshot(graph);
  // A linear that is wrong as it stands must not be made right by the rewriting.
  static_cast<void>(Flattener(state.registry()).finish(*source));
  Rewriter rewriter(context, quantize);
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
