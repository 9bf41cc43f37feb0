#include <array>

#include "src/core/layout.h"
#include "src/kernels/common/inner_kernel.h"
#include "src/kernels/common/matmul_shape.h"
#include "src/kernels/cuda/primitives/divisor.cuh"
#include "src/kernels/cuda/primitives/launch.cuh"
#include "src/ops/fused/linear.h"

// cuda.gemm_unaligned: a 16-bit GEMM whose N is no multiple of 8, such as a vocabulary of 50,257.
// The rows of its output are misaligned, which sends cuBLASLt to a kernel several times slower.
//
// cuBLASLt computes the first N / 8 * 8 columns into scratch. Our kernel then spreads them over the
// output in aligned vectors, while its first blocks compute the last few columns, with a warp for
// each result. Many rows are done in several batches, which bounds the scratch.
namespace runner::cuda {
namespace {

using ops::At;
using Def = std::shared_ptr<const KernelDef>;

constexpr int threads = 256;
constexpr int width = 8;
constexpr int64_t batch_bytes = int64_t{128} << 20;
/// With fewer rows in a batch, reading the weight again would take longer than the arithmetic.
constexpr int64_t min_batch_rows = 512;

struct Params {
  int rows = 0;  ///< Of a batch.
  int columns = 0;
  int aligned_columns = 0;
  int k = 0;
  int64_t input_stride = 0;
  int64_t weight_stride = 0;
  unsigned tail_blocks = 0;
  Divisor row_vectors{};  ///< How many of the output's vectors the aligned columns can touch.
  int64_t first_row = 0;
  const void* input = nullptr;
  const void* weight = nullptr;
  const void* bias = nullptr;
  const void* products = nullptr;
  void* output = nullptr;
};

template <class T>
__device__ void compute_tail(const Params& p) {
  const int tail = p.columns - p.aligned_columns;
  const auto result = static_cast<int>(global_thread() / warp_size);
  if (result >= p.rows * tail) return;
  const int64_t row = p.first_row + result / tail;
  const int column = p.aligned_columns + result % tail;
  const T* input = static_cast<const T*>(p.input) + row * p.input_stride;
  const T* weight = static_cast<const T*>(p.weight) + column * p.weight_stride;
  const auto lane = static_cast<int>(threadIdx.x % warp_size);
  float sum = 0;
#pragma unroll 4
  for (int k = lane * width; k < p.k; k += warp_size * width) {
    const Pack<T, width> a = load_pack<width>(input + k);
    const Pack<T, width> b = load_pack<width>(weight + k);
#pragma unroll
    for (int e = 0; e < width; ++e) sum += a[e] * b[e];
  }
  sum = warp_reduce(sum, Sum{});
  if (p.bias != nullptr) sum += static_cast<float>(static_cast<const T*>(p.bias)[column]);
  if (lane == 0) static_cast<T*>(p.output)[row * p.columns + column] = static_cast<T>(sum);
}

__device__ void spread_products(const Params& p) {
  using Bits = std::uint16_t;
  const auto index = static_cast<int>((blockIdx.x - p.tail_blocks) * threads + threadIdx.x);
  const int row = p.row_vectors.divide(index);
  if (row >= p.rows) return;
  const int64_t start = (p.first_row + row) * p.columns;
  const int first = p.row_vectors.remainder(index) * width - static_cast<int>(start % width);
  const Bits* from = static_cast<const Bits*>(p.products) + int64_t{row} * p.aligned_columns;
  Bits* to = static_cast<Bits*>(p.output) + start;
  if (first < 0 || first + width > p.aligned_columns) {
    for (int i = max(first, 0); i < min(first + width, p.aligned_columns); ++i) to[i] = from[i];
    return;
  }
  const auto pair = [&](int e) { return from[first + e] | unsigned{from[first + e + 1]} << 16U; };
  *reinterpret_cast<uint4*>(to + first) = {pair(0), pair(2), pair(4), pair(6)};
}

template <class T>
__global__ void __launch_bounds__(threads) finish_unaligned(const __grid_constant__ Params p) {
  begin_kernel();
  if (blockIdx.x < p.tail_blocks) {
    compute_tail<T>(p);
  } else {
    spread_products(p);
  }
}

/// One batch of rows. All have the same size, so the last may repeat a few rows of the one before.
struct Batch {
  explicit Batch(const Case& problem) : shape(problem) {
    const DType dtype = problem.inputs[0].dtype;
    const int64_t columns = shape.columns / width * width;
    const int64_t most_rows = std::max(min_batch_rows, batch_bytes / (2 * columns));
    const int64_t rows = divide_up(shape.rows, divide_up(shape.rows, most_rows));
    const TensorDesc products(dtype, {rows, columns});
    std::vector<TensorDesc> operands{canonical({dtype, {rows, shape.k}, {shape.a_row, 1}}),
                                     {dtype, {columns, shape.k}, {shape.b_column, 1}}};
    if (problem.has(At::bias)) operands.emplace_back(dtype, Shape{columns});
    product_bytes = round_up<std::size_t>(products.bytes(), scratch_alignment);
    multiply = inner_case(problem, ops::Linear{}, operands, products, product_bytes);
  }

  MatmulShape shape;
  Case multiply;
  std::size_t product_bytes = 0;
};

struct Ready {
  InnerKernel multiply;
  Launcher<Params> finish;
  int64_t all_rows;
  std::size_t product_bytes;
};

Support supports(const Case& problem) {
  if (problem.op.region) return Support::no("it interprets no activation steps");
  const auto fused = problem.op.as<ops::FusedLinear>();
  if (fused.activation != Activation::none || fused.gate || fused.norm_eps ||
      problem.has(At::residual) || problem.has(At::scales)) {
    return Support::no("it has no such fusion");
  }
  const MatmulShape shape(problem);
  const Case::Input& weight = problem.inputs[At::weight];
  constexpr int64_t most = 1 << 24;
  if (weight.dtype == DType::f32 || weight.rank() != 2 || shape.columns < width ||
      shape.columns % width == 0 || shape.k == 0 || shape.k % width != 0 ||
      std::max(shape.columns, shape.k) > most) {
    return Support::no("it is for 16 bits, where K is a multiple of 8 and N is not");
  }
  const auto has_aligned_rows = [&](const TensorDesc& desc, int64_t k_stride, int64_t stride) {
    return desc.alignment == max_alignment && k_stride == 1 && stride >= shape.k &&
           stride % width == 0;
  };
  if (!has_aligned_rows(weight, shape.b_k, shape.b_column)) {
    if (!weight.constant) return Support::no("it takes a weight of aligned rows along K");
    return Support::after_copy_of(At::weight, is_matmul(problem) ? Shape{1, 0} : Shape{});
  }
  if (shape.batch.count > 1 || !has_aligned_rows(problem.inputs[At::input], shape.a_k,
                                                 shape.rows == 1 ? shape.k : shape.a_row)) {
    return Support::after_copy_of(At::input);
  }
  if (problem.has(At::bias) && !is_plain(problem.inputs[At::bias]))
    return Support::after_copy_of(At::bias);
  const double multiply_adds =
      static_cast<double>(std::max<int64_t>(shape.rows, 64)) * shape.columns * shape.k;
  return shape.columns < 64 || multiply_adds < 0x1p24 ? Support::reluctantly() : Support::yes();
}

Prepared prepare(const Def& gemm, const Case& problem, const Choice& choice) {
  const Batch batch(problem);
  const MatmulShape& shape = batch.shape;
  const Shape& products = batch.multiply.outputs[0].shape;
  const int64_t row_vectors = products[1] / width + 1;
  const Params params{
      .rows = static_cast<int>(products[0]),
      .columns = static_cast<int>(shape.columns),
      .aligned_columns = static_cast<int>(products[1]),
      .k = static_cast<int>(shape.k),
      .input_stride = shape.a_row,
      .weight_stride = shape.b_column,
      .tail_blocks = blocks_for(products[0] * (shape.columns % width), threads / warp_size),
      .row_vectors = Divisor(row_vectors)};
  const Ready ready{
      {gemm, batch.multiply, choice},
      {problem.inputs[0].dtype == DType::f16 ? finish_unaligned<__half>
                                             : finish_unaligned<__nv_bfloat16>,
       params.tail_blocks + blocks_for(products[0] * row_vectors, threads), threads, 0, params},
      shape.rows,
      batch.product_bytes};
  ready.finish.load();
  return Prepared::of(ready, ready.product_bytes + ready.multiply.scratch_bytes());
}

void launch(const Arguments& arguments, Stream stream) {
  const auto& [multiply, finish, all_rows, product_bytes] = arguments.data<Ready>();
  Params p = finish.params;
  p.input = arguments.inputs[At::input];
  p.weight = arguments.inputs[At::weight];
  p.bias = arguments.input<void>(At::bias);
  p.products = arguments.scratch;
  p.output = arguments.outputs[0];
  for (int64_t row = 0; row < all_rows; row += p.rows) {
    p.first_row = std::min(row, all_rows - p.rows);
    const std::array<const void*, 3> operands{
        static_cast<const std::uint16_t*>(p.input) + p.first_row * p.input_stride, p.weight,
        p.bias};
    multiply.launch(arguments, operands, arguments.scratch, stream,
                    static_cast<char*>(arguments.scratch) + product_bytes);
    finish.launch(p, arguments.dependent, stream);
  }
}

}  // namespace

void add_unaligned_gemm_kernel(KernelDefs& defs) {
  const Def gemm = kernel_among(defs, ops::Linear::name, "cublaslt.matmul");
  for (const auto op :
       {ops::Linear::name, ops::FusedLinear::name, ops::Matmul::name, ops::FusedMatmul::name}) {
    defs.push_back(
        {.name = "cuda.gemm_unaligned",
         .op = std::string(op),
         .priority = 12,
         .supports = supports,
         .choices = [gemm](
                        const Case& problem,
                        std::size_t most) { return gemm->choices(Batch(problem).multiply, most); },
         .prepare = [gemm](const Case& problem,
                           const Choice& choice) { return prepare(gemm, problem, choice); },
         .launch = launch,
         .dependent_launch = true});
  }
}

}  // namespace runner::cuda
