#pragma once

#include "src/kernels/cuda/gemm/sm90/tile_epilogue.cuh"
#include "src/kernels/cuda/policy/gemm.h"

// cuda.gemm_tiles and cuda.conv_warpgroup: a persistent GEMM or implicit-GEMM convolution on sm_90.
// It has many tile sizes, so that any shape fills the SMs in whole waves.
//
// - Tiles: a warpgroup takes 1 to 4 bands of 64 rows, and 32 to 256 columns. A K step is 64
//   channels of one filter tap. One block stays on each SM and loops over tiles. The two blocks of
//   a cluster have the same columns, and each multicasts half of the weight. Few, deep tiles are
//   split along K, and a second kernel sums the parts.
// - Pipeline: TMA loads up to 8 stages, and an image in im2col mode.
// - Warps: warp 0 produces the weight, and warp 1 the input. The two consumer warpgroups either
//   share each tile, or take alternate tiles (ping-pong), so that one runs wgmma while the other
//   runs its epilogue.
namespace runner::cuda::sm90 {

struct TileBarriers {
  StageBarriers<policy::TileMemory::max_stages> stages;
  Mbarrier residual[8];  ///< One for each consumer warp.
};

/// Shared memory holds the barriers, the warps' biases, the stages, and the warps' boxes.
template <class T, int bands, int columns, bool marks>
class TileGemmBlock {
 public:
  static constexpr int threads = 3 * warpgroup_threads;

  __device__ TileGemmBlock(const TileGemmParams& p, char* memory)
      : p_(p),
        barriers_(*reinterpret_cast<TileBarriers*>(memory)),
        pipeline_(barriers_.stages),
        memory_(shared_address(memory)),
        stage_bytes_((p.tile_rows + columns) * row_bytes) {}

  __device__ void init() const {
    if (threadIdx.x < policy::TileMemory::max_stages) {
      pipeline_.init(threadIdx.x, 2, (p_.cooperative ? 2 : 1) * p_.cluster);
      barriers_.residual[threadIdx.x].init(1);
      fence_mbarrier_init();
    } else if (threadIdx.x == warp_size) {
      prefetch_tensor_map(p_.weight_map);
      prefetch_tensor_map(p_.input_maps[0]);
      prefetch_tensor_map(p_.output_map);
      if (p_.residual != nullptr) prefetch_tensor_map(p_.residual_map);
    }
    __syncwarp();
    p_.cluster > 1 ? sync_cluster() : __syncthreads();
  }

  /// One thread runs this. In a cluster, it loads half of the weight's rows for both blocks.
  __device__ void produce_weight() const {
    const int rank = p_.order.rank();
    const auto load = [&](unsigned to, Mbarrier& full, const int (&corner)[3]) {
      p_.cluster > 1 ? tma_load_multicast(shared_pointer(to), full, p_.weight_map, corner, 0b11)
                     : tma_load(shared_pointer(to), full, p_.weight_map, corner);
    };
    PipelineState state;
    for (int item = p_.order.first(); item < p_.order.count; item += p_.order.clusters) {
      const int column = p_.order.at(item).x * columns;
      const int end = p_.first_step(item) + p_.steps(item);
#pragma unroll 1
      for (int step = p_.first_step(item); step < end; ++step, state.advance(p_.stages)) {
        const unsigned tile = stage(state) + p_.tile_rows * row_bytes;
        Mbarrier& full = pipeline_.full(state.stage);
        pipeline_.wait_until_empty(state);
        pipeline_.arrive_expect_tx(state.stage, columns * row_bytes);
        if (!p_.transposed_weight) {
          load(tile + rank * (columns / 2) * row_bytes, full,
               {p_.chunks.remainder(step) * tile_k, p_.chunks.divide(step),
                column + rank * (columns / 2)});
          continue;
        }
#pragma unroll 1
        for (int panel = 0; panel < columns / tma_box_width; ++panel) {
          load(tile + panel * panel_bytes + rank * (panel_bytes / 2), full,
               {column + panel * tma_box_width, 0, step * tile_k + rank * (tile_k / 2)});
        }
      }
    }
  }

  /// One thread runs this.
  __device__ void produce_input() const {
    PipelineState state;
    for (int item = p_.order.first(); item < p_.order.count; item += p_.order.clusters) {
      const int row = p_.order.at(item).y * p_.tile_rows;
      const int left_over = max(min(p_.rows - row, p_.tile_rows), 0);
      const int rows = p_.im2col && left_over > 0 ? p_.tile_rows : left_over;
      const int line = p_.x.out_size.divide(row);
      const int4 corner{0, p_.x.out_size.remainder(row) * p_.x.stride - p_.x.padding,
                        p_.y.out_size.remainder(line) * p_.y.stride - p_.y.padding,
                        p_.y.out_size.divide(line)};
      const int first_tap = p_.chunks.divide(p_.first_step(item));
      int chunk = p_.chunks.remainder(p_.first_step(item));
      int down = first_tap / p_.x.taps;
      int across = first_tap - down * p_.x.taps;
#pragma unroll 1
      for (int left = p_.steps(item); left > 0; --left, state.advance(p_.stages)) {
        Mbarrier& full = pipeline_.full(state.stage);
        pipeline_.wait_until_empty(state);
        pipeline_.arrive_expect_tx(state.stage, rows * row_bytes);
        if (rows == 0) continue;
        if (p_.im2col) {
          tma_load_im2col(shared_pointer(stage(state)), full, p_.input_maps[0],
                          {chunk * tile_k, corner.y, corner.z, corner.w}, across * p_.x.dilation,
                          down * p_.y.dilation);
        } else {
          tma_load(shared_pointer(stage(state)), full, p_.input_maps[rows < p_.tile_rows ? 1 : 0],
                   {chunk * tile_k, row});
        }
        if (++chunk < p_.chunks) continue;
        chunk = 0;
        if (++across == p_.x.taps) across = 0, ++down;
      }
    }
  }

  /// `warp` counts the consumer warps, from 0 to 7.
  __device__ void consume(int warp) const {
    const int group = warp / 4;
    const int group_row = p_.cooperative ? group * bands * wgmma_rows : 0;
    Epilogue epilogue(p_, memory_ + swizzle_bytes + warp * bias_bytes,
                      stage({p_.stages}) + warp * p_.warp_boxes * Epilogue::box_bytes,
                      barriers_.residual[warp]);
    PipelineState state;
    for (int item = p_.order.first(), number = 0; item < p_.order.count;
         item += p_.order.clusters, ++number) {
      const int steps = p_.steps(item);
      if (!p_.cooperative && number % 2 != group) {
        state.skip(steps, p_.stages);
        continue;
      }
      const int2 tile = p_.order.at(item);
      epilogue.begin(tile.y * p_.tile_rows + group_row + warp % 4 * 16, tile.x * columns);
      // A barrier's phase is a single bit, so a warpgroup must not wait on a stage before its turn.
      if (!p_.cooperative && number > 0) named_barrier_sync(1 + group, 2 * warpgroup_threads);
      const int next_group =
          !p_.cooperative && item + p_.order.clusters < p_.order.count ? 1 - group : -1;
      typename Epilogue::Accumulators acc;
      if (columns % tma_box_width == 0 && p_.transposed_weight) {
        main_loop<columns % tma_box_width == 0>(acc, state, steps, group_row, next_group);
      } else {
        main_loop<false>(acc, state, steps, group_row, next_group);
      }
      epilogue.finish(acc, p_.order.split(item));
    }
    epilogue.end();
  }

 private:
  using Epilogue = TileEpilogue<T, bands, columns, marks>;

  static constexpr int tile_k = tma_box_width;
  static constexpr int row_bytes = tile_k * sizeof(T);
  static constexpr int panel_bytes = tile_k * row_bytes;
  static constexpr int bias_bytes = 256 * sizeof(T);
  static_assert(swizzle_bytes + 8 * bias_bytes == policy::TileMemory::fixed_bytes);

  [[nodiscard]] __device__ unsigned stage(PipelineState state) const {
    return memory_ + policy::TileMemory::fixed_bytes + state.stage * stage_bytes_;
  }

  /// One thread of the warpgroup tells each block of the cluster.
  __device__ void release(int stage) const {
    const int thread = static_cast<int>(threadIdx.x) % warpgroup_threads;
    if (thread % warp_size == 0 && thread / warp_size < p_.cluster)
      pipeline_.release(stage, thread / warp_size);
  }

  /// Lets `next_group` start its own main loop, unless that is negative, once it has issued its
  /// MMAs.
  template <bool transposed>
  __device__ void main_loop(typename Epilogue::Accumulators& acc, PipelineState& state, int steps,
                            int group_row, int next_group) const {
    int previous = 0;
#pragma unroll 1
    for (int step = 0; step < steps; ++step, state.advance(p_.stages)) {
      const std::uint64_t a = wgmma_descriptor(stage(state) + group_row * row_bytes);
      const unsigned weight = stage(state) + p_.tile_rows * row_bytes;
      const std::uint64_t b =
          transposed ? wgmma_panels_descriptor(weight, panel_bytes) : wgmma_descriptor(weight);
      pipeline_.wait_until_full(state);
      wgmma_fence();
#pragma unroll
      for (int i = 0; i < 4 * bands; ++i) {
        const int k = i / bands;
        wgmma<T, transposed>(acc[i % bands], a + i % bands * (panel_bytes / vector_bytes) + 2 * k,
                             b + k * (transposed ? wgmma_k_rows_step : 2), k > 0 || step > 0);
      }
      wgmma_commit();
      wgmma_wait<1>();
      if (step > 0) release(previous);
      previous = state.stage;
    }
    if (next_group >= 0) named_barrier_arrive(1 + next_group, 2 * warpgroup_threads);
    wgmma_wait<0>();
    release(previous);
#pragma unroll
    for (auto& band : acc) fence_registers(band);
  }

  const TileGemmParams& p_;
  TileBarriers& barriers_;
  TmaPipeline<StageBarriers<policy::TileMemory::max_stages>&> pipeline_;
  unsigned memory_;
  int stage_bytes_;
};

template <class T, int bands, int columns, bool marks>
__global__ void __launch_bounds__(3 * warpgroup_threads, 1)
    tile_gemm(const __grid_constant__ TileGemmParams p) {
  extern __shared__ __align__(swizzle_bytes) char tile_memory[];
  const TileGemmBlock<T, bands, columns, marks> block(p, tile_memory);
  block.init();
  const int warp = uniform_warp();
  if (warp < 4) {
    use_producer_registers();
    if (warp > 0 || !p.constant_weight) wait_for_previous_kernel();
    if (warp == 0 && elect_one()) block.produce_weight();
    if (warp == 1 && elect_one()) block.produce_input();
    __syncwarp();
  } else {
    use_consumer_registers();
    begin_kernel();
    block.consume(warp - 4);
  }
  // Do not exit while the cluster's other block may still release a stage of this one.
  if (p.cluster > 1) {
    ptx::barrier_cluster_arrive(ptx::sem_relaxed);
    ptx::barrier_cluster_wait();
  }
}

using TileGemmKernel = void (*)(TileGemmParams);

/// The kernel in which a warpgroup takes so many rows and columns.
template <class T, bool marks>
TileGemmKernel tile_gemm_for(int rows, int columns) {
  TileGemmKernel found = nullptr;
  const auto offer = [&]<int bands, int... widths>() {
    ((rows == bands* wgmma_rows&& columns == widths ? found = tile_gemm<T, bands, widths, marks>
                                                    : found),
     ...);
  };
  offer.template operator()<1, 64, 96, 128, 160, 192, 256>();
  offer.template operator()<2, 32, 64, 96, 128, 160>();
  offer.template operator()<3, 128>();
  offer.template operator()<4, 64>();
  return found;
}

// These have files of their own, so that they compile side by side.
extern template TileGemmKernel tile_gemm_for<__nv_bfloat16, false>(int rows, int columns);
extern template TileGemmKernel tile_gemm_for<__half, true>(int rows, int columns);
extern template TileGemmKernel tile_gemm_for<__nv_bfloat16, true>(int rows, int columns);

}  // namespace runner::cuda::sm90
