#include <algorithm>

#include "src/base/format.h"
#include "src/kernels/cuda/jit/params.h"
#include "src/kernels/cuda/jit/source.h"

namespace runner::jit {
namespace {

/// One 16-byte access for the widest tensors, unless those have 64 bits. Constants do not count,
/// since they are mostly small and broadcast.
int width_for(const Case& problem) {
  std::size_t widest = size_of(problem.outputs[0].dtype);
  for (const Case::Input& input : problem.inputs) {
    if (input.rank() > 0 && !input.constant) widest = std::max(widest, size_of(input.dtype));
  }
  return widest >= 4 ? 4 : 8;
}

}  // namespace

Source chain_source(const Case& problem) {
  const int width = width_for(problem);
  std::vector<SourceValue> values;
  std::string loads;
  std::string body;
  for (const TensorDesc& input : problem.inputs) {
    const std::size_t i = values.size();
    values.push_back({text("v{}", i), input.dtype, input.rank() > 0});
    if (input.rank() == 0) {
      loads +=
          text("  const auto v{0} = load_scalar<{1}>(p.inputs[{0}]);\n", i, spell(input.dtype));
    } else {
      loads += text("  auto in{0} = load<{1}, width>(p.inputs[{0}], first, p.elements);\n", i,
                    spell(input.dtype));
      body += text("    const auto v{0} = in{0}[e];\n", i);
    }
  }
  const std::vector<Region::Step>& steps = problem.op.region->steps;
  for (const Region::Step& step : steps) {
    const std::string result = elementwise_expression(step, values);
    values.push_back({text("v{}", values.size()), step.dtype, has_axes(step, values)});
    body += &step == &steps.back()
                ? text("    out.push(bits_of<{}>({}));\n", spell(step.dtype), result)
                : text("    const auto {} = settle<{}>({});\n", values.back().element,
                       spell(step.dtype), result);
  }
  constexpr const char* name = "elementwise_chain";
  const std::string kernel =
      text(R"(
namespace runner::jit {{
extern "C" __global__ void __launch_bounds__(threads) {}(const __grid_constant__ Params<{}> p) {{
  constexpr int width = {};
  const unsigned first = (blockIdx.x * threads + threadIdx.x) * width;
  begin_kernel();
  if (first >= p.elements) return;
{}  Pack<{}, width> out{{}};
#pragma unroll
  for (int e = 0; e < width; ++e) {{
{}  }}
  store(p.output, first, p.elements, out);
}}
}}
)",
           name, problem.inputs.size(), width, loads, spell(steps.back().dtype), body);
  return {name, kernel, threads, threads * width};
}

}  // namespace runner::jit
