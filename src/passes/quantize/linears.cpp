#include "src/passes/quantize/linears.h"

#include <map>

#include "runner/ops/indexing.h"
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
        quantises_input(weight.values.dtype() == DType::f8e4m3 && !weight.is_weight_only),
        is_fp4(weight.is_fp4),
        values(graph.constant(name + ".values", weight.values)),
        scales(graph.constant(name + ".scales", weight.scales)) {
    if (weight.zero_points)
      zero_points = graph.constant(name + ".zero_points", *weight.zero_points);
    if (weight.permutation)
      permutation = graph.constant(name + ".permutation", *weight.permutation);
  }

  Value linear(Graph& graph, Operand input, const Operand& bias, const std::string& node,
               const std::string& result) const {
    if (is_fp4) fail(Code::unsupported, "'{}' is a linear, but only experts take fp4", node);
    if (permutation)
      input = graph.add(ops::IndexSelect{-1}, {input, permutation}, node + ".permute");
    if (quantises_input) {
      const auto own = graph.add(ops::Quantize{"fp8"}, {input}, node + ".quantize",
                                 {node + ".input", node + ".input_scales"});
      return graph.add(ops::ScaledLinear{dtype}, {own[0], values, own[1], scales, bias}, node,
                       {result})[0];
    }
    const Value weight =
        graph.add(ops::Dequantize{}, {values, scales, zero_points}, node + ".dequantize");
    return graph.add(ops::Linear{}, {input, weight, bias}, node, {result})[0];
  }

  /// `inputs` are those of the node that it replaces.
  Value experts(Graph& graph, const std::vector<Operand>& inputs, const std::string& node,
                const std::string& result) const {
    return graph.add(ops::ExpertLinear{is_fp4},
                     {inputs[0], values, inputs[2], inputs[3], scales, zero_points, permutation},
                     node, {result})[0];
  }

  DType dtype;
  bool quantises_input;
  bool is_fp4;
  Value values;
  Value scales;
  Value zero_points;
  Value permutation;
};

class Rewriter {
 public:
  Rewriter(const Context& context, const Quantizer& quantize)
      : context_(context), quantize_(quantize) {}

  const Graph& rewrite(const GraphData& old) {
    if (const auto found = done_.find(&old); found != done_.end()) return found->second;
    Rebuilder builder(context_, old);
    Graph& graph = builder.graph;
    Weights weights;
    const auto value = [&](ValueId id) {
      if (id != no_value && !builder.values[id]) {
        const auto& [name, kind, type, tensor] = old.values[id];
        builder.values[id] = graph.constant(name, quantize_.for_others(name, tensor));
      }
      return builder.value(id);
    };
    for (const GraphData::Node& node : old.nodes) {
      const Declared* weight = weight_of(builder, node, weights);
      const bool has_experts = node.op.name == ops::ExpertLinear::name;
      std::vector<Operand> inputs(
          std::max<std::size_t>(node.inputs.size(), weight != nullptr ? 4 : 0));
      for (std::size_t i = 0; i < node.inputs.size(); ++i) {
        if (weight == nullptr || i != 1) inputs[i] = as_operand(node.inputs[i], value);
      }
      const std::vector<std::string> outputs = builder.output_names(node);
      if (node.op.name == ops::Linear::name || node.op.name == ops::Matmul::name || has_experts) {
        ++(weight != nullptr ? converted : left);
      }
      if (weight != nullptr) {
        builder.bind(node, {has_experts ? weight->experts(graph, inputs, node.name, outputs[0])
                                        : weight->linear(graph, inputs[0], inputs[2], node.name,
                                                         outputs[0])});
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
    for (const auto& [name, id] : old.outputs) graph.output(name, value(id));
    return done_.emplace(&old, graph).first->second;
  }

  int converted = 0;
  int left = 0;

 private:
  using Weights = std::map<ValueId, Declared>;

  /// Null unless the node is a product whose weight is to be quantised.
  const Declared* weight_of(Rebuilder& builder, const GraphData::Node& node,
                            Weights& weights) const {
    const bool has_plain_experts =
        node.op.name == ops::ExpertLinear::name && node.inputs.size() <= 4;
    if (node.op.name != ops::Linear::name && !has_plain_experts) return nullptr;
    const ValueId id = std::get<ValueId>(node.inputs[1]);
    if (weights.contains(id)) return &weights.at(id);
    const auto& [name, kind, type, tensor] = builder.old.values[id];
    if (kind != GraphData::Kind::constant) return nullptr;
    const std::optional<QuantizedWeight> weight = quantize_.for_product(name, tensor);
    return weight ? &weights.try_emplace(id, builder.graph, name, *weight).first->second : nullptr;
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
  if (quantize.warns && (rewriter.converted == 0 || rewriter.left > 0)) {
    state.log(LogLevel::warn,
              "'{}': {} products were quantised and {} were left; only a linear whose weight is a "
              "constant of its own graph can be",
              source->name, rewriter.converted, rewriter.left);
  }
  return result;
}

}  // namespace runner
