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

std::string spell(DType dtype) {
  return text("DType::{}", dtype == DType::boolean ? "boolean" : to_string(dtype));
}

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
  return text("__uint_as_float({}U), {}LL", std::bit_cast<std::uint32_t>(add.alpha),
              add.whole_alpha);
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

/// The step's result before it is rounded. `alone` is the case that its op's own kernel would see,
/// but for the sizes.
std::string expression(const Region::Step& step, const Case& alone) {
  const auto operand = [&](std::size_t i, bool whole) {
    return text("{}(v{})", whole ? "math::Int" : "float", step.operands[i]);
  };
  const bool gives_integers = !is_floating(step.dtype);
  if (step.op.name == ops::Where::name) {
    return text("v{} != 0 ? {} : {}", step.operands[0], operand(1, gives_integers),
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

/// Appends the step's result to `values`, in which only types and ranks matter.
Case take_step(const Region::Step& step, std::vector<TensorDesc>& values) {
  Case alone{step.op, {}, {}};
  std::size_t rank = 0;
  for (const std::int64_t operand : step.operands) {
    alone.inputs.push_back(operand == Region::left_out ? Case::Input{}
                                                       : Case::Input{values.at(operand), true});
    if (alone.inputs.back().given) rank = std::max(rank, alone.inputs.back().rank());
  }
  alone.outputs = {values.emplace_back(step.dtype, rank == 0 ? Shape{} : Shape{1})};
  return alone;
}

/// One 16-byte access for the widest tensors, unless those have 64 bits.
int width_for(const Case& problem) {
  std::size_t widest = size_of(problem.outputs[0].dtype);
  for (const TensorDesc& input : problem.inputs) {
    if (input.rank() > 0) widest = std::max(widest, size_of(input.dtype));
  }
  return widest >= 4 ? 4 : 8;
}

}  // namespace

ChainSource::ChainSource(const Case& problem) : width(width_for(problem)) {
  std::vector<TensorDesc> values(problem.inputs.begin(), problem.inputs.end());
  std::string loads;
  std::string body;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::string dtype = spell(values[i].dtype);
    if (values[i].rank() == 0) {
      loads += text("  const auto v{0} = load_scalar<{1}>(p.inputs[{0}]);\n", i, dtype);
    } else {
      loads +=
          text("  auto in{0} = load<{1}, width>(p.inputs[{0}], first, p.elements);\n", i, dtype);
      body += text("    const auto v{0} = in{0}[e];\n", i);
    }
  }
  const std::vector<Region::Step>& steps = problem.op.region->steps;
  for (const Region::Step& step : steps) {
    const std::size_t number = values.size();
    const std::string result = expression(step, take_step(step, values));
    body += &step == &steps.back()
                ? text("    out.push(bits_of<{}>({}));\n", spell(step.dtype), result)
                : text("    const auto v{} = settle<{}>({});\n", number, spell(step.dtype), result);
  }
  kernel = text(R"(
namespace runner::jit {{
extern "C" __global__ void __launch_bounds__(threads) {}(const __grid_constant__ Params<{}> p) {{
  constexpr int width = {};
  const unsigned first = begin_kernel<width>();
  if (first >= p.elements) return;
{}  Pack<{}, width> out{{}};
#pragma unroll
  for (int e = 0; e < width; ++e) {{
{}  }}
  store(p.output, first, p.elements, out);
}}
}}
)",
                kernel_name, problem.inputs.size(), width, loads, spell(steps.back().dtype), body);
}

std::string ChainSource::whole() const { return std::string(headers) + kernel; }

}  // namespace runner::jit
