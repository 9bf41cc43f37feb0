#include <numeric>

#include "src/kernels/common/addressing.h"
#include "src/kernels/common/inner_kernel.h"
#include "src/ops/fused/private_ops.h"

// concat and scatter for either backend, built on that backend's copy kernel.
namespace runner {
namespace {

InnerKernel copy_step(const std::shared_ptr<const KernelDef>& copy, const Case& outer,
                      const TensorDesc& from, const TensorDesc& to) {
  return {copy, inner_case(outer, ops::Relayout{}, {from}, to)};
}

struct Part {
  InnerKernel step;
  std::size_t offset;
};

Prepared prepare_concat(const std::shared_ptr<const KernelDef>& copy, const Case& problem) {
  const std::size_t axis = reduced_axis(problem).value_or(0);
  const TensorDesc& output = problem.outputs[0];
  std::vector<Part> parts;
  std::size_t offset = 0;
  for (const Case::Input& input : problem.inputs) {
    TensorDesc to(output.dtype, input.shape, output.strides);
    to.alignment = std::gcd(offset, output.alignment);
    parts.push_back({copy_step(copy, problem, input, to), offset});
    offset += input.shape[axis] * output.strides[axis] * size_of(output.dtype);
  }
  return Prepared::of(std::move(parts));
}

void launch_concat(const Arguments& arguments, Stream stream) {
  const auto& parts = arguments.data<std::vector<Part>>();
  for (std::size_t i = 0; i < parts.size(); ++i) {
    parts[i].step.launch(arguments, arguments.inputs.subspan(i),
                         arguments.output<char>(0) + parts[i].offset, stream);
  }
}

/// A scatter copies its input to the output, casts a scalar `src` into scratch if the types differ,
/// and then writes the indexed elements.
struct Scattering {
  InnerKernel input;
  std::optional<InnerKernel> number;
  Prepared indexed;
};

KernelDef scatter_kernel(const std::shared_ptr<const KernelDef>& copy, const KernelDef& indexed) {
  KernelDef def = indexed;
  def.op = ops::Scatter::name;
  def.prepare = [copy, prepare = indexed.prepare](const Case& problem, const Choice& choice) {
    const TensorDesc& output = problem.outputs[0];
    Scattering steps{copy_step(copy, problem, problem.inputs[0], output), std::nullopt,
                     prepare(problem, choice)};
    if (problem.inputs[2].dtype == output.dtype) return Prepared::of(std::move(steps));
    steps.number = copy_step(copy, problem, problem.inputs[2], TensorDesc(output.dtype, {}));
    return Prepared::of(std::move(steps), size_of(output.dtype));
  };
  def.launch = [launch = indexed.launch](const Arguments& arguments, Stream stream) {
    const auto& steps = arguments.data<Scattering>();
    steps.input.launch(arguments, arguments.inputs, arguments.outputs[0], stream);
    if (steps.number)
      steps.number->launch(arguments, arguments.inputs.subspan(2), arguments.scratch, stream);
    const std::array<const void*, 3> inputs{arguments.inputs[0], arguments.inputs[1],
                                            steps.number ? arguments.scratch : arguments.inputs[2]};
    launch({arguments.problem, arguments.choice, inputs, arguments.outputs, nullptr,
            steps.indexed.data.get(), arguments.fault, arguments.dependent},
           stream);
  };
  return def;
}

}  // namespace

void add_copying_kernels(KernelDefs& defs, const KernelDef& indexed) {
  const auto copy = kernel_among(defs, ops::Relayout::name);
  defs.push_back({.name = copy->backend == Backend::cpu ? "cpu.concat" : "cuda.concat",
                  .op = std::string(ops::Concat::name),
                  .backend = copy->backend,
                  .priority = 0,
                  .supports = any_strides,
                  .prepare = [copy](const Case& problem,
                                    const Choice&) { return prepare_concat(copy, problem); },
                  .launch = launch_concat,
                  .dependent_launch = copy->dependent_launch});
  defs.push_back(scatter_kernel(copy, indexed));
}

}  // namespace runner
