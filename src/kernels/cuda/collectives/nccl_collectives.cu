#include "src/base/format.h"
#include "src/device/cuda/check.h"
#include "src/device/cuda/stubs.h"
#include "src/device/nccl/ranks.h"
#include "src/kernels/common/collectives.h"
#include "src/kernels/cuda/primitives/launch.cuh"
#include "src/kernels/kernel_defs.h"
#include "src/kernels/services.h"

RUNNER_STUB(nccl, ncclAllGather)
RUNNER_STUB(nccl, ncclAllReduce)
RUNNER_STUB(nccl, ncclBroadcast)
RUNNER_STUB(nccl, ncclReduceScatter)

namespace runner::cuda {
namespace {

detail::NcclRanks& ranks_of(const Arguments& arguments) {
  return static_cast<detail::NcclRanks&>(*arguments.problem.services->ranks);
}

/// The shape rules let no other type be reduced.
ncclDataType_t type_of(DType dtype) {
  if (dtype == DType::f32) return ncclFloat32;
  if (dtype == DType::f16) return ncclFloat16;
  if (dtype == DType::bf16) return ncclBfloat16;
  if (dtype == DType::i8) return ncclInt8;
  if (dtype == DType::i32) return ncclInt32;
  return dtype == DType::i64 ? ncclInt64 : ncclUint8;
}

void reduce(const Arguments& arguments, Stream stream) {
  const TensorDesc& output = arguments.problem.outputs[0];
  const std::string name = arguments.problem.op.as<ops::AllReduce>().op;
  const ncclRedOp_t op = name == "sum" ? ncclSum : name == "max" ? ncclMax : ncclMin;
  const auto& function = arguments.problem.op.name == ops::AllReduce::name
                             ? stub::ncclAllReduce
                             : stub::ncclReduceScatter;
  ranks_of(arguments).call("reducing", [&](ncclComm_t communicator) {
    return function(arguments.inputs[0], arguments.outputs[0], output.numel(),
                    type_of(output.dtype), op, communicator, stream);
  });
}

void gather(const Arguments& arguments, Stream stream) {
  ranks_of(arguments).call("gathering", [&](ncclComm_t communicator) {
    return stub::ncclAllGather(arguments.inputs[0], arguments.outputs[0],
                               arguments.problem.inputs[0].bytes(), ncclUint8, communicator,
                               stream);
  });
}

void broadcast(const Arguments& arguments, Stream stream) {
  const auto source = static_cast<int>(arguments.problem.op.as<ops::Broadcast>().src);
  ranks_of(arguments).call("broadcasting", [&](ncclComm_t communicator) {
    return stub::ncclBroadcast(arguments.inputs[0], arguments.outputs[0],
                               arguments.problem.inputs[0].bytes(), ncclUint8, source, communicator,
                               stream);
  });
}

__global__ void set_digest(std::int64_t* own, std::int64_t digest) { *own = digest; }

__global__ void compare_digests(const std::int64_t* all, int size, std::int64_t digest,
                                FaultSink fault) {
  for (int other = 0; other < size; ++other) {
    if (all[other] != digest) return fault.report(other);
  }
}

/// Loads the kernels at setup. Loading may wait for the GPU, where a collective may by then be
/// waiting for a lost rank.
Prepared load_and_prepare_agreement(const Case& problem, const Choice& choice) {
  load_kernel(reinterpret_cast<const void*>(set_digest), 0);
  load_kernel(reinterpret_cast<const void*>(compare_digests), 0);
  return prepare_agreement(problem, choice);
}

/// Checks on the stream that all ranks run the same collectives. Launches are the only events that
/// ranks share, since they may set up or capture at different times.
void agree(const Arguments& arguments, Stream stream) {
  if (stream == cudaStreamPerThread) {
    fail(Code::argument,
         "collectives cannot run on cudaStreamPerThread, since NCCL may launch them from a thread "
         "of its own");
  }
  detail::NcclRanks& ranks = ranks_of(arguments);
  const auto digest = arguments.data<std::int64_t>();
  auto* own = arguments.output<std::int64_t>(0);
  auto* all = static_cast<std::int64_t*>(arguments.scratch);
  cudaLaunchConfig_t one_thread{};
  one_thread.gridDim = one_thread.blockDim = dim3(1);
  one_thread.stream = stream;
  gpu::check(cudaLaunchKernelEx(&one_thread, set_digest, own, digest), "launching a kernel");
  ranks.call("gathering", [&](ncclComm_t communicator) {
    return stub::ncclAllGather(own, all, 1, ncclInt64, communicator, stream);
  });
  gpu::check(
      cudaLaunchKernelEx(&one_thread, compare_digests, all, ranks.size, digest, arguments.fault),
      "launching a kernel");
}

}  // namespace

void add_nccl_kernels(KernelDefs& defs) {
  const auto add = [&](std::string_view op, KernelDef def) {
    def.name = "nccl." + std::string(op);
    def.op = op;
    def.priority = 0;
    def.supports = supports_collective;
    defs.push_back(std::move(def));
  };
  add(ops::AllReduce::name, {.launch = reduce});
  add(ops::ReduceScatter::name, {.launch = reduce});
  add(ops::AllGather::name, {.launch = gather});
  add(ops::Broadcast::name, {.launch = broadcast});
  add(ops::RanksAgree::name, {.prepare = load_and_prepare_agreement,
                              .launch = agree,
                              .describe_fault = describe_disagreement});
}

}  // namespace runner::cuda
