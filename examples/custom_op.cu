// An op with its own CUDA kernel, as a plugin. It gets shape inference, planning, caching, graph
// files and every probe:
//
//   opsrunner run configs/swish.json --plugin build/lib/custom_op.so --dim n=1000 --random 1
//   --check
#include <runner/runner.h>

#include <cmath>

namespace {

using namespace runner;

/// x * sigmoid(beta * x).
struct Swish {
  static constexpr std::string_view name = "acme.swish";
  double beta = 1;
  void fields(auto&& field) { field("beta", beta); }
};

std::vector<ValueType> infer(const Inference& node) {
  node.require_dtype(0, {DType::f32});
  return {node.input(0)};
}

/// Once for each shape, so that a launch need not read the parameters.
Prepared prepare(const Case& problem, const Choice& /*choice*/) {
  return Prepared::of(static_cast<float>(problem.op.as<Swish>().beta));
}

__host__ __device__ float swish(float x, float beta) { return x / (1 + expf(-beta * x)); }

__global__ void swish_kernel(const float* x, float* y, std::int64_t count, float beta) {
  const std::int64_t i = blockIdx.x * std::int64_t{blockDim.x} + threadIdx.x;
  if (i < count) y[i] = swish(x[i], beta);
}

// A kernel without `supports` is given contiguous tensors that are not empty.
void launch_on_gpu(const Arguments& arguments, Stream stream) {
  const std::int64_t count = arguments.problem.inputs[0].numel();
  swish_kernel<<<(count + 255) / 256, 256, 0, stream>>>(
      arguments.input<float>(0), arguments.output<float>(0), count, arguments.data<float>());
  if (const cudaError_t status = cudaGetLastError(); status != cudaSuccess)
    throw Error(Code::device, cudaGetErrorString(status));
}

/// Optional: it is what VERIFY and `run --check` compare with.
void launch_on_cpu(const Arguments& arguments, Stream /*stream*/) {
  for (std::int64_t i = 0; i < arguments.problem.inputs[0].numel(); ++i) {
    arguments.output<float>(0)[i] = swish(arguments.input<float>(0)[i], arguments.data<float>());
  }
}

}  // namespace

extern "C" RUNNER_API void opsrunner_register(Context& context) {
  context.register_op(define_op<Swish>({.inputs = {"input"}, .infer = infer}));
  context.register_kernel({.name = "acme.swish_gpu",
                           .op = "acme.swish",
                           .backend = Backend::cuda,
                           .prepare = prepare,
                           .launch = launch_on_gpu,
                           .in_place = true});
  context.register_kernel({.name = "acme.swish_cpu",
                           .op = "acme.swish",
                           .backend = Backend::cpu,
                           .prepare = prepare,
                           .launch = launch_on_cpu,
                           .in_place = true});
}
