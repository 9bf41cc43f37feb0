// The ops that ONNX Runtime's quantiser writes beside ONNX's own. Most are a float op between a
// dequantisation and a quantisation.
#include "runner/ops.h"
#include "src/formats/onnx/node.h"

namespace runner::onnx {
namespace {

Term dequantised(const Term& x, const Term& scale, const Term& zero) {
  return (zero ? cast(x, DType::f32) - cast(zero, DType::f32) : cast(x, DType::f32)) * scale;
}

/// The tensor at `first`, which its scale and its zero point follow.
Term operand(const Node& node, std::size_t first) {
  return dequantised(node[first], node[first + 1], node.optional(first + 2));
}

/// By the scale at `first`, and the zero point after it.
Term quantised(const Node& node, const Term& x, std::size_t first, DType dtype) {
  const Term zero = node.optional(first + 1) ? node[first + 1] : node.builder.full({}, 0, dtype);
  return node.as("QuantizeLinear", {x, node[first], zero})[0];
}

Term in_floats(const Node& node, const std::string& op, std::size_t count) {
  if (node.flag("channels_last")) unsupported("channels_last");
  Terms operands;
  for (std::size_t i = 0; i < count; ++i) operands.push_back(operand(node, 3 * i));
  Node inner = node;
  inner.opset = node.integer("opset", node.opset);
  return quantised(node, inner.as(op, operands)[0], 3 * count, node[0].dtype());
}

Term joined(const Node& node) {
  Terms parts;
  for (std::size_t i = 2; i < node.inputs.size(); i += 3) parts.push_back(operand(node, i));
  return quantised(node, node.as("Concat", parts)[0], 0, node[2].dtype());
}

Term gemm(const Node& node) {
  const Term a = node.flag("transA") ? transpose(node[0]) : node[0];
  const Term b = node.flag("transB") ? transpose(node[3]) : node[3];
  Term sums = node.as("MatMulInteger", {a, b, node[2], node[5]})[0];
  if (node.optional(6)) sums = sums + node[6];
  const Term result = cast(sums, DType::f32) * (node[1] * node[4] * node.real("alpha", 1));
  return node.optional(7) ? quantised(node, result, 7, a.dtype()) : result;
}

Terms embedding_norm(const Node& node) {
  Terms inputs{node[0], node.optional(1)};
  for (std::size_t i = 2; i < 7; ++i)
    inputs.push_back(node.optional(i) ? dequantised(node[i], node[i + 6], node[i + 11]) : Term());
  inputs.push_back(node.optional(7));
  return node.as("com.microsoft.EmbedLayerNormalization", inputs);
}

/// Only its weights are rounded. ONNX Runtime also rounds the input, and the state at each step.
Terms lstm(const Node& node) {
  Terms inputs = node.inputs;
  inputs.resize(8);
  for (const std::size_t i : {1, 2}) {
    const auto by_column = [&](const Term& x) { return reshape(x, {node[i].dim(0), 1, -1}); };
    inputs[i] =
        transpose(dequantised(node[i], by_column(node[6 + 2 * i]), by_column(node[7 + 2 * i])));
  }
  return node.as("LSTM", inputs);
}

}  // namespace

void add_contrib_quantised_ops(Translations& all) {
  for (const std::string op :
       {"Add", "Mul", "Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool"}) {
    all["com.microsoft.QLinear" + op] = [op](const Node& n) {
      return in_floats(n, op, op == "Add" || op == "Mul" ? 2 : 1);
    };
  }
  all["com.microsoft.QLinearConcat"] = joined;
  all["com.microsoft.QGemm"] = gemm;
  all["com.microsoft.QEmbedLayerNormalization"] = embedding_norm;
  all["com.microsoft.DynamicQuantizeLSTM"] = lstm;
}

}  // namespace runner::onnx
