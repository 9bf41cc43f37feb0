// cuda.hidden_rows: gives the queries that see no key the mean of the values. A block takes one
// head of one sequence, and reads only the condition unless the sequence has such a query.
#include "src/base/loop.h"
#include "src/kernels/cuda/primitives/launch.cuh"
#include "src/kernels/kernel_defs.h"
#include "src/ops/fused/private_ops.h"

namespace runner::cuda {
namespace {

constexpr int threads = 512;
constexpr int width = 8;

enum Operand : std::uint8_t { input, sees, values, output };

struct Params {
  int heads = 0;
  int tokens = 0;
  int slots = 0;
  int size = 0;
  int64_t strides[4][4]{};  ///< By Operand.
  const void* data[4]{};

  void bind(const Arguments& arguments) {
    std::copy_n(arguments.inputs.begin(), output, data);
    data[output] = arguments.outputs[0];
  }

  template <class T>
  [[nodiscard]] __device__ T& at(Operand own, int token, int element) const {
    const int64_t (&s)[4] = strides[own];
    return static_cast<T*>(
        const_cast<void*>(data[own]))[blockIdx.x / heads * s[0] + blockIdx.x % heads * s[1] +
                                      token * s[2] + element * s[3]];
  }
};

template <class T>
__global__ void __launch_bounds__(threads) hidden_rows(const __grid_constant__ Params p) {
  __shared__ float sums[threads * width];
  __shared__ float means[threads];
  const auto thread = static_cast<int>(threadIdx.x);
  begin_kernel();
  bool hides = false;
  for (int token = thread; token < p.tokens; token += threads)
    hides |= p.at<std::uint8_t>(sees, token, 0) == 0;
  const bool in_place = p.data[input] == p.data[output];
  hides = __syncthreads_or(hides ? 1 : 0) != 0;
  if (!hides && in_place) return;

  // A thread keeps its elements, and moves down the rows.
  const int element = thread * width % p.size;
  const int row_step = threads * width / p.size;
  const int first_row = thread * width / p.size < row_step ? thread * width / p.size : INT32_MAX;
  Pack<float, width> own{};
#pragma unroll 8
  for (int slot = hides ? first_row : p.slots; slot < p.slots; slot += row_step) {
    const Pack<T, width> value = load_pack<width>(&p.at<T>(values, slot, element));
    for (int i = 0; i < width; ++i) own.values[i] += value[i];
  }
  store_pack(sums + thread * width, own);
  __syncthreads();
  float sum = 0;
#pragma unroll 8
  for (int row = thread < p.size ? 0 : row_step; row < row_step; ++row)
    sum += sums[row * p.size + thread];
  means[thread] = sum / static_cast<float>(p.slots);
  __syncthreads();
  Pack<T, width> mean;
  for (int i = 0; i < width; ++i) mean.set(i, means[element + i]);
#pragma unroll 4
  for (int token = first_row; token < p.tokens; token += row_step) {
    T* const to = &p.at<T>(output, token, element);
    if (p.at<std::uint8_t>(sees, token, 0) == 0) {
      store_pack(to, mean);
    } else if (!in_place) {
      store_pack(to, load_pack<width>(&p.at<T>(input, token, element)));
    }
  }
}

Support supports(const Case& problem) {
  const TensorDesc& result = problem.outputs[0];
  if (result.shape[3] > threads || result.shape[3] % width != 0 ||
      std::max(result.numel(), problem.inputs[values].numel()) >= 1 << 30 ||
      !has_vector_rows(problem.inputs[input]) || !has_vector_rows(problem.inputs[values])) {
    return Support::no(text("it takes heads of aligned vectors, up to {}", threads));
  }
  return Support::yes();
}

Prepared prepare(const Case& problem, const Choice& /*choice*/) {
  const TensorDesc& result = problem.outputs[0];
  const auto size = [](const TensorDesc& desc, int axis) {
    return static_cast<int>(desc.shape[axis]);
  };
  Params params{size(result, 1), size(result, 2), size(problem.inputs[values], 2), size(result, 3)};
  for (int own = input; own <= output; ++own) {
    for (int axis = 0; axis < 4; ++axis)
      params.strides[own][axis] =
          broadcast_stride(own == output ? result : problem.inputs[own], axis, 4);
  }
  const auto kernel = with_float_type(result.dtype, []<class T>(T) { return &hidden_rows<T>; });
  return prepared_launch<Params>(
      {kernel, blocks_for(result.shape[0] * result.shape[1], 1), threads, 0, params});
}

}  // namespace

void add_hidden_rows_kernel(KernelDefs& defs) {
  defs.push_back(own_kernel<Params>(
      "cuda.hidden_rows", ops::HiddenRows::name,
      {.priority = 0, .supports = supports, .prepare = prepare, .in_place = true}));
}

}  // namespace runner::cuda
