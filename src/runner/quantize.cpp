#include "runner/quantize.h"

#include <algorithm>
#include <array>

#include "runner/ops.h"
#include "runner/ops_runner.h"
#include "src/base/format.h"
#include "src/passes/precision/convert.h"
#include "src/passes/quantize/linears.h"

namespace runner {
namespace {

constexpr std::array<std::string_view, 4> names{"none", "fp8", "int8", "int4"};

ops::Quantize quantizer(Quantization format, std::int64_t columns) {
  for (const std::int64_t group : {128, 64, 32}) {
    if (format == Quantization::int4 && columns % group == 0) return {"int4", group};
  }
  return {format == Quantization::fp8 ? "fp8" : "int8"};
}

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
  if (format == Quantization::none || weight.shape().size() < 2 || weight.shape().size() > 3) {
    fail(Code::argument, "{} cannot be quantised as {}; it takes a matrix, and fp8, int8 or int4",
         weight.desc(), to_string(format));
  }
  const ops::Quantize op = quantizer(format, weight.shape().back());
  std::vector<std::string> outputs{"values", "scales"};
  if (op.group_size) outputs.emplace_back("zero_points");
  Graph graph("quantize");
  const Value input = graph.input("weight", weight.dtype(), to_dims(weight.shape()));
  for (const Value& result : graph.add(op, {input}, "quantize", outputs))
    graph.output(result.name(), result);
  const TensorList results = OpsRunner(context, graph).run({context.to_device(weight)});
  QuantizedWeight quantized{weight.dtype(), results[0], results[1]};
  if (op.group_size) quantized.zero_points = results[2];
  return quantized;
}

Tensor QuantizedWeight::dequantized(const Context& context) const {
  if (is_fp4 || (permutation && values.shape().size() != 2))
    fail(Code::unsupported, "only `expert_linear` reads experts in fp4 or with a permutation");
  Graph graph("dequantize");
  TensorList inputs;
  const auto input = [&](const char* name, const Tensor& tensor) {
    inputs.push_back(tensor);
    return graph.input(name, tensor.dtype(), to_dims(tensor.shape()));
  };
  Value weight = graph.add(ops::Dequantize{},
                           {input("values", values), input("scales", scales),
                            zero_points ? input("zero_points", *zero_points) : Value()},
                           "dequantize");
  if (permutation) {
    const Value places = graph.add(ops::Sort{}, {input("permutation", *permutation)}, "sort",
                                   {"sorted", "places"})[1];
    weight = graph.add(ops::IndexSelect{-1}, {weight, places}, "in_order");
  }
  graph.output("weight", graph.add(ops::Cast{dtype}, {weight}, "cast"));
  return OpsRunner(context, graph).run(inputs)[0];
}

Graph quantize_linears(const Context& context, const Graph& graph, Quantization format) {
  if (format == Quantization::none) return graph;
  return with_quantised_linears(
      context, graph,
      {.for_product =
           [&](const std::string&, const Tensor& weight) {
             return QuantizedWeight::of(context, weight, format);
           },
       .for_others = [](const std::string&, const Tensor& tensor) { return tensor; }});
}

Graph with_quantized_weights(const Context& context, const Graph& graph,
                             const std::map<std::string, QuantizedWeight>& weights,
                             std::optional<DType> dtype) {
  if (dtype) require_precision(*dtype);
  const auto find = [&](const std::string& name, const Tensor& /*own*/) {
    return weights.contains(name) ? std::optional(weights.at(name)) : std::nullopt;
  };
  const auto plain = [&](const std::string& name, const Tensor& own) {
    return weights.contains(name) ? weights.at(name).dequantized(context) : own;
  };
  const Graph result = with_quantised_linears(
      context, graph, {.for_product = find, .for_others = plain, .warns = false});
  return dtype ? convert_precision(context, result, *dtype) : result;
}

}  // namespace runner
