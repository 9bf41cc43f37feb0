// linear for up to some hundreds of rows, where the time is that of reading the weight and of
// starting and ending. A block takes 64 rows and a few columns, and the blocks of a cluster share
// the depth. It uses under half of a multiprocessor, so that the next product's block fits beside
// it and fills its stages with weights meanwhile.
#include "src/kernels/cuda/gemm/sm90/operands.cuh"

namespace runner::cuda::hopper {
namespace {

/// A group that multiplies, and a warp to feed it each operand. All of them finish the results.
constexpr int threads = 2 * group_threads;
constexpr int most_shared_bytes = 111 << 10;
/// Pairs that a thread finishes at a time.
constexpr int width = 4;

struct Params : Product {
  using Product::Product;
  Divisor row_tiles{};
  Divisor share{};  ///< The rows of a tile that each block of a cluster finishes.
};

/// Floats from one row of sums to the next, which keeps the rows in different banks.
__host__ __device__ constexpr int sums_stride(int columns) { return columns + 8; }

/// One block's part of the product.
template <int columns>
struct Block {
  __device__ Block(const Params& params, const void* shared)
      : p(params), tiles(first_tile(shared)) {
    const int tile = p.cluster.divide(static_cast<int>(blockIdx.x));
    rank = static_cast<int>(blockIdx.x) - tile * p.cluster;
    first_row = p.row_tiles.remainder(tile) * group_rows;
    first_pair = p.row_tiles.divide(tile) * (columns / 2);
    rows = p.rows_from(first_row);
    first_step = p.cluster.divide(p.steps * rank);
    end_step = p.cluster.divide(p.steps * (rank + 1));
    input_bytes = p.box_rows * row_bytes;
    stage_bytes = input_bytes + columns * row_bytes;
  }

  /// The first lap needs no other kernel's results.
  __device__ void feed_weight() const {
    Turn turn;
    for (int step = first_step; step < end_step; ++step, turn.advance(p.stages)) {
      if (step == first_step + p.stages) begin_kernel();
      ring.wait_until_free(turn);
      if (!is_elected()) continue;
      ring.expect(turn.stage, columns * row_bytes);
#pragma unroll 1
      for (int own = 0; own < columns; own += p.piece) {
        copy_box(tiles + turn.stage * stage_bytes + input_bytes + own * row_bytes,
                 ring.full(turn.stage), p.weight_map, step * tile_depth,
                 p.weight_row(first_pair, columns / 2, own));
      }
    }
  }

  __device__ void feed_input() const {
    Turn turn;
    for (int step = first_step; step < end_step; ++step, turn.advance(p.stages)) {
      ring.wait_until_free(turn);
      if (!is_elected()) continue;
      ring.expect(turn.stage, rows * row_bytes);
      copy_box(tiles + turn.stage * stage_bytes, ring.full(turn.stage), p.input_map(rows),
               step * tile_depth, first_row);
    }
  }

  /// Rows beyond those that were copied read whatever lies there, and their sums are not used.
  template <class T>
  __device__ void multiply_into(float (&sums)[columns / 2]) const {
    Turn turn;
#pragma unroll 1
    for (int step = first_step, previous = 0; step < end_step; ++step, turn.advance(p.stages)) {
      const std::uint64_t a = swizzled_operand(tiles + turn.stage * stage_bytes);
      const std::uint64_t b = swizzled_operand(tiles + turn.stage * stage_bytes + input_bytes);
      ring.wait_until_full(turn);
      begin_products();
#pragma unroll
      for (int k = 0; k < 4; ++k)
        warpgroup_mma<T>(sums, a + 2 * k, b + 2 * k, k > 0 || step > first_step);
      commit_products();
      wait_for_products<1>();
      if (step > first_step && threadIdx.x == 0) ring.release(previous);
      previous = turn.stage;
    }
    wait_for_products<0>();
    pin(sums);
  }

  /// Hands each row's sums to the block that finishes it.
  __device__ void send(const float (&sums)[columns / 2], float* partials,
                       const Inbox& inbox) const {
    const auto thread = static_cast<int>(threadIdx.x);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int own = thread / warp_size * 16 + thread % warp_size / 4 + 8 * half;
      if (own >= rows) continue;
      const int owner = p.share.divide(own);
      float* const to =
          partials + (own + (rank - owner) * p.share) * sums_stride(columns) + thread % 4 * 2;
      if (p.cluster == 1) {
#pragma unroll
        for (int j = 0; j < columns / 8; ++j)
          *reinterpret_cast<float2*>(to + 8 * j) = {sums[4 * j + 2 * half],
                                                    sums[4 * j + 2 * half + 1]};
      } else {
        const unsigned remote = inbox.of_block(owner);
        const auto offset = static_cast<int>(shared_address(to) - shared_address(&inbox));
#pragma unroll
        for (int j = 0; j < columns / 8; ++j)
          Inbox::send(remote, offset + 8 * j * int{sizeof(float)},
                      float2{sums[4 * j + 2 * half], sums[4 * j + 2 * half + 1]});
      }
    }
  }

  const Params& p;
  Ring ring;
  unsigned tiles;
  int rank, first_row, first_pair, rows, first_step, end_step, input_bytes, stage_bytes;
};

template <class T, int columns>
__global__ void __launch_bounds__(threads, 2) narrow_product(const __grid_constant__ Params p) {
  constexpr int pairs = columns / 2;
  __shared__ Inbox inbox;
  extern __shared__ float4 shared[];
  const Block<columns> block(p, shared);
  const Epilogue& epilogue = p.epilogue;
  const int warp = uniform_warp();
  const int own_rows = max(0, min(block.rows - block.rank * p.share, p.share));
  // [block of the cluster, share, stride]. Without a cluster it takes the place of the stages.
  float* const partials = reinterpret_cast<float*>(shared) +
                          (p.cluster == 1 ? 0 : (p.stages * block.stage_bytes + swizzle_bytes) / 4);
  if (threadIdx.x == group_threads) {
    prefetch_map(p.weight_map);
    prefetch_map(p.input_map(block.rows));
    block.ring.open(p.stages, 2, 1);
  }
  __syncthreads();
  if (p.cluster > 1) inbox.open(own_rows * columns * p.cluster * static_cast<int>(sizeof(float)));

  // To finish, a thread keeps its columns and goes down the rows.
  constexpr int row_threads = pairs / width;
  const int pair = static_cast<int>(threadIdx.x) % row_threads * width;
  const int column = epilogue.first_column(block.first_pair + pair);
  const int end_row = column < epilogue.columns ? own_rows : 0;
  const int row_offset = block.first_row + block.rank * p.share;
  int row = static_cast<int>(threadIdx.x) / row_threads;
  if (warp == 7) {
    if (!p.constant_weight) wait_for_previous_kernel();
    block.feed_weight();
  }
  begin_kernel();
  if (warp == 6) block.feed_input();
  Epilogue::Operands<T, width> operands{};
  if (row < end_row) operands = epilogue.load<T, width>(row_offset + row, column);
  float sums[pairs];
  if (warp < 4) block.template multiply_into<T>(sums);
  if (p.cluster == 1) __syncthreads();
  if (warp < 4) block.send(sums, partials, inbox);
  p.cluster == 1 ? __syncthreads() : inbox.wait();

#pragma unroll 1
  while (row < end_row) {
    const int next = row + threads / row_threads;
    const Epilogue::Operands<T, width> own = operands;
    if (next < end_row) operands = epilogue.load<T, width>(row_offset + next, column);
    float x[2][width]{};
#pragma unroll 4
    for (int from = 0; from < p.cluster; ++from) {
      const float* first = partials + (from * p.share + row) * sums_stride(columns) + pair;
      const Words<float, width> halves[2]{Words<float, width>::load(first),
                                          Words<float, width>::load(first + pairs)};
      Epilogue::add(x, halves);
    }
    epilogue.finish(row_offset + row, column, own, x);
    row = next;
  }
}

std::vector<Choice> choices(const Case& problem, std::size_t /*most*/) {
  std::vector<Choice> all;
  for (const auto& [columns, splits, cost] : narrow_tilings(sizes_of(problem)))
    all.push_back({text("columns{}_splits{}", columns, splits), {columns, splits}});
  return all;
}

Support supports(const Case& problem) {
  Support support = supports_product(problem, 8);
  if (!support.supported && !support.copy_input) return support;
  const Sizes sizes = sizes_of(problem);
  if (sizes.rows <= most_matvec_rows || sizes.rows > 1024)
    return Support::no(text("it takes {} to 1024 rows", most_matvec_rows + 1));
  support.reluctant = !narrow_is_fastest(sizes, is_beyond_library(problem));
  return support;
}

Prepared prepare(const Case& problem, const Choice& choice) {
  require_among(choices(problem, 0), choice);
  const auto columns = static_cast<int>(choice.data[0]);
  Params p(problem, columns / 2);
  p.cluster = Divisor(choice.data[1]);
  p.row_tiles = Divisor(divide_up(p.input.rows, group_rows));
  if (p.epilogue.kind == Epilogue::Kind::plain) p.piece = columns;
  p.box_rows = std::min(round_up(p.input.rows, 8), group_rows);
  p.share = Divisor(divide_up<int>(std::min(p.input.rows, group_rows), p.cluster));
  const int stage_bytes = (p.box_rows + columns) * row_bytes;
  const int sums_bytes =
      p.cluster * p.share * sums_stride(columns) * static_cast<int>(sizeof(float));
  const int after_stages = swizzle_bytes + (p.cluster == 1 ? 0 : sums_bytes);
  const int overrun = std::max(0, group_rows * row_bytes - stage_bytes);
  p.stages =
      std::clamp(divide_up<int>(p.steps, p.cluster), 2,
                 std::min(most_stages, (most_shared_bytes - after_stages - overrun) / stage_bytes));
  const auto kernel = with_float_type(problem.inputs[0].dtype, [&]<class Given>(Given) {
    using T = std::conditional_t<std::is_same_v<Given, float>, __half, Given>;
    return columns == 32   ? &narrow_product<T, 32>
           : columns == 64 ? &narrow_product<T, 64>
                           : &narrow_product<T, 128>;
  });
  const unsigned blocks = blocks_for(p.epilogue.pairs(), columns / 2) * p.row_tiles * p.cluster;
  const auto bytes = std::max(p.stages * stage_bytes + after_stages + overrun, sums_bytes);
  return prepared_launch<Params>({kernel, blocks, threads, static_cast<std::size_t>(bytes), p});
}

}  // namespace

void add_narrow_gemm_kernel(KernelDefs& defs) {
  add_product_kernel<Params>(
      defs, "cuda.gemm_narrow",
      {.priority = 16, .supports = supports, .choices = choices, .prepare = prepare});
}

}  // namespace runner::cuda::hopper
