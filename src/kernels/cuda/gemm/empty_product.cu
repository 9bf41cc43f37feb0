#include "src/kernels/cuda/primitives/any_dtype.cuh"
#include "src/kernels/cuda/primitives/launch.cuh"

// A GEMM with K = 0, which cuBLASLt refuses. The result is the bias, or zeros.
namespace runner::cuda {
namespace {

constexpr int threads = 256;

struct Params {
  int64_t count = 0;
  int64_t columns = 1;
  int64_t bias_stride = 0;
  DType dtype{};
  const void* bias = nullptr;
  void* output = nullptr;

  void bind(const Arguments& arguments) {
    bias = arguments.input<void>(2);
    output = arguments.outputs[0];
  }
};

__global__ void fill_with_bias(const __grid_constant__ Params p) {
  begin_kernel();
  for (int64_t i = global_thread(); i < p.count; i += grid_threads()) {
    store_any(
        p.output, p.dtype, i,
        p.bias == nullptr ? 0 : load_any<float>(p.bias, p.dtype, i % p.columns * p.bias_stride));
  }
}

Support supports(const Case& problem) {
  return problem.inputs[0].shape.back() == 0 ? Support::yes() : Support::no("K is not 0");
}

Prepared prepare(const Case& problem, const Choice& /*choice*/) {
  const TensorDesc& output = problem.outputs[0];
  Params params{.count = output.numel(), .dtype = output.dtype};
  if (problem.has(2)) {
    params.columns = problem.inputs[2].shape[0];
    params.bias_stride = problem.inputs[2].strides[0];
  }
  return prepared_launch<Params>(
      {fill_with_bias, blocks_for(params.count, threads), threads, 0, params});
}

}  // namespace

void add_empty_gemm_kernels(KernelDefs& defs) {
  for (const auto op : {ops::Linear::name, ops::Matmul::name}) {
    defs.push_back(own_kernel<Params>("cuda.empty_product", op,
                                      {.priority = 0, .supports = supports, .prepare = prepare}));
  }
}

}  // namespace runner::cuda
