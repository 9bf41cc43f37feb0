// cuda.gemm_rescaled: `scaled_linear` on the fp8 tensor cores of sm_89, sm_100 and sm_120, where
// cuBLASLt has no scales for rows and columns. cuBLASLt writes plain sums in f32 into the scratch,
// for a batch of rows at a time, and a second kernel applies the scales and the bias.
#include "runner/ops/quantized.h"
#include "src/kernels/common/inner_kernel.h"
#include "src/kernels/cuda/gemm/cublaslt_problem.h"
#include "src/kernels/cuda/primitives/divisor.cuh"
#include "src/kernels/cuda/primitives/launch.cuh"

namespace runner::cuda {
namespace {

constexpr int threads = 256;
constexpr int width = 8;
/// The sums of one batch should stay in the L2 cache.
constexpr int64_t most_sum_bytes = 32 << 20;

struct Params {
  int packs = 0;
  Divisor row_packs{};
  const float* sums = nullptr;
  const float* row_scales = nullptr;
  const float* column_scales = nullptr;
  const void* bias = nullptr;
  void* output = nullptr;
};

template <class T>
__global__ void __launch_bounds__(threads) rescale(const __grid_constant__ Params p) {
  const auto index = static_cast<int>(global_thread());
  begin_kernel();
  if (index >= p.packs) return;
  const int column = p.row_packs.remainder(index) * width;
  const auto sums = load_pack<width>(p.sums + int64_t{index} * width);
  const auto scales = load_pack<width>(p.column_scales + column);
  const auto bias = p.bias != nullptr ? load_pack<width>(static_cast<const T*>(p.bias) + column)
                                      : Pack<T, width>{};
  const float row_scale = p.row_scales[p.row_packs.divide(index)];
  Pack<T, width> result;
#pragma unroll
  for (int e = 0; e < width; ++e) result.set(e, sums[e] * (row_scale * scales[e]) + bias[e]);
  store_pack(static_cast<T*>(p.output) + int64_t{index} * width, result);
}

/// The GEMM of one batch of rows. The last batch moves back, to end with the last row.
struct Batch {
  explicit Batch(const Case& problem) : shape(problem) {
    const int64_t row_bytes = shape.columns * int64_t{sizeof(float)};
    const auto room =
        static_cast<int64_t>(std::min<std::size_t>(most_sum_bytes, problem.scratch_limit));
    rows = divide_up(shape.rows, divide_up(shape.rows, std::max<int64_t>(room / row_bytes, 1)));
    sum_bytes = round_up<std::size_t>(rows * row_bytes, scratch_alignment);
    multiply = inner_case(problem, problem.op,
                          {TensorDesc(DType::f8e4m3, {rows, shape.k}), problem.inputs[1]},
                          TensorDesc(DType::f32, {rows, shape.columns}), sum_bytes);
  }

  MatmulShape shape;
  int64_t rows;
  std::size_t sum_bytes;
  Case multiply;
};

struct Ready {
  InnerKernel multiply;
  Launcher<Params> scaling;
  MatmulShape shape;
  int64_t batch_rows;
  std::size_t sum_bytes;
};

Support supports(const Case& problem) {
  const MatmulShape shape(problem);
  if (shape.k == 0 || std::max(shape.columns, shape.k) > 1 << 24)
    return Support::no("a size is 0, or too large");
  return cublas::supports_fp8_operands(problem);
}

Prepared prepare(const std::shared_ptr<const KernelDef>& gemm, const Case& problem,
                 const Choice& choice) {
  const Batch batch(problem);
  const int64_t row_packs = batch.shape.columns / width;
  const Params params{static_cast<int>(batch.rows * row_packs), Divisor(row_packs)};
  const Ready ready{
      {gemm, batch.multiply, choice},
      {with_half_type(problem.outputs[0].dtype, []<class T>(T) { return &rescale<T>; }),
       blocks_for(params.packs, threads), threads, 0, params},
      batch.shape,
      batch.rows,
      batch.sum_bytes};
  ready.scaling.load();
  return Prepared::of(ready, ready.sum_bytes + ready.multiply.scratch_bytes());
}

void launch(const Arguments& arguments, Stream stream) {
  const auto& [multiply, scaling, shape, batch_rows, sum_bytes] = arguments.data<Ready>();
  Params p = scaling.params;
  p.sums = static_cast<const float*>(arguments.scratch);
  p.column_scales = arguments.input<float>(3);
  p.bias = arguments.input<void>(4);
  for (int64_t row = 0; row < shape.rows; row += batch_rows) {
    const int64_t first = std::min(row, shape.rows - batch_rows);
    const std::array<const void*, 2> operands{arguments.input<char>(0) + first * shape.k,
                                              arguments.inputs[1]};
    multiply.launch(arguments, operands, arguments.scratch, stream,
                    static_cast<char*>(arguments.scratch) + sum_bytes);
    p.row_scales = arguments.input<float>(2) + first;
    p.output = arguments.output<std::uint16_t>(0) + first * shape.columns;
    scaling.launch(p, arguments.dependent, stream);
  }
}

}  // namespace

void add_rescaled_gemm_kernel(KernelDefs& defs) {
  const auto gemm = kernel_among(defs, ops::ScaledLinear::name, "cublaslt.matmul");
  defs.push_back(
      {.name = "cuda.gemm_rescaled",
       .op = std::string(ops::ScaledLinear::name),
       .priority = 5,
       .supports = supports,
       .choices = [gemm](const Case& problem,
                         std::size_t most) { return gemm->choices(Batch(problem).multiply, most); },
       .prepare = [gemm](const Case& problem,
                         const Choice& choice) { return prepare(gemm, problem, choice); },
       .launch = launch,
       .dependent_launch = true});
}

}  // namespace runner::cuda
