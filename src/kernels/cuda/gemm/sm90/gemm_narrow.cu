// cuda.gemm_narrow: a split-K GEMM on sm_90 for up to 1,024 rows, where the time goes into reading
// the weight and into starting and ending the kernel.
//
// - Tiles: 64 rows x 32, 64 or 128 columns, with K split across a cluster of up to 8 blocks.
// - Pipeline: TMA loads K steps of 64 into up to 16 stages. A block uses under half of an SM, so
//   the next GEMM's block fits beside it and already fills its stages with weights.
// - Warps: warps 0 to 3 are the consumer warpgroup, warp 6 produces the input, and warp 7 the
//   weight. Partial sums go through DSMEM to the block that owns their rows, where all 8 warps
//   reduce them and run the epilogue.
#include "src/kernels/cuda/gemm/sm90/operands.cuh"
#include "src/kernels/cuda/primitives/non_finite.cuh"

namespace runner::cuda::sm90 {
namespace {

/// The consumer warpgroup, and a second one that holds the two producer warps.
constexpr int threads = 2 * warpgroup_threads;
/// The pairs of columns that a thread takes at a time in the epilogue.
constexpr int width = 4;

struct Params : GemmParams {
  using GemmParams::GemmParams;
  Divisor row_tiles{};
  /// How many of a tile's rows each block of a cluster reduces and stores.
  Divisor epilogue_rows{};
  std::uint32_t* non_finite = nullptr;

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): it is called by its own type.
  void bind(const Arguments& arguments, const void* data) {
    GemmParams::bind(arguments, data);
    non_finite = arguments.non_finite;
  }
};

using Memory = policy::NarrowMemory;
static_assert(Memory::max_stages <= max_stages);

/// One block's tile, and its range of K.
template <int columns>
struct Block {
  __device__ Block(const Params& params, const void* shared)
      : p(params), tiles(first_tile(shared)) {
    const int tile = p.cluster.divide(static_cast<int>(blockIdx.x));
    rank = static_cast<int>(blockIdx.x) - tile * p.cluster;
    first_row = p.row_tiles.remainder(tile) * wgmma_rows;
    first_pair = p.row_tiles.divide(tile) * (columns / 2);
    rows = p.rows_from(first_row);
    first_step = p.cluster.divide(p.k_steps * rank);
    end_step = p.cluster.divide(p.k_steps * (rank + 1));
    input_bytes = p.box_rows * row_bytes;
    stage_bytes = input_bytes + columns * row_bytes;
  }

  /// The first pass over the stages loads only weights, so it need not wait for the previous
  /// kernel.
  __device__ void produce_weight() const {
    PipelineState state;
    for (int step = first_step; step < end_step; ++step, state.advance(p.stages)) {
      if (step == first_step + p.stages) begin_kernel();
      pipeline.wait_until_empty(state);
      if (!elect_one()) continue;
      pipeline.arrive_expect_tx(state.stage, columns * row_bytes);
#pragma unroll 1
      for (int tile_row = 0; tile_row < columns; tile_row += p.weight_box_rows) {
        tma_load(
            shared_pointer(tiles + state.stage * stage_bytes + input_bytes + tile_row * row_bytes),
            pipeline.full(state.stage), p.weight_map,
            {step * tile_k, p.weight_row(first_pair, columns / 2, tile_row)},
            l2_policy(p.row_tiles <= 2));
      }
    }
  }

  __device__ void produce_input() const {
    PipelineState state;
    for (int step = first_step; step < end_step; ++step, state.advance(p.stages)) {
      pipeline.wait_until_empty(state);
      if (!elect_one()) continue;
      pipeline.arrive_expect_tx(state.stage, rows * row_bytes);
      // Waiting only here lets this loop's code be fetched before.
      if (step == first_step) wait_for_previous_kernel();
      tma_load(shared_pointer(tiles + state.stage * stage_bytes), pipeline.full(state.stage),
               p.input_map(rows), {step * tile_k, first_row});
    }
  }

  /// Rows beyond those that TMA loaded read stale shared memory, and their results are not used.
  template <class T, bool fp8>
  __device__ void consume(float (&acc)[columns / 2]) const {
    PipelineState state;
#pragma unroll 1
    for (int step = first_step, previous = 0; step < end_step; ++step, state.advance(p.stages)) {
      const std::uint64_t a = wgmma_descriptor(tiles + state.stage * stage_bytes);
      const std::uint64_t b = wgmma_descriptor(tiles + state.stage * stage_bytes + input_bytes);
      pipeline.wait_until_full(state);
      wgmma_fence();
#pragma unroll
      for (int k = 0; k < 4; ++k)
        multiply<T, fp8>(acc, a + 2 * k, b + 2 * k, k > 0 || step > first_step);
      wgmma_commit();
      wgmma_wait<1>();
      if (step > first_step && threadIdx.x == 0) pipeline.release(previous);
      previous = state.stage;
    }
    wgmma_wait<0>();
    fence_registers(acc);
  }

  /// Sends each row's partial sums to the block that runs the epilogue for that row.
  __device__ void send_partials(const float (&acc)[columns / 2], float* partials,
                                const DsmemBarrier& dsmem) const {
    const auto thread = static_cast<int>(threadIdx.x);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int tile_row = thread / warp_size * 16 + thread % warp_size / 4 + 8 * half;
      if (tile_row >= rows) continue;
      const int owner = p.epilogue_rows.divide(tile_row);
      float* const to =
          partials +
          (tile_row + (rank - owner) * p.epilogue_rows) * Memory::partials_stride(columns) +
          thread % 4 * 2;
      if (p.cluster == 1) {
#pragma unroll
        for (int j = 0; j < columns / 8; ++j)
          *reinterpret_cast<float2*>(to + 8 * j) = {acc[4 * j + 2 * half],
                                                    acc[4 * j + 2 * half + 1]};
      } else {
        const unsigned remote = dsmem.in_block(owner);
        const auto offset = static_cast<int>(shared_address(to) - shared_address(&dsmem));
#pragma unroll
        for (int j = 0; j < columns / 8; ++j)
          DsmemBarrier::store_async(remote, offset + 8 * j * int{sizeof(float)},
                                    float2{acc[4 * j + 2 * half], acc[4 * j + 2 * half + 1]});
      }
    }
  }

  const Params& p;
  Pipeline pipeline{StaticBarriers()};
  unsigned tiles;
  int rank, first_row, first_pair, rows, first_step, end_step, input_bytes, stage_bytes;
};

template <class T, int columns, bool fp8>
__global__ void __launch_bounds__(threads, 2) split_k_gemm(const __grid_constant__ Params p) {
  constexpr int pairs = columns / 2;
  __shared__ DsmemBarrier dsmem;
  extern __shared__ float4 shared[];
  const Block<columns> block(p, shared);
  const Epilogue& epilogue = p.epilogue;
  const int warp = uniform_warp();
  const int own_rows = max(0, min(block.rows - block.rank * p.epilogue_rows, p.epilogue_rows));
  // [source block, epilogue row, stride]. Without a cluster, this reuses the stages' memory.
  float* const partials = reinterpret_cast<float*>(shared) +
                          (p.cluster == 1 ? 0 : (p.stages * block.stage_bytes + swizzle_bytes) / 4);
  if (threadIdx.x == warpgroup_threads) {
    prefetch_tensor_map(p.weight_map);
    prefetch_tensor_map(p.input_map(block.rows));
    init_pipeline(block.pipeline, p.stages, 1);
  }
  __syncthreads();
  if (p.cluster > 1) dsmem.init(own_rows * columns * p.cluster * static_cast<int>(sizeof(float)));

  // In the epilogue, a thread keeps its columns and moves down the rows.
  constexpr int row_threads = pairs / width;
  const int pair = static_cast<int>(threadIdx.x) % row_threads * width;
  const int column = epilogue.first_column(block.first_pair + pair);
  const int end_row = column < epilogue.columns ? own_rows : 0;
  const int row_offset = block.first_row + block.rank * p.epilogue_rows;
  int row = static_cast<int>(threadIdx.x) / row_threads;
  if (warp == 7) {
    if (!p.constant_weight) wait_for_previous_kernel();
    block.produce_weight();
  }
  if (warp == 6) block.produce_input();
  begin_kernel();
  Epilogue::Operands<T, width> operands{};
  if (row < end_row) operands = epilogue.load<T, width>(row_offset + row, column);
  if (fp8 && row < end_row) p.prefetch_scales(row_offset + row, column);
  float acc[pairs];
  if (warp < 4) block.template consume<T, fp8>(acc);
  if (p.cluster == 1) __syncthreads();
  if (warp < 4) block.send_partials(acc, partials, dsmem);
  p.cluster == 1 ? __syncthreads() : dsmem.wait();

#pragma unroll 1
  while (row < end_row) {
    const int next = row + threads / row_threads;
    const Epilogue::Operands<T, width> own = operands;
    if (next < end_row) operands = epilogue.load<T, width>(row_offset + next, column);
    float x[2][width]{};
#pragma unroll 4
    for (int from = 0; from < p.cluster; ++from) {
      const float* first =
          partials + (from * p.epilogue_rows + row) * Memory::partials_stride(columns) + pair;
      const RawVector<float, width> halves[2]{RawVector<float, width>::load(first),
                                              RawVector<float, width>::load(first + pairs)};
      Epilogue::add(x, halves);
    }
    if constexpr (fp8) p.scale(x, row_offset + row, column);
    epilogue.finish(row_offset + row, column, own, x);
    if (p.non_finite != nullptr) {
      for (const auto& half : x)
        mark_non_finite<T>(RawVector<T, width>::of(half).words, p.non_finite);
    }
    row = next;
  }
}

std::vector<Choice> choices(const Case& problem, std::size_t most) {
  return policy::choices_of(policy::tilings(policy::GemmKernel::narrow, sizes_of(problem)), most);
}

Support supports(const Case& problem) {
  Support support = supports_gemm(problem, 8);
  if (!support.supported && !support.copy_input) return support;
  const int64_t rows = sizes_of(problem).rows;
  if ((rows <= max_matvec_rows && !is_fp8(problem)) || rows > max_narrow_rows)
    return Support::no(text("it takes {} to {} rows", max_matvec_rows + 1, max_narrow_rows));
  support.reluctant = !narrow_is_fastest(problem);
  return support;
}

template <class T, bool fp8>
auto kernel_for(int columns) {
  return columns == 32   ? &split_k_gemm<T, 32, fp8>
         : columns == 64 ? &split_k_gemm<T, 64, fp8>
                         : &split_k_gemm<T, 128, fp8>;
}

Prepared prepare(const Case& problem, const Choice& choice) {
  const auto tiling = policy::tiling_of(policy::GemmKernel::narrow, sizes_of(problem), choice);
  const int columns = tiling.columns;
  Params p(problem, columns / 2);
  p.cluster = Divisor(tiling.splits);
  p.row_tiles = Divisor(divide_up(p.input.rows, wgmma_rows));
  if (p.epilogue.kind == Epilogue::Kind::elementwise) p.weight_box_rows = columns;
  const Memory memory(sizes_of(problem), tiling);
  p.box_rows = memory.box_rows;
  p.epilogue_rows = Divisor(memory.epilogue_rows);
  p.stages = memory.stages;
  const auto kernel = is_fp8(problem) ? kernel_for<__nv_bfloat16, true>(columns)
                                      : with_half_type(problem.inputs[0].dtype, [&]<class T>(T) {
                                          return kernel_for<T, false>(columns);
                                        });
  const unsigned blocks = blocks_for(p.epilogue.pairs(), columns / 2) * p.row_tiles * p.cluster;
  return Gemm<Params>::prepare(
      problem, {kernel, blocks, threads, static_cast<std::size_t>(memory.bytes), p, p.cluster});
}

}  // namespace

void add_split_k_gemm_kernel(KernelDefs& defs) {
  add_gemm_kernel<Params>(defs, {.name = "cuda.gemm_narrow",
                                 .priority = 16,
                                 .supports = supports,
                                 .choices = choices,
                                 .prepare = prepare,
                                 .marks_non_finite = true});
}

}  // namespace runner::cuda::sm90
