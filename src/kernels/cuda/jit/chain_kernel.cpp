#include "src/base/arithmetic.h"
#include "src/kernels/builtin.h"
#include "src/kernels/cuda/elementwise/transposed_operands.h"
#include "src/kernels/cuda/jit/generated.h"
#include "src/ops/fused/private_ops.h"

// nvrtc.chain: a chain of elementwise ops as one kernel, which chain_source.cpp generates and NVRTC
// compiles.
//
// Each thread of a 256-thread block takes 4 or 8 adjacent output elements. It loads all its inputs,
// runs the ops in registers with a rounding after each, and stores one pack. There is no shared
// memory, and warps do not cooperate. Sizes and strides are arguments (a Walk for each input), so
// one compiled kernel serves every shape and layout.
namespace runner::jit {
namespace {

struct ChainLaunch {
  std::shared_ptr<const Module> module;
  unsigned blocks = 0;
  Params<Region::most_loads> params{};
};

/// The input's elements in the order of the output's memory.
Loop<1> loop_over(const TensorDesc& input, const TensorDesc& output) {
  Loop<1> loop;
  loop.push(1, {});
  for (const std::int64_t axis : axes_by_stride(output))
    loop.push(output.shape[axis], {broadcast_stride(input, axis, output.rank())});
  return loop;
}

Support supports(const Case& problem) {
  constexpr std::int64_t max_elements = 0xffff0000;
  const TensorDesc& output = problem.outputs[0];
  if (output.numel() > max_elements) return Support::no("its indices have 32 bits");
  if (const std::optional<Support> copy = cuda::untransposed_operand(problem)) return *copy;
  return supports_types(problem);
}

Prepared prepare(const Case& problem, const Choice& /*choice*/) {
  const Source source = chain_source(problem);
  const TensorDesc& output = problem.outputs[0];
  ChainLaunch launch{module_for(source, problem)};
  launch.blocks = divide_up<std::int64_t>(output.numel(), source.block_items);
  launch.params.elements = static_cast<std::uint32_t>(output.numel());
  for (std::size_t i = 0; i < problem.inputs.size(); ++i)
    launch.params.inputs[i] = walk_of(loop_over(problem.inputs[i], output));
  return Prepared::of(std::move(launch));
}

void launch(const Arguments& arguments, Stream stream) {
  const auto& prepared = arguments.data<ChainLaunch>();
  auto params = prepared.params;
  params.output = arguments.outputs[0];
  for (std::size_t i = 0; i < arguments.inputs.size(); ++i)
    params.inputs[i].data = arguments.inputs[i];
  prepared.module->launch(prepared.blocks, threads, &params, arguments.dependent, stream);
}

}  // namespace
}  // namespace runner::jit

void runner::cuda::add_chain_kernel(KernelDefs& defs) {
  defs.push_back({.name = "nvrtc.chain",
                  .op = std::string(ops::Chain::name),
                  .priority = 0,
                  .supports = jit::supports,
                  .prepare = jit::prepare,
                  .launch = jit::launch,
                  .in_place = true,
                  .dependent_launch = true});
}
