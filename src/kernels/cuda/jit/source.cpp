#include "src/kernels/cuda/jit/source.h"

#include <cxxabi.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <memory>
#include <typeinfo>

#include "src/base/format.h"
#include "src/kernels/common/standalone_math.h"
#include "src/ops/fused/private_ops.h"
#include "src/ops/fused/region.h"

namespace runner::jit {
namespace {

constexpr std::string_view headers =
#include "jit_headers.inc"
    ;

template <class Function>
std::string type_name() {
  const std::unique_ptr<char, decltype(&std::free)> name(
      abi::__cxa_demangle(typeid(Function).name(), nullptr, nullptr, nullptr), &std::free);
  return name.get();
}

// The initialisers of a function's members.
template <class Function>
  requires std::is_empty_v<Function>
std::string members(const Function& /*function*/) {
  return "";
}
template <class Function>
  requires std::is_enum_v<typename Function::Kind>
std::string members(const Function& function) {
  return text("{}::Kind({})", type_name<Function>(), static_cast<int>(function.kind));
}
std::string members(const math::Add& add) {
  return text("{}, {}LL", spell(add.alpha), add.whole_alpha);
}
std::string members(const math::Extreme& extreme) { return text("{}", extreme.greatest); }
std::string members(const math::Comparison& comparison) {
  return text("{}, {}", comparison.wanted, spell(comparison.dtype));
}
std::string members(const math::Logic& logic) { return text("{}U", logic.table); }

template <class Function>
std::string call(const Function& function, const std::string& a, const std::string& b) {
  return text("{}{{{}}}({}, {})", type_name<Function>(), members(function), a, b);
}

/// The case that the step's own kernel would see, but for the sizes.
Case alone_of(const Region::Step& step, const std::vector<SourceValue>& values) {
  Case alone{step.op, {}, {}};
  bool has_axes = false;
  for (const std::int64_t operand : step.operands) {
    Case::Input& input = alone.inputs.emplace_back();
    if (operand == Region::left_out) continue;
    const SourceValue& value = values.at(operand);
    input = {{value.dtype, value.has_axes ? Shape{1} : Shape{}}, true};
    has_axes = has_axes || value.has_axes;
  }
  alone.outputs = {{step.dtype, has_axes ? Shape{1} : Shape{}}};
  return alone;
}

}  // namespace

std::string spell(DType dtype) {
  return text("DType::{}", dtype == DType::boolean ? "boolean" : to_string(dtype));
}

std::string spell(float number) {
  return text("__uint_as_float({}U)", std::bit_cast<std::uint32_t>(number));
}

std::string elementwise_expression(const Region::Step& step,
                                   const std::vector<SourceValue>& values) {
  const Case alone = alone_of(step, values);
  const auto operand = [&](std::size_t i, bool whole) {
    return text("{}({})", whole ? "math::Int" : "float", values[step.operands[i]].element);
  };
  const bool gives_integers = !is_floating(step.dtype);
  if (step.op.name == ops::Where::name) {
    return text("{} != 0 ? {} : {}", values[step.operands[0]].element, operand(1, gives_integers),
                operand(2, gives_integers));
  }
  if (step.op.name == ops::Clamp::name) {
    std::string value = operand(0, gives_integers);
    for (const std::size_t bound : {1, 2}) {
      if (alone.has(bound))
        value = call(math::Extreme{bound == 1}, operand(bound, gives_integers), value);
    }
    return value;
  }
  const auto use = [&]<class Function>(const Function& function) {
    const bool whole = math::TakesIntegers<Function> && math::is_all_integers(alone);
    const auto [a, b] = math::operands_of(alone);
    return call(function, operand(a, whole), operand(b, whole));
  };
  if (step.op.name == ops::Gated::name) return math::with_gate(alone, use);
  std::string found;
  math::for_all_elementwise_ops([&](std::string_view op, const auto& pick) {
    if (op == step.op.name) found = pick(alone, use);
  });
  if (found.empty()) fail(Code::internal, "{} is no elementwise op", step.op.name);
  return found;
}

bool has_axes(const Region::Step& step, const std::vector<SourceValue>& values) {
  return alone_of(step, values).outputs[0].rank() > 0;
}

Source source_of(const Case& problem) {
  return problem.op.name == ops::RowRegion::name ? row_source(problem) : chain_source(problem);
}

std::string Source::whole() const { return std::string(headers) + kernel; }

}  // namespace runner::jit
