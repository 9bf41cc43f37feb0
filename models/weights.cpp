#include "models/weights.h"

#include "base/format.h"

namespace runner::models {

Value Module::apply(Graph& graph, const Op& op, const Value& input, const std::string& node) const {
  const Value own_weight = quantized ? Value() : declare_weight(graph);
  const Value own_bias = bias ? graph.constant(name + ".bias", *bias) : Value();
  return quantized ? quantized->linear(graph, name + ".weight", input, own_bias, node)
                   : graph.add(op, {input, own_weight, own_bias}, node);
}

WeightLoader::WeightLoader(const Context& context, const WeightSource& source, DType dtype)
    : context_(context), source_(source), dtype_(dtype) {
  if (!source) fail(Code::argument, "a model needs a source of weights");
}

Module WeightLoader::norm(const std::string& name, std::int64_t size, bool bias) const {
  Module result{name, load({{name, size}}, ".weight", {}), {}};
  if (bias) result.bias = load({{name, size}}, ".bias", {});
  return result;
}

Module WeightLoader::matrix(const std::string& name, std::int64_t rows, std::int64_t columns,
                            bool bias) const {
  return joined(name, {{name, rows}}, columns, bias);
}

Module WeightLoader::joined(const std::string& name, const std::vector<Part>& parts,
                            std::int64_t columns, bool bias) const {
  Module result{name, load(parts, ".weight", columns), {}};
  if (bias) result.bias = load(parts, ".bias", {});
  return result;
}

Tensor WeightLoader::tensor(const std::string& name, const Shape& shape) const {
  const Tensor stored = fetch(name, shape);
  Tensor own = context_.empty(dtype_, shape);
  copy(own, stored);
  context_.synchronize();
  return own;
}

Module WeightLoader::quantized(Module linear, Quantization format) const {
  if (format == Quantization::none) return linear;
  linear.quantized = QuantizedWeight::of(context_, linear.weight, format);
  linear.weight = {};
  return linear;
}

Tensor WeightLoader::fetch(const std::string& name, const Shape& shape) const {
  const Tensor tensor = source_(name, TensorDesc(dtype_, shape));
  if (tensor.shape() != shape) {
    fail(Code::shape, "the weight '{}' is {}, but the config calls for {}", name, tensor.desc(),
         shape);
  }
  if (!is_floating(tensor.dtype()) || tensor.dtype() == DType::f8e4m3) {
    fail(Code::dtype,
         "the weight '{}' is {}; it must be f32, f16 or bf16, and may be quantised at load", name,
         tensor.desc());
  }
  return tensor.dtype() == dtype_ && tensor.desc().is_contiguous() ? tensor : tensor.cpu(dtype_);
}

Tensor WeightLoader::load(const std::vector<Part>& parts, const std::string& suffix,
                          std::optional<std::int64_t> columns) const {
  const auto shape = [&](std::int64_t rows) {
    return columns ? Shape{rows, *columns} : Shape{rows};
  };
  // Fetched first, so that a wrong config is reported as that and not as a failed allocation.
  std::vector<Tensor> pieces;
  std::int64_t rows = 0;
  for (const Part& part : parts) {
    pieces.push_back(fetch(part.name + suffix, shape(part.rows)));
    rows += part.rows;
  }
  Tensor whole = context_.empty(dtype_, shape(rows));
  std::size_t offset = 0;
  for (const Tensor& piece : pieces) {
    copy(whole.view(TensorDesc(dtype_, piece.shape()), offset), piece);
    offset += piece.bytes();
  }
  context_.synchronize();
  return whole;
}

}  // namespace runner::models
