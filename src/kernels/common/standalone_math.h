#pragma once

#include <array>
#include <concepts>
#include <string>
#include <utility>

#include "runner/ops/assertion.h"
#include "runner/ops/rounding.h"
#include "runner/ops/transcendental.h"
#include "src/base/format.h"
#include "src/kernels/common/elementwise_math.h"
#include "src/kernels/common/standalone_functions.h"

// Which of standalone_functions.h computes each of its ops.
namespace runner::math {

/// Some integer operands of the function are a fault, which its kernel must report.
template <class Function, class Number>
concept CanFault = std::same_as<Number, Int> && requires(Int a) { Function::is_fault(a, a); };

inline std::string describe_elementwise_fault(const Case& problem, std::int64_t value,
                                              std::uint8_t /*code*/) {
  if (problem.op.name != ops::Assert::name) return text("the integer {} is divided by zero", value);
  const std::string message = problem.op.as<ops::Assert>().message;
  return problem.has(1) ? text("{}: the value is {}", message, value) : message;
}

inline constexpr std::array transcendentals{std::pair(ops::Exp2::name, Transcendental::exp2),
                                            std::pair(ops::Expm1::name, Transcendental::expm1),
                                            std::pair(ops::Log2::name, Transcendental::log2),
                                            std::pair(ops::Log10::name, Transcendental::log10),
                                            std::pair(ops::Log1p::name, Transcendental::log1p),
                                            std::pair(ops::Tan::name, Transcendental::tan),
                                            std::pair(ops::Sinh::name, Transcendental::sinh),
                                            std::pair(ops::Cosh::name, Transcendental::cosh),
                                            std::pair(ops::Atanh::name, Transcendental::atanh)};

inline constexpr std::array divisions{std::pair(ops::FloorDivide::name, Division::floor_divide),
                                      std::pair(ops::Remainder::name, Division::remainder),
                                      std::pair(ops::TruncDivide::name, Division::trunc_divide),
                                      std::pair(ops::Fmod::name, Division::fmod)};

/// Calls `add` as `for_each_elementwise_op` does, for its ops and for the standalone ones.
template <class Adder>
void for_all_elementwise_ops(const Adder& add) {
  const auto always = [](auto function) {
    return [function](const Case& /*problem*/, const auto& use) { return use(function); };
  };
  for_each_elementwise_op(add);
  add(ops::Trunc::name, always(Trunc{}));
  add(ops::Assert::name, always(Assertion{}));
  for (const auto& [op, kind] : transcendentals) add(op, always(Transcendental{kind}));
  for (const auto& [op, kind] : divisions) add(op, always(Division{kind}));
}

}  // namespace runner::math
