#pragma once

#include <concepts>
#include <iterator>
#include <string>

#include "runner/ops/assertion.h"
#include "runner/ops/rounding.h"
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

/// Calls `add` as `for_each_elementwise_op` does, for its ops and for the standalone ones.
template <class Adder>
void for_all_elementwise_ops(const Adder& add) {
  const auto always = [](auto function) {
    return [function](const Case& /*problem*/, const auto& use) { return use(function); };
  };
  for_each_elementwise_op(add);
  add(ops::Trunc::name, always(Trunc{}));
  add(ops::Assert::name, always(Assertion{}));
  const auto add_family = [&]<class Family>(Family family) {
    for (std::size_t i = 0; i < std::size(Family::ops); ++i) {
      family.kind = static_cast<decltype(family.kind)>(i);
      add(Family::ops[i], always(family));
    }
  };
  add_family(Transcendental{});
  add_family(Special{});
  add_family(Planar{});
  add_family(Bitwise{});
  add_family(Division{});
}

}  // namespace runner::math
