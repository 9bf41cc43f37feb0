#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "kernels/math_functions.h"
#include "kernels/power_of_two.h"
#include "kernels/private_ops.h"
#include "runner/export.h"
#include "runner/kernel.h"
#include "runner/ops/elementwise.h"
#include "runner/ops/math.h"

// The elementwise ops' arithmetic, for both backends. A function takes two floats, or two 64-bit
// integers if it has that overload; one with one operand ignores the second.
namespace runner::math {

struct Identity {
  RUNNER_HOST_DEVICE float operator()(float a, float /*b*/) const { return a; }
  RUNNER_HOST_DEVICE Int operator()(Int a, Int /*b*/) const { return a; }
};

/// Also `sub`.
struct Add {
  float alpha = 1;
  Int whole_alpha = 1;
  RUNNER_HOST_DEVICE float operator()(float a, float b) const { return a + alpha * b; }
  RUNNER_HOST_DEVICE Int operator()(Int a, Int b) const { return multiply_add(whole_alpha, b, a); }
};

struct Mul {
  RUNNER_HOST_DEVICE float operator()(float a, float b) const { return a * b; }
  RUNNER_HOST_DEVICE Int operator()(Int a, Int b) const { return multiply_add(a, b, 0); }
};

struct Div {
  RUNNER_HOST_DEVICE float operator()(float a, float b) const { return a / b; }
};

struct Extreme {
  bool greatest = true;
  RUNNER_HOST_DEVICE float operator()(float a, float b) const {
    return std::isnan(a) || (greatest ? a > b : a < b) ? a : b;
  }
  RUNNER_HOST_DEVICE Int operator()(Int a, Int b) const { return (a > b) == greatest ? a : b; }
};

struct Neg {
  RUNNER_HOST_DEVICE float operator()(float a, float /*b*/) const { return -a; }
  RUNNER_HOST_DEVICE Int operator()(Int a, Int /*b*/) const { return multiply_add(a, -1, 0); }
};

struct Relu {
  RUNNER_HOST_DEVICE float operator()(float a, float /*b*/) const { return a < 0 ? 0 : a; }
  RUNNER_HOST_DEVICE Int operator()(Int a, Int /*b*/) const { return a < 0 ? 0 : a; }
};

struct Gelu {
  RUNNER_HOST_DEVICE float operator()(float a, float /*b*/) const {
#ifdef __CUDA_ARCH__
    // The normal distribution's tail, by formula 26.2.17 of Abramowitz and Stegun. Its error of
    // 7.5e-8 is that of rounding 1 + erf to f32, at half of erff's instructions.
    const float t = __fdividef(1, 1 + 0.2316419F * fabsf(a));
    const float series =
        t * (0.31938153F +
             t * (-0.356563782F + t * (1.781477937F + t * (-1.821255978F + t * 1.330274429F))));
    const float tail = series * power_of_two(a * a * -0.72134752F - 1.32574806F);
    return a * (a < 0 ? tail : 1 - tail);
#else
    return 0.5F * a * (1 + erff(a * 0.70710678F));
#endif
  }
};

struct GeluTanh {
  RUNNER_HOST_DEVICE float operator()(float a, float /*b*/) const {
    return 0.5F * a * (1 + tanhf(0.79788456F * (a + 0.044715F * a * a * a)));
  }
};

/// a / (1 + e^-x).
RUNNER_HOST_DEVICE inline float over_logistic(float a, float x) {
#ifdef __CUDA_ARCH__
  return __fdividef(a, 1 + power_of_two(x * -1.44269504F));
#else
  return a / (1 + expf(-x));
#endif
}

struct Silu {
  RUNNER_HOST_DEVICE float operator()(float a, float /*b*/) const { return over_logistic(a, a); }
};

struct Sigmoid {
  RUNNER_HOST_DEVICE float operator()(float a, float /*b*/) const { return over_logistic(1, a); }
};

struct Tanh {
  RUNNER_HOST_DEVICE float operator()(float a, float /*b*/) const { return tanhf(a); }
};

template <class Activation>
struct Gate {
  RUNNER_HOST_DEVICE float operator()(float a, float b) const { return Activation{}(a, 0.F) * b; }
};

template <class Function>
concept TakesIntegers = std::is_same_v<std::invoke_result_t<Function, Int, Int>, Int>;

/// Calls `visit` with the function that a fused op's `activation` names.
template <class Visitor>
auto with_activation(std::string_view name, const Visitor& visit) {
  if (name == "relu") return visit(Relu{});
  if (name == "silu") return visit(Silu{});
  return name == "gelu" ? visit(Gelu{}) : visit(GeluTanh{});
}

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
  add(ops::Sigmoid::name, always(Sigmoid{}));
  add(ops::Tanh::name, always(Tanh{}));
  add(ops::Cast::name, always(Identity{}));
  add(ops::Copy::name, always(Identity{}));
  add(ops::Relayout::name, always(Identity{}));
  add(ops::Fill::name, always(Identity{}));
  add(ops::Pow::name, always(Power{}));
  for (const auto& [op, kind] : Rounding::members()) add(op, always(Rounding{kind}));
  for (const auto& [op, kind] : Analytic::members()) add(op, always(Analytic{kind}));
  for (const auto& [op, outcomes] : Comparison::members()) {
    add(op, [wanted = outcomes](const Case& problem, const auto& use) {
      return use(Comparison{wanted, compared_as(problem)});
    });
  }
  for (const auto& [op, table] : Logic::members()) add(op, always(Logic{table}));
}

/// Which inputs are the function's two operands.
inline std::array<std::size_t, 2> operands_of(const Case& problem) {
  const std::size_t last = problem.inputs.size() - 1;
  const bool ignores_first =
      problem.op.name == ops::Copy::name || problem.op.name == ops::Fill::name;
  return {ignores_first ? last : 0, last};
}

/// Integers are computed as such only if no float takes part.
inline bool is_all_integers(const Case& problem) {
  const auto [a, b] = operands_of(problem);
  return !is_floating(problem.outputs[0].dtype) && !is_floating(problem.inputs[a].dtype) &&
         !is_floating(problem.inputs[b].dtype);
}

}  // namespace runner::math
