#pragma once

#include "src/kernels/cuda/gemm/sm90/tile_epilogue.cuh"
#include "src/kernels/cuda/policy/gemm.h"

// cuda.gemm_tiles and cuda.conv_warpgroup: a persistent GEMM or implicit-GEMM convolution on sm_90.
// It has many tile sizes, so that any shape fills the SMs in whole waves.
//
// - Tiles: a warpgroup takes 1 to 4 bands of 64 rows, and 32 to 256 columns. A K step is 64
//   channels of one filter tap. One block stays on each SM and loops over tiles. The two blocks of
//   a cluster have the same columns, and each multicasts half of the weight. Few, deep tiles are
//   split along K, and a second kernel sums the parts. K may go on through a second input
//   and weight.
// - Pipeline: TMA loads up to 8 stages, and an image in im2col mode.
// - Warps: warp 0 produces the weight, and warp 1 the input. The two consumer warpgroups either
//   share each tile, or take alternate tiles (ping-pong), so that one runs wgmma while the other
//   runs its epilogue. Warps 2 and 3 set the block up, and for small tiles rehearse the epilogue.
namespace runner::cuda::sm90 {

struct TileBarriers {
  StageBarriers<policy::TileMemory::max_stages> stages;
  Mbarrier residual[8];  ///< One for each consumer warp.
};

/// Shared memory holds the barriers, the warps' biases, the stages, and the warps' boxes.
template <class T, int bands, int columns, bool marks>
class TileGemmBlock {
 public:
  /// Whether the consumers need some of the producers' registers.
  static constexpr bool moves_registers = bands * columns > 192;

  __device__ TileGemmBlock(const TileGemmParams& p, char* memory)
      : p_(p),
        barriers_(*reinterpret_cast<TileBarriers*>(memory)),
        pipeline_(barriers_.stages),
        memory_(shared_address(memory)),
        stage_bytes_((p.tile_rows + columns) * row_bytes) {}

  /// A whole warp runs each of these four.
  __device__ void init_barriers() const {
    if (const int i = static_cast<int>(threadIdx.x) % warp_size;
        i < policy::TileMemory::max_stages) {
      pipeline_.init(i, 2, (p_.cooperative ? 2 : 1) * p_.cluster);
      barriers_.residual[i].init(1);
      fence_mbarrier_init();
    }
    __syncwarp();
    named_barrier_arrive(consumers_start, warpgroup_threads + warp_size);
    named_barrier_arrive(consumers_start + 1, warpgroup_threads + warp_size);
    join_producers();
  }

  __device__ void prefetch_maps() const {
    if (elect_one()) {
      for (int i = 0; i < p_.source_count; ++i) {
        prefetch_tensor_map(p_.sources[i].weight_map);
        prefetch_tensor_map(p_.sources[i].input_maps.maps[0]);
      }
      prefetch_tensor_map(p_.output_map);
      if (p_.residual != nullptr) prefetch_tensor_map(p_.residual_map);
    }
    __syncwarp();
    if (p_.cluster > 1) sync_cluster_relaxed();
  }

  __device__ void produce_weight() const {
    for_each_source([&](auto&&... arguments) { load_weight(arguments...); });
  }
  __device__ void produce_input() const {
    for_each_source([&](auto&&... arguments) { load_input(arguments...); });
  }

  /// `warp` counts the consumer warps, from 0 to 7. The two before those only rehearse.
  __device__ void consume(int warp) const {
    const int group = warp / 4;
    const int group_row = p_.cooperative ? group * bands * wgmma_rows : 0;
    // A warp without tiles may have no shared memory of its own. Its rehearsal only reads.
    const bool has_tiles =
        p_.cooperative || p_.order.first() + group * p_.order.clusters < p_.order.count;
    const int place = has_tiles ? max(warp, 0) : 0;
    Epilogue epilogue(p_, memory_ + policy::TileMemory::barrier_bytes + place * columns * sizeof(T),
                      stage({p_.stages}) + place * p_.warp_boxes * Epilogue::box_bytes,
                      barriers_.residual[place]);
    if (p_.cluster > 1 && warp >= 0) ptx::barrier_cluster_arrive(ptx::sem_relaxed);
    // A rehearsal of the epilogue counts as tile -1, since it must run the very same instructions.
    const unsigned rehearsed = boxes_to_rehearse(warp);
    epilogue.begin_rehearsal(rehearsed);
    const int end = warp < 0 ? p_.order.first() : p_.order.count;
    PipelineState state;
#pragma unroll 1
    for (int number = rehearsed != 0 ? -1 : 0, item = p_.order.first() + number * p_.order.clusters;
         item < end; item += p_.order.clusters, ++number) {
      typename Epilogue::Accumulators acc;
      if (number == 0) {
        named_barrier_sync(consumers_start + group, warpgroup_threads + warp_size);
        if (p_.cluster > 1) ptx::barrier_cluster_wait();
        begin_kernel();
      }
      if (number >= 0) {
        const int steps = p_.steps(item);
        if (!p_.cooperative && number % 2 != group) {
          state.skip(steps, p_.stages);
          continue;
        }
        const int2 tile = p_.order.at(item);
        epilogue.begin(tile.y * p_.tile_rows + group_row + warp % 4 * 16, tile.x * columns);
        // A barrier's phase is a single bit, so a warpgroup must not wait on a stage before its
        // turn.
        if (!p_.cooperative && number > 0) named_barrier_sync(1 + group, 2 * warpgroup_threads);
        const int next_group =
            !p_.cooperative && item + p_.order.clusters < p_.order.count ? 1 - group : -1;
        if (columns % tma_box_width == 0 && p_.transposed_weight) {
          main_loop<columns % tma_box_width == 0>(acc, state, steps, group_row, next_group);
        } else {
          main_loop<false>(acc, state, steps, group_row, next_group);
        }
      }
      epilogue.finish(acc, p_.order.split(max(item, 0)));
    }
    epilogue.end();
  }

 private:
  using Epilogue = TileEpilogue<T, bands, columns, marks>;

  static constexpr int tile_k = tma_box_width;
  static constexpr int row_bytes = tile_k * sizeof(T);
  static constexpr int panel_bytes = tile_k * row_bytes;
  /// Named barriers. 1 and 2 are the turns of the warpgroups.
  static constexpr int producers_start = 3;
  static constexpr int consumers_start = 4;  ///< And 5, for the second warpgroup.
  static_assert(sizeof(TileBarriers) <= policy::TileMemory::barrier_bytes);

  [[nodiscard]] __device__ unsigned stage(PipelineState state) const {
    return memory_ + policy::TileMemory::fixed_bytes(columns) + state.stage * stage_bytes_;
  }

  /// Fetching the epilogue's code takes microseconds, so it falls to warps that the first MMAs do
  /// not wait for. With large tiles, only the consumers have the registers for it.
  [[nodiscard]] __device__ unsigned boxes_to_rehearse(int warp) const {
    if (!moves_registers) return warp < 0 ? 0x555U << (warp + 2) : 0;
    return warp >= 4 && !p_.cooperative ? 0x111U << (warp - 4) : 0;
  }

  /// Waits until the cluster's barriers are initialised. The producers do that only just before
  /// their first load, so that they fetch their code and parameters meanwhile.
  __device__ void join_producers() const {
    named_barrier_sync(producers_start, 3 * warp_size);
    if (p_.cluster > 1) sync_cluster_relaxed();
  }

  template <class Load>
  __device__ void for_each_source(const Load& load) const {
    PipelineState state;
#pragma unroll 1
    for (int item = p_.order.first(); item < p_.order.count; item += p_.order.clusters) {
#pragma unroll 1
      for (int i = 0; i < p_.source_count; ++i)
        load(p_.sources[i], item, i == 0 && item == p_.order.first(), state);
    }
  }

  /// In a cluster, a block loads half of the weight's rows for both.
  __device__ void load_weight(const TileSource& source, int item, bool is_first,
                              PipelineState& state) const {
    const int rank = p_.order.rank();
    const auto load = [&](unsigned to, Mbarrier& full, const int (&corner)[3]) {
      p_.cluster > 1 ? tma_load_multicast(shared_pointer(to), full, source.weight_map, corner, 0b11)
                     : tma_load(shared_pointer(to), full, source.weight_map, corner);
    };
    const int column = p_.order.at(item).x * columns;
    const int end = p_.first_step(item) + p_.steps(item, source);
    const Divisor chunks = source.chunks;
    if (is_first) join_producers();
    if (is_first && !p_.constant_weight) wait_for_previous_kernel();
#pragma unroll 1
    for (int step = p_.first_step(item); step < end; ++step, state.advance(p_.stages)) {
      const unsigned tile = stage(state) + p_.tile_rows * row_bytes;
      Mbarrier& full = pipeline_.full(state.stage);
      pipeline_.wait_until_empty(state);
      if (!elect_one()) continue;
      pipeline_.arrive_expect_tx(state.stage, columns * row_bytes);
      if (!p_.transposed_weight) {
        load(tile + rank * (columns / 2) * row_bytes, full,
             {chunks.remainder(step) * tile_k, chunks.divide(step), column + rank * (columns / 2)});
        continue;
      }
#pragma unroll 1
      for (int panel = 0; panel < columns / tma_box_width; ++panel) {
        load(tile + panel * panel_bytes + rank * (panel_bytes / 2), full,
             {column + panel * tma_box_width, 0, step * tile_k + rank * (tile_k / 2)});
      }
    }
  }

  __device__ void load_input(const TileSource& source, int item, bool is_first,
                             PipelineState& state) const {
    const TileSource::Axis y = source.y;
    const TileSource::Axis x = source.x;
    const Divisor chunks = source.chunks;
    const int row = p_.order.at(item).y * p_.tile_rows;
    const int left_over = max(min(p_.rows - row, p_.tile_rows), 0);
    const int rows = source.im2col && left_over > 0 ? p_.tile_rows : left_over;
    const CUtensorMap& map = source.input_maps.maps[rows < p_.tile_rows ? 1 : 0];
    const int line = x.out_size.divide(row);
    const int4 corner{0, x.out_size.remainder(row) * x.stride - x.padding,
                      y.out_size.remainder(line) * y.stride - y.padding, y.out_size.divide(line)};
    const int first_tap = chunks.divide(p_.first_step(item));
    int chunk = chunks.remainder(p_.first_step(item));
    int down = first_tap / x.taps;
    int across = first_tap - down * x.taps;
    if (is_first) {
      join_producers();
      wait_for_previous_kernel();
    }
#pragma unroll 1
    for (int left = p_.steps(item, source); left > 0; --left, state.advance(p_.stages)) {
      Mbarrier& full = pipeline_.full(state.stage);
      pipeline_.wait_until_empty(state);
      if (elect_one()) {
        pipeline_.arrive_expect_tx(state.stage, rows * row_bytes);
        if (rows > 0 && source.im2col) {
          tma_load_im2col(shared_pointer(stage(state)), full, map,
                          {chunk * tile_k, corner.y, corner.z, corner.w}, across * x.dilation,
                          down * y.dilation);
        } else if (rows > 0) {
          tma_load(shared_pointer(stage(state)), full, map, {chunk * tile_k, row});
        }
      }
      if (++chunk < chunks) continue;
      chunk = 0;
      if (++across == x.taps) across = 0, ++down;
    }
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

/// Small tiles leave a quarter of the registers to the blocks of the kernels before and after.
template <class T, int bands, int columns, bool marks>
__global__ void __launch_bounds__((bands * columns <= 128 ? 4 : 3) * warpgroup_threads, 1)
    tile_gemm(const __grid_constant__ TileGemmParams p) {
  extern __shared__ __align__(swizzle_bytes) char tile_memory[];
  const TileGemmBlock<T, bands, columns, marks> block(p, tile_memory);
  const int warp = uniform_warp();
  constexpr bool moves_registers = decltype(block)::moves_registers;
  const auto produce = [&] {
    if (warp == 0) block.produce_weight();
    if (warp == 1) block.produce_input();
    if (warp == 2) block.init_barriers();
    if (warp == 3) block.prefetch_maps();
    __syncwarp();
  };
  if constexpr (!moves_registers) {
    if (warp < 4) produce();
    if (warp >= 2) block.consume(warp - 4);
  } else if (warp < 4) {
    use_producer_registers();
    produce();
  } else {
    use_consumer_registers();
    block.consume(warp - 4);
  }
  // Do not exit while the cluster's other block may still release a stage of this one.
  if (p.cluster > 1) sync_cluster_relaxed();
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
