#include <algorithm>

#include "src/base/arithmetic.h"
#include "src/base/loop.h"
#include "src/kernels/builtin.h"
#include "src/kernels/cuda/jit/compiler.h"
#include "src/kernels/cuda/jit/module.h"
#include "src/kernels/cuda/jit/params.h"
#include "src/kernels/cuda/jit/source.h"
#include "src/kernels/services.h"
#include "src/ops/fused/private_ops.h"
#include "src/ops/fused/region.h"

// nvrtc.chain: a chain of elementwise ops as one kernel, which source.cpp generates and NVRTC
// compiles.
//
// Each thread of a 256-thread block takes 4 or 8 adjacent output elements. It loads all its inputs,
// runs the ops in registers with a rounding after each, and stores one pack. There is no shared
// memory, and warps do not cooperate. Sizes and strides are arguments (a Walk for each input), so
// one compiled kernel serves every shape and layout.
namespace runner::jit {
namespace {

static_assert(std::extent_v<decltype(Walk::axes)> == max_rank - 1);

struct ChainLaunch {
  std::shared_ptr<const Module> module;
  unsigned blocks = 0;
  Params<Region::most_loads> params{};
};

/// Describes how to find an input's element for each index into the output's memory.
Walk walk_of(const TensorDesc& input, const TensorDesc& output) {
  Loop<1> loop;
  loop.push(1, {});
  for (const std::int64_t axis : axes_by_stride(output))
    loop.push(output.shape[axis], {broadcast_stride(input, axis, output.rank())});

  Walk walk{};
  walk.step = loop.inner_strides()[0];
  walk.row = static_cast<std::uint32_t>(loop.inner_size());
  std::uint64_t period = 1;
  for (int axis = loop.rank - 1; axis > 0; --axis) {
    period *= loop.sizes[axis];
    walk.axes[walk.outer_axes++] = {
        UINT64_MAX / period + 1,
        loop.strides[axis - 1][0] - loop.sizes[axis] * loop.strides[axis][0]};
  }
  return walk;
}

Support supports(const Case& problem) {
  constexpr std::int64_t max_elements = 0xffff0000;
  if (problem.outputs[0].numel() > max_elements) return Support::no("its indices have 32 bits");
  const auto is_f8 = [](const auto& value) { return value.dtype == DType::f8e4m3; };
  if (problem.gpu->compute_capability < 89 &&
      (std::ranges::any_of(problem.inputs, is_f8) ||
       std::ranges::any_of(problem.op.region->steps, is_f8))) {
    return Support::no("this GPU has no instruction for f8e4m3");
  }
  return Support::yes();
}

Prepared prepare(const Case& problem, const Choice& /*choice*/) {
  const ChainSource source(problem);
  const TensorDesc& output = problem.outputs[0];
  ChainLaunch launch;
  launch.module = problem.services->library_plan<Module>(source.kernel, [&] {
    return std::make_shared<const Module>(
        compile(source.whole(), problem.gpu->compute_capability, problem.services->disk),
        ChainSource::kernel_name);
  });
  launch.blocks = divide_up(output.numel(), std::int64_t{threads} * source.width);
  launch.params.elements = static_cast<std::uint32_t>(output.numel());
  for (std::size_t i = 0; i < problem.inputs.size(); ++i)
    launch.params.inputs[i] = walk_of(problem.inputs[i], output);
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

void runner::cuda::add_jit_kernel(KernelDefs& defs) {
  defs.push_back({.name = "nvrtc.chain",
                  .op = std::string(ops::Chain::name),
                  .priority = 0,
                  .supports = jit::supports,
                  .prepare = jit::prepare,
                  .launch = jit::launch,
                  .in_place = true,
                  .dependent_launch = true});
}
