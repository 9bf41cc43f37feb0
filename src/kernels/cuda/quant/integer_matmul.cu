#include "runner/ops/integer_matmul.h"
#include "src/kernels/common/integer_matmul.h"
#include "src/kernels/cuda/primitives/launch.cuh"

// cuda.integer_matmul: bytes on tensor cores, with exact i32 sums.
//
// - Tiles: a warp takes 32 x 32 results, and the four warps of a block a square of those.
// - Pipeline: none. A lane loads 16 bytes of K from each of its rows straight into fragments, which
//   permutes K alike in both operands. The L1 cache serves the neighbouring warps.
namespace runner::cuda {
namespace {

constexpr int threads = 4 * warp_size;
constexpr int warp_tile = 32;
constexpr int block_tile = 2 * warp_tile;

struct Params {
  MatmulShape shape;
  bool has_vectors = false;
  const std::uint8_t* a = nullptr;
  const std::uint8_t* b = nullptr;
  int* output = nullptr;

  void bind(const Arguments& arguments) {
    a = arguments.input<std::uint8_t>(0);
    b = arguments.input<std::uint8_t>(1);
    output = arguments.output<int>(0);
  }
};

template <bool a_signed, bool b_signed>
__device__ void integer_mma(int (&c)[4], uint2 upper, uint2 lower, uint2 b) {
#define RUNNER_MMA(types)                                                    \
  asm("mma.sync.aligned.m16n8k32.row.col.s32." types                         \
      ".s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])                       \
      : "r"(upper.x), "r"(lower.x), "r"(upper.y), "r"(lower.y), "r"(b.x), "r"(b.y))
  if constexpr (a_signed && b_signed) RUNNER_MMA("s8.s8");
  if constexpr (a_signed && !b_signed) RUNNER_MMA("s8.u8");
  if constexpr (!a_signed && b_signed) RUNNER_MMA("u8.s8");
  if constexpr (!a_signed && !b_signed) RUNNER_MMA("u8.u8");
#undef RUNNER_MMA
}

/// 16 bytes of a row from `k` on, with zeros beyond its end.
__device__ uint4 load_part(const Params& p, const std::uint8_t* row, int64_t k) {
  if (p.has_vectors) return k < p.shape.k ? *reinterpret_cast<const uint4*>(row + k) : uint4{};
  unsigned words[4]{};
#pragma unroll
  for (int i = 0; i < vector_bytes; ++i) {
    if (k + i < p.shape.k) words[i / 4] |= unsigned{row[k + i]} << (i % 4 * 8U);
  }
  return {words[0], words[1], words[2], words[3]};
}

template <bool a_signed, bool b_signed>
__global__ void __launch_bounds__(threads) integer_matmul(const __grid_constant__ Params p) {
  const MatmulShape& shape = p.shape;
  const int warp = static_cast<int>(threadIdx.x) / warp_size;
  const int g = static_cast<int>(threadIdx.x) % warp_size / 4;
  const int t = static_cast<int>(threadIdx.x) % 4;
  const int64_t across = divide_up<int64_t>(shape.columns, block_tile);
  const int64_t down = divide_up<int64_t>(shape.rows, block_tile);
  begin_kernel();
  for (int64_t tile = blockIdx.x; tile < shape.batch.count * down * across; tile += gridDim.x) {
    const auto at = shape.batch.offsets(tile / across / down);
    const int64_t row = tile / across % down * block_tile + warp / 2 * warp_tile;
    const int64_t column = tile % across * block_tile + warp % 2 * warp_tile;
    if (row >= shape.rows || column >= shape.columns) continue;
    int sums[2][4][4]{};
    for (int64_t k = 0; k < shape.k; k += 4 * vector_bytes) {
      uint4 a[4];
      uint4 b[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        a[i] = load_part(p, p.a + at[1] + min(row + 8 * i + g, shape.rows - 1) * shape.a_row,
                         k + t * vector_bytes);
        b[i] =
            load_part(p, p.b + at[2] + min(column + 8 * i + g, shape.columns - 1) * shape.b_column,
                      k + t * vector_bytes);
      }
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const uint4 upper = a[i / 4 * 2];
        const uint4 lower = a[i / 4 * 2 + 1];
        const uint4 own = b[i % 4];
        integer_mma<a_signed, b_signed>(sums[i / 4][i % 4], {upper.x, upper.y}, {lower.x, lower.y},
                                        {own.x, own.y});
        integer_mma<a_signed, b_signed>(sums[i / 4][i % 4], {upper.z, upper.w}, {lower.z, lower.w},
                                        {own.z, own.w});
      }
    }
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      const int64_t own_row = row + i / 16 * 16 + i % 4 / 2 * 8 + g;
      const int64_t own_column = column + i / 4 % 4 * 8 + 2 * t + i % 2;
      if (own_row < shape.rows && own_column < shape.columns)
        p.output[at[0] + own_row * shape.columns + own_column] = sums[i / 16][i / 4 % 4][i % 4];
    }
  }
}

Prepared prepare(const Case& problem, const Choice& /*choice*/) {
  const MatmulShape shape(problem);
  bool has_vectors = shape.k % vector_bytes == 0;
  for (const TensorDesc& input : problem.inputs) {
    has_vectors = has_vectors && input.alignment >= vector_bytes;
    for (std::size_t axis = 0; axis < input.rank(); ++axis) {
      const bool is_k = axis + (&input == problem.inputs.data() ? 1 : 2) == input.rank();
      has_vectors = has_vectors &&
                    (is_k || input.shape[axis] == 1 || input.strides[axis] % vector_bytes == 0);
    }
  }
  const bool a_signed = problem.inputs[0].dtype == DType::i8;
  const auto kernel = problem.inputs[1].dtype == DType::i8
                          ? (a_signed ? integer_matmul<true, true> : integer_matmul<false, true>)
                          : (a_signed ? integer_matmul<true, false> : integer_matmul<false, false>);
  const int64_t tiles = shape.batch.count * divide_up<int64_t>(shape.rows, block_tile) *
                        divide_up<int64_t>(shape.columns, block_tile);
  return prepared_launch<Params>({kernel, blocks_for(tiles, 1), threads, 0, {shape, has_vectors}});
}

}  // namespace

void add_integer_matmul_kernel(KernelDefs& defs) {
  defs.push_back(
      own_kernel<Params>("cuda.integer_matmul", ops::IntegerMatmul::name,
                         {.priority = 0, .supports = with_k_innermost, .prepare = prepare}));
}

}  // namespace runner::cuda
