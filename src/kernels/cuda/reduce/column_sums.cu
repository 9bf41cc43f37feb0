#include <bit>

#include "runner/ops/vision.h"
#include "src/kernels/common/addressing.h"
#include "src/kernels/cuda/primitives/any_dtype.cuh"
#include "src/kernels/cuda/primitives/launch.cuh"

// cuda.column_sums: a sum or a mean that keeps the innermost axis, such as the global average pool
// of a channels-last image, or a mean over tokens.
//
// A block takes up to 8 vectors of columns of one matrix, and its other threads stride over the
// rows. If that gives too few blocks, the rows are split, and a second launch of the same kernel
// adds up the f32 partial sums in the scratch.
namespace runner::cuda {
namespace {

constexpr int threads = 256;
constexpr int warps = threads / warp_size;
constexpr int max_tile_packs = 8;
constexpr int unroll = 4;

/// The input is [matrices, rows, columns], and the output [matrices, splits, columns].
struct Params {
  int64_t matrices = 1;
  int64_t matrix_stride = 0;
  int64_t rows = 0;
  int64_t row_stride = 0;
  int64_t columns = 0;
  int tile_packs = 1;  ///< A power of two.
  unsigned tiles = 1;
  unsigned splits = 1;
  float divisor = 1;
  DType output_dtype{};
  const void* input = nullptr;
  void* output = nullptr;
};

template <class T>
__global__ void __launch_bounds__(threads) column_sums(const __grid_constant__ Params p) {
  constexpr int width = vector_width<T>;
  __shared__ float per_warp[warps][max_tile_packs * width];
  const auto thread = static_cast<int>(threadIdx.x);
  const int lanes = threads / p.tile_packs;
  const int64_t first_column = int64_t{blockIdx.x % p.tiles} * p.tile_packs * width;
  const unsigned part = blockIdx.x / p.tiles;
  const int64_t column = first_column + thread % p.tile_packs * width;
  const T* input = static_cast<const T*>(p.input) + part / p.splits * p.matrix_stride + column;
  const int64_t step = int64_t{p.splits} * lanes;
  const int64_t rows = column < p.columns ? p.rows : 0;
  begin_kernel();

  float sums[width]{};
  for (int64_t row = part % p.splits * lanes + thread / p.tile_packs; row < rows;
       row += unroll * step) {
    Pack<T, width> packs[unroll];
#pragma unroll
    for (int u = 0; u < unroll; ++u) {
      if (row + u * step < rows)
        packs[u] = load_pack<width>(input + (row + u * step) * p.row_stride);
    }
#pragma unroll
    for (int i = 0; i < unroll * width; ++i) {
      if (row + i / width * step < rows) sums[i % width] += packs[i / width][i % width];
    }
  }
  for (int distance = p.tile_packs; distance < warp_size; distance *= 2) {
#pragma unroll
    for (float& sum : sums) sum += __shfl_xor_sync(all_lanes, sum, distance);
  }
  if (thread % warp_size < p.tile_packs) {
#pragma unroll
    for (int e = 0; e < width; ++e)
      per_warp[thread / warp_size][thread % warp_size * width + e] = sums[e];
  }
  __syncthreads();
  if (thread >= p.tile_packs * width || first_column + thread >= p.columns) return;
  float sum = 0;
  for (const auto& own : per_warp) sum += own[thread];
  store_any(p.output, p.output_dtype, part * p.columns + first_column + thread, sum / p.divisor);
}

/// A pool to one pixel is a mean over the last two axes.
Reduction reduction_of(Case problem) {
  if (problem.op.name == ops::AdaptiveAvgPool2d::name)
    problem.op = ops::Mean{std::vector<int64_t>{-2, -1}};
  return Reduction(problem);
}

int64_t width_of(DType dtype) { return static_cast<int64_t>(vector_bytes / size_of(dtype)); }

Support supports(const Case& problem) {
  const TensorDesc& input = problem.inputs[0];
  const Reduction shape = reduction_of(problem);
  const int64_t width = width_of(input.dtype);
  if (!is_floating(input.dtype) || input.dtype == DType::f8e4m3 || shape.reduced.count < 2 ||
      shape.kept.count != problem.outputs[0].numel() || shape.kept.count >= 1 << 30) {
    return Support::no("it adds up whole axes of f32, f16 or bf16");
  }
  if (input.alignment < vector_bytes || shape.reduced.rank > 1 || shape.kept.rank > 2 ||
      shape.kept.inner_strides()[0] != 1 || shape.kept.inner_size() % width != 0 ||
      shape.reduced.inner_strides()[0] % width != 0 ||
      (shape.kept.rank == 2 && shape.kept.strides[0][0] % width != 0)) {
    return Support::no("it keeps an innermost axis of aligned vectors");
  }
  // With few rows, most threads of a block would have none.
  return shape.reduced.count < 16 ? Support::reluctantly() : Support::yes();
}

Launcher<Params> launcher_for(DType dtype, Params p) {
  const int64_t packs = p.columns / width_of(dtype);
  p.tile_packs =
      static_cast<int>(std::bit_ceil<std::uint64_t>(std::min<int64_t>(packs, max_tile_packs)));
  p.tiles = blocks_for(packs, p.tile_packs);
  return {with_float_type(dtype, []<class T>(T) { return &column_sums<T>; }),
          blocks_for(p.matrices * p.splits * p.tiles, 1), threads, 0, p};
}

struct Ready {
  Launcher<Params> first;
  Launcher<Params> second{};  ///< Only if the rows are split.
};

Prepared prepare(const Case& problem, const Choice& /*choice*/) {
  const Reduction shape = reduction_of(problem);
  const DType dtype = problem.inputs[0].dtype;
  const Params whole{
      .matrices = shape.kept.count / shape.kept.inner_size(),
      .matrix_stride = shape.kept.rank == 2 ? shape.kept.strides[0][0] : 0,
      .rows = shape.reduced.count,
      .row_stride = shape.reduced.inner_strides()[0],
      .columns = shape.kept.inner_size(),
      .divisor = shape.kind == Reduction::Kind::mean ? static_cast<float>(shape.reduced.count) : 1,
      .output_dtype = problem.outputs[0].dtype};
  const Launcher<Params> alone = launcher_for(dtype, whole);
  alone.load();
  // A second launch costs about as much as 32 loads for each thread.
  const int64_t loads = whole.rows * alone.params.tile_packs / threads;
  const int64_t splits =
      std::min<int64_t>(loads / (2 * unroll), 4 * problem.gpu->multiprocessors / alone.blocks);
  if (loads <= 32 || splits < 2) return Prepared::of(Ready{alone});

  Params partial = whole;
  partial.splits = static_cast<unsigned>(splits);
  partial.divisor = 1;
  partial.output_dtype = DType::f32;
  Params total = whole;
  total.matrix_stride = splits * whole.columns;
  total.rows = splits;
  total.row_stride = whole.columns;
  const Ready ready{launcher_for(dtype, partial), launcher_for(DType::f32, total)};
  ready.second.load();
  return Prepared::of(ready, shape.kept.count * splits * sizeof(float));
}

void launch(const Arguments& arguments, Stream stream) {
  const auto run = [&](const Launcher<Params>& launcher, const void* input, void* output) {
    Params params = launcher.params;
    params.input = input;
    params.output = output;
    launcher.launch(params, arguments.dependent, stream);
  };
  const auto& [first, second] = arguments.data<Ready>();
  if (second.kernel == nullptr) return run(first, arguments.inputs[0], arguments.outputs[0]);
  run(first, arguments.inputs[0], arguments.scratch);
  run(second, arguments.scratch, arguments.outputs[0]);
}

}  // namespace

void add_column_sum_kernel(KernelDefs& defs) {
  for (const auto op : {ops::Sum::name, ops::Mean::name, ops::AdaptiveAvgPool2d::name}) {
    defs.push_back({.name = "cuda.column_sums",
                    .op = std::string(op),
                    .priority = 10,
                    .supports = supports,
                    .prepare = prepare,
                    .launch = launch,
                    .dependent_launch = true});
  }
}

}  // namespace runner::cuda
