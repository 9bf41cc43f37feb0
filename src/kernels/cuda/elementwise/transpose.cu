#include "src/base/loop.h"
#include "src/kernels/cuda/primitives/launch.cuh"
#include "src/ops/fused/private_ops.h"

// cuda.transpose: a copy whose source and target have different innermost axes, such as one from
// NCHW to NHWC. A block moves a tile of 64 x 64 elements through shared memory, so that both its
// loads and its stores are coalesced.
namespace runner::cuda {
namespace {

constexpr int tile = 64;
constexpr int threads = 256;
constexpr int per_thread = tile * tile / threads;
constexpr int64_t min_side = 16;

/// Each matrix is read along its rows and written along its columns.
struct Params {
  Loop<2> matrices;  ///< Over the output and the input.
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t input_row_stride = 0;
  int64_t output_column_stride = 0;
  unsigned row_tiles = 0;
  unsigned column_tiles = 0;
  const void* input = nullptr;
  void* output = nullptr;

  explicit Params(const Case& problem) {
    const Loop<2> loop = broadcast_loop<2>({problem.outputs.data(), problem.inputs.data()});
    if (loop.inner_strides()[0] != 1 || loop.inner_strides()[1] <= 1) return;
    rows = loop.inner_size();
    input_row_stride = loop.inner_strides()[1];
    matrices.push(1, {});
    for (int axis = 0; axis + 1 < loop.rank; ++axis) {
      if (loop.strides[axis][1] == 1 && columns == 0) {
        columns = loop.sizes[axis];
        output_column_stride = loop.strides[axis][0];
      } else {
        matrices.push(loop.sizes[axis], loop.strides[axis]);
      }
    }
    row_tiles = blocks_for(rows, tile);
    column_tiles = blocks_for(columns, tile);
  }

  void bind(const Arguments& arguments) {
    input = arguments.inputs[0];
    output = arguments.outputs[0];
  }
};

template <class Bits>
__global__ void __launch_bounds__(threads) transpose(const __grid_constant__ Params p) {
  // A row is an odd number of words, so a column lies in all banks.
  __shared__ Bits elements[tile][tile + (sizeof(Bits) < 4 ? 4 / sizeof(Bits) : 1)];
  const int64_t first_row = int64_t{blockIdx.x % p.row_tiles} * tile;
  const int64_t first_column = int64_t{blockIdx.x / p.row_tiles % p.column_tiles} * tile;
  const auto [to, from] = p.matrices.offsets(blockIdx.x / p.row_tiles / p.column_tiles);
  const auto rows = static_cast<int>(min(p.rows - first_row, int64_t{tile}));
  const auto columns = static_cast<int>(min(p.columns - first_column, int64_t{tile}));
  const auto inner = static_cast<int>(threadIdx.x % tile);
  const auto outer = [](int i) {
    return i * (threads / tile) + static_cast<int>(threadIdx.x / tile);
  };
  const Bits* input =
      static_cast<const Bits*>(p.input) + from + first_row * p.input_row_stride + first_column;
  Bits* output =
      static_cast<Bits*>(p.output) + to + first_column * p.output_column_stride + first_row;
  begin_kernel();

  Bits loaded[per_thread]{};
#pragma unroll
  for (int i = 0; i < per_thread; ++i) {
    if (outer(i) < rows && inner < columns)
      loaded[i] = input[outer(i) * p.input_row_stride + inner];
  }
#pragma unroll
  for (int i = 0; i < per_thread; ++i) elements[outer(i)][inner] = loaded[i];
  __syncthreads();
#pragma unroll
  for (int i = 0; i < per_thread; ++i) {
    if (outer(i) < columns && inner < rows)
      output[outer(i) * p.output_column_stride + inner] = elements[inner][outer(i)];
  }
}

Support supports(const Case& problem) {
  const Params p(problem);
  if (problem.inputs[0].dtype != problem.outputs[0].dtype ||
      std::min(p.rows, p.columns) < min_side ||
      problem.outputs[0].numel() / (min_side * min_side) >= INT32_MAX) {
    return Support::no("it swaps two innermost axes of at least 16 elements");
  }
  return Support::yes();
}

Prepared prepare(const Case& problem, const Choice& /*choice*/) {
  const Params p(problem);
  const std::size_t bytes = size_of(problem.inputs[0].dtype);
  return prepared_launch<Params>({bytes == 1   ? transpose<std::uint8_t>
                                  : bytes == 2 ? transpose<std::uint16_t>
                                  : bytes == 4 ? transpose<std::uint32_t>
                                               : transpose<std::uint64_t>,
                                  blocks_for(p.matrices.count * p.row_tiles * p.column_tiles, 1),
                                  threads, 0, p});
}

}  // namespace

void add_transpose_kernel(KernelDefs& defs) {
  defs.push_back(own_kernel<Params>("cuda.transpose", ops::Relayout::name,
                                    {.priority = 10, .supports = supports, .prepare = prepare}));
}

}  // namespace runner::cuda
