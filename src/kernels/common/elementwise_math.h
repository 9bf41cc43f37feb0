#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <string_view>
#include <type_traits>
#include <utility>

#include "runner/kernel.h"
#include "runner/ops/elementwise.h"
#include "runner/ops/math.h"
#include "src/kernels/common/math_functions.h"
#include "src/ops/fused/private_ops.h"

// Maps each elementwise op to its function in math_functions.h.
namespace runner::math {

template <class Function>
concept TakesIntegers = std::is_same_v<std::invoke_result_t<Function, Int, Int>, Int>;

/// Calls `visit` with the function of a gate's activation.
template <class Visitor>
auto with_activation(Activation activation, const Visitor& visit) {
  if (activation == Activation::relu) return visit(Relu{});
  if (activation == Activation::silu) return visit(Silu{});
  return activation == Activation::gelu ? visit(Gelu{}) : visit(GeluTanh{});
}

/// Calls `use` with the function of a `gated` case.
template <class Use>
auto with_gate(const Case& problem, const Use& use) {
  return with_activation(problem.op.as<ops::Gated>().activation,
                         [&]<class Function>(Function) { return use(Gate<Function>{}); });
}

/// The promoted type of a comparison's operands, where that is floating.
inline DType compared_as(const Case& problem) {
  const TensorDesc& a = problem.inputs[0];
  const TensorDesc& b = problem.inputs[1];
  if (a.rank() > 0 && b.rank() == 0 && is_floating(a.dtype)) return a.dtype;
  if (b.rank() > 0 && a.rank() == 0 && is_floating(b.dtype)) return b.dtype;
  return promote(a.dtype, b.dtype);
}

inline constexpr std::array roundings{
    std::pair(ops::Abs::name, Rounding::abs), std::pair(ops::Sign::name, Rounding::sign),
    std::pair(ops::Floor::name, Rounding::floor), std::pair(ops::Ceil::name, Rounding::ceil),
    std::pair(ops::Round::name, Rounding::round)};

inline constexpr std::array analytics{std::pair(ops::Exp::name, Analytic::exp),
                                      std::pair(ops::Log::name, Analytic::log),
                                      std::pair(ops::Sqrt::name, Analytic::sqrt),
                                      std::pair(ops::Rsqrt::name, Analytic::rsqrt),
                                      std::pair(ops::Reciprocal::name, Analytic::reciprocal),
                                      std::pair(ops::Sin::name, Analytic::sin),
                                      std::pair(ops::Cos::name, Analytic::cos),
                                      std::pair(ops::Erf::name, Analytic::erf)};

inline constexpr std::array<std::pair<std::string_view, int>, 6> comparisons{{
    {ops::Eq::name, Comparison::equal},
    {ops::Ne::name, Comparison::less | Comparison::greater | Comparison::unordered},
    {ops::Lt::name, Comparison::less},
    {ops::Le::name, Comparison::less | Comparison::equal},
    {ops::Gt::name, Comparison::greater},
    {ops::Ge::name, Comparison::greater | Comparison::equal},
}};

inline constexpr std::array logic_tables{std::pair(ops::LogicalAnd::name, 0b1000U),
                                         std::pair(ops::LogicalOr::name, 0b1110U),
                                         std::pair(ops::LogicalNot::name, 0b0011U)};

inline Add scaled_add(double alpha) {
  return {static_cast<float>(alpha), std::abs(alpha) <= 0x1p53 ? static_cast<Int>(alpha) : 0};
}

/// The list of elementwise ops. Calls `add(op's name, pick)` for each, where `pick(case, use)`
/// returns `use(function)`.
template <class Adder>
void for_each_elementwise_op(const Adder& add) {
  const auto always = [](auto function) {
    return [function](const Case& /*problem*/, const auto& use) { return use(function); };
  };
  add(ops::Add::name, [](const Case& problem, const auto& use) {
    return use(scaled_add(problem.op.as<ops::Add>().alpha));
  });
  add(ops::Sub::name, [](const Case& problem, const auto& use) {
    return use(scaled_add(-problem.op.as<ops::Sub>().alpha));
  });
  add(ops::Mul::name, always(Mul{}));
  add(ops::Div::name, always(Div{}));
  add(ops::Maximum::name, always(Extreme{true}));
  add(ops::Minimum::name, always(Extreme{false}));
  add(ops::Neg::name, always(Neg{}));
  add(ops::Relu::name, always(Relu{}));
  add(ops::Gelu::name, [](const Case& problem, const auto& use) {
    return problem.op.as<ops::Gelu>().approximate == "tanh" ? use(GeluTanh{}) : use(Gelu{});
  });
  add(ops::Silu::name, always(Silu{}));
  add(ops::Hardswish::name, always(Hardswish{}));
  add(ops::Sigmoid::name, always(Sigmoid{}));
  add(ops::Tanh::name, always(Tanh{}));
  add(ops::Cast::name, always(Identity{}));
  add(ops::Copy::name, always(Identity{}));
  add(ops::Relayout::name, always(Identity{}));
  add(ops::Fill::name, always(Identity{}));
  add(ops::Pow::name, always(Power{}));
  for (const auto& [op, kind] : roundings) add(op, always(Rounding{kind}));
  for (const auto& [op, kind] : analytics) add(op, always(Analytic{kind}));
  for (const auto& [op, outcomes] : comparisons) {
    add(op, [wanted = outcomes](const Case& problem, const auto& use) {
      return use(Comparison{wanted, compared_as(problem)});
    });
  }
  for (const auto& [op, table] : logic_tables) add(op, always(Logic{table}));
}

/// Which inputs are the function's two operands.
inline std::array<std::size_t, 2> operands_of(const Case& problem) {
  const std::size_t last = problem.inputs.size() - 1;
  const bool ignores_first =
      problem.op.name == ops::Copy::name || problem.op.name == ops::Fill::name;
  return {ignores_first ? last : 0, last};
}

/// Whether the op computes in integers, which it does only if no operand or result is floating.
inline bool is_all_integers(const Case& problem) {
  const auto [a, b] = operands_of(problem);
  return !is_floating(problem.outputs[0].dtype) && !is_floating(problem.inputs[a].dtype) &&
         !is_floating(problem.inputs[b].dtype);
}

}  // namespace runner::math
