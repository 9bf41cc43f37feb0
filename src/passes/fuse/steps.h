#pragma once

#include <limits>
#include <optional>
#include <string_view>
#include <vector>

#include "runner/ops/elementwise.h"
#include "runner/ops/nn.h"
#include "src/ops/fused/linear.h"
#include "src/passes/matcher/editor.h"

// The steps that several fusions look for.
namespace runner::rewrite {

/// Those that an epilogue or a gate can compute.
inline std::vector<std::string_view> activation_ops() {
  return {ops::Relu::name, ops::Silu::name, ops::Gelu::name};
}

inline Activation activation_of(const Op& op) {
  if (op.name == ops::Relu::name) return Activation::relu;
  if (op.name == ops::Silu::name) return Activation::silu;
  if (op.name != ops::Gelu::name) return Activation::none;
  return op.as<ops::Gelu>().approximate == "tanh" ? Activation::gelu_tanh : Activation::gelu;
}

/// Whether the two are floating, and of one type and shape.
inline bool are_alike(const Editor& graph, ValueId a, ValueId b) {
  return is_floating(graph.dtype(a)) && graph.type(a) == graph.type(b);
}

inline ValueId operand(const FlatNode& node, std::size_t index) {
  return index < node.inputs.size() ? node.inputs[index] : no_value;
}

/// The epsilon of an rms_norm, if that is over the last axis alone.
inline std::optional<double> row_norm_eps(const Editor& graph, const FlatNode& norm) {
  const auto [eps, shape] = norm.op.as<ops::RmsNorm>();
  const ValueId weight = operand(norm, 1);
  if ((shape && shape->size() != 1) || (weight != no_value && graph.rank(weight) != 1)) return {};
  return eps.value_or(std::numeric_limits<float>::epsilon());
}

inline bool is_matmul(const FlatNode& node) {
  return node.op.name == ops::Matmul::name || node.op.name == ops::FusedMatmul::name;
}

/// Whether the node is a linear or a matmul, fused or not.
inline bool is_gemm(const FlatNode& node) {
  return is_matmul(node) || node.op.name == ops::Linear::name ||
         node.op.name == ops::FusedLinear::name;
}

/// The fused op that can take the place of `gemm`.
inline Op fused_gemm_op(const FlatNode& gemm, const ops::FusedLinear& parameters) {
  const std::string_view name = is_matmul(gemm) ? ops::FusedMatmul::name : ops::FusedLinear::name;
  return ops::with_params(Op(std::string(name)), parameters);
}

/// Whether the node is a linear that adds at most a bias.
inline bool is_plain_linear(const FlatNode& node) {
  return node.op.name == ops::Linear::name ||
         (node.op == ops::FusedLinear{} && operand(node, ops::At::residual) == no_value);
}

}  // namespace runner::rewrite
