#include "models/weights.h"

#include <algorithm>
#include <cstring>

#include "src/base/finite_range.h"
#include "src/base/format.h"

namespace runner::models {
namespace {

/// A view of as much of a share as the axis has.
Tensor cut(const Tensor& tensor, std::size_t axis, Share share) {
  TensorDesc desc = tensor.desc();
  desc.shape[axis] = std::clamp<std::int64_t>(desc.shape[axis] - share.first, 0, share.count);
  const std::int64_t offset = desc.numel() == 0 ? 0 : share.first * desc.strides[axis];
  return tensor.view(desc, offset * size_of(desc.dtype));
}

/// The contiguous `tensor`, with zeros after its rows and columns.
Tensor padded_to(const Tensor& tensor, const Shape& shape) {
  if (tensor.shape() == shape) return tensor;
  const Tensor values = tensor.cpu();
  Tensor result = Tensor::host(tensor.dtype(), shape);
  std::memset(result.data(), 0, result.bytes());
  for (std::int64_t row = 0; values.numel() > 0 && row < values.shape()[0]; ++row) {
    const std::size_t bytes = values.bytes() / values.shape()[0];
    std::memcpy(static_cast<char*>(result.data()) + row * (result.bytes() / shape[0]),
                static_cast<const char*>(values.data()) + row * bytes, bytes);
  }
  return result;
}

}  // namespace

Tensor converted(const Tensor& tensor, DType dtype, std::string_view name) {
  if (fits(greatest_finite(tensor.dtype()), dtype)) {
    return tensor.dtype() == dtype && tensor.desc().is_contiguous() ? tensor : tensor.cpu(dtype);
  }
  const Tensor host = tensor.cpu();
  const float largest = finite_range(host.data(), host.dtype(), host.numel()).largest();
  if (!fits(largest, dtype)) refuse_weight(name, largest, dtype);
  return host.cpu(dtype);
}

Tensor joined(const Context& context, const std::vector<Tensor>& pieces, const TensorDesc& desc) {
  Tensor whole = context.empty(desc.dtype, desc.shape);
  std::size_t offset = 0;
  for (const Tensor& piece : pieces) {
    copy(whole.view(TensorDesc(desc.dtype, piece.shape()), offset), piece);
    offset += piece.bytes();
  }
  context.synchronize();
  return whole;
}

Value Module::apply(Graph& graph, const Op& op, const Value& input, const std::string& node) const {
  const Value own_weight = quantized ? Value() : declare_weight(graph);
  const Value own_bias = bias ? graph.constant(name + ".bias", *bias) : Value();
  return quantized ? quantized->linear(graph, name + ".weight", input, own_bias, node)
                   : graph.add(op, {input, own_weight, own_bias}, node);
}

WeightLoader::WeightLoader(const Context& context, const WeightSource& source, DType dtype,
                           QuantizedCheckpoint* quantized)
    : context_(context), source_(source), dtype_(dtype), quantized_(quantized) {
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
  Module result = weight_of(name, parts, columns);
  if (bias) result.bias = load(parts, ".bias", {});
  return result;
}

Module WeightLoader::columns_of(const Part& part, std::int64_t columns, Share own,
                                bool bias) const {
  Module result = weight_of(part.name, {part}, columns, own);
  if (bias) result.bias = load({part}, ".bias", {});
  return result;
}

Tensor WeightLoader::tensor(const std::string& name, const Shape& shape) const {
  const Tensor stored = converted(fetch(name, shape), dtype_, name);
  Tensor own = context_.empty(dtype_, shape);
  copy(own, stored);
  context_.synchronize();
  return own;
}

Module WeightLoader::quantized(Module linear, Quantization format) const {
  if (format == Quantization::none || linear.quantized) return linear;
  linear.quantized = QuantizedWeight::of(context_, linear.weight, format);
  linear.weight = {};
  return linear;
}

Module WeightLoader::weight_of(const std::string& name, const std::vector<Part>& parts,
                               std::int64_t columns, std::optional<Share> own_columns) const {
  std::vector<QuantizedCheckpoint::Rows> pieces;
  const Share own = own_columns.value_or(Share{0, columns});
  Shape shape{0, own.count};
  for (const Part& part : parts) {
    const auto stored =
        quantized_ != nullptr ? quantized_->stored(part.name + ".weight") : std::nullopt;
    if (!stored || stored->shape != Shape{part.rows, columns}) break;
    pieces.push_back({stored->name, part.own.value_or(Share{0, part.rows})});
    shape[0] += pieces.back().rows.count;
  }
  Module result{name, {}, {}};
  if (quantized_ != nullptr && pieces.size() == parts.size())
    result.quantized = quantized_->joined(pieces, own, shape, dtype_);
  if (!result.quantized) result.weight = load(parts, ".weight", columns, own_columns);
  return result;
}

Tensor WeightLoader::fetch(const std::string& name, const Shape& shape) const {
  Tensor tensor = source_(name, TensorDesc(dtype_, shape));
  if (tensor.shape() != shape) {
    fail(Code::shape, "the weight '{}' is {}, but the config calls for {}", name, tensor.desc(),
         shape);
  }
  if (!is_floating(tensor.dtype()) || tensor.dtype() == DType::f8e4m3) {
    fail(Code::dtype,
         "the weight '{}' is {}; it must be f32, f16 or bf16, and may be quantised at load", name,
         tensor.desc());
  }
  return tensor;
}

Tensor WeightLoader::load(const std::vector<Part>& parts, const std::string& suffix,
                          std::optional<std::int64_t> columns,
                          std::optional<Share> own_columns) const {
  const auto own_shape = [&](std::int64_t rows) {
    return columns ? Shape{rows, own_columns ? own_columns->count : *columns} : Shape{rows};
  };
  // Fetched first, so that a wrong config is reported as that and not as a failed allocation.
  std::vector<Tensor> pieces;
  std::int64_t rows = 0;
  for (const Part& part : parts) {
    const Share own = part.own.value_or(Share{0, part.rows});
    const Shape stored = columns ? Shape{part.rows, *columns} : Shape{part.rows};
    Tensor piece = cut(fetch(part.name + suffix, stored), 0, own);
    if (own_columns) piece = cut(piece, 1, *own_columns);
    pieces.push_back(padded_to(converted(piece, dtype_, part.name + suffix), own_shape(own.count)));
    rows += own.count;
  }
  return models::joined(context_, pieces, {dtype_, own_shape(rows)});
}

}  // namespace runner::models
