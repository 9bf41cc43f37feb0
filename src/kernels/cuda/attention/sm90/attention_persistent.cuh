#pragma once

#include "src/kernels/cuda/attention/fragments.cuh"
#include "src/kernels/cuda/attention/sm90/scores.cuh"

// cuda.attention_persistent: warp-specialised FlashAttention on sm_90, for many queries over keys
// that are not paged.
//
// - Tiles: a block takes 128 or 192 queries of one head, and loops over tiles of 32 to 128 keys. A
//   warpgroup skips the tiles that none of its queries sees. One block stays on each SM and loops
//   over its work. Values of more than 256 columns are taken in two passes.
// - Pipeline: TMA loads the queries, the keys with their bias, and the values, each through stages
//   of its own.
// - Warps: four producer warps load those three and the key mask. Each consumer warpgroup owns 64
//   queries. It starts Q * K^T of one tile and P * V of the tile before, and finds the maxima of
//   the first while the second runs. The warpgroups take turns at starting their MMAs, so one's
//   exponentials overlap another's MMAs.
namespace runner::cuda::sm90 {

template <class T, policy::AttentionTile tile>
class PersistentAttentionBlock {
 public:
  static constexpr int threads = (tile.groups + 1) * warpgroup_threads;

  __device__ PersistentAttentionBlock(const PersistentAttentionParams& p, char* memory)
      : p_(p),
        control_(*reinterpret_cast<Control*>(memory)),
        tiles_(shared_address(memory) + Memory::control_bytes) {}

  __device__ void init() const {
    if (threadIdx.x < Memory::max_stages) {
      const auto stage = static_cast<int>(threadIdx.x);
      queries().init(stage, 1, consumer_warps);
      keys().init(stage, p_.key_mask.data != nullptr ? 2 : 1, consumer_warps);
      values().init(stage, 1, consumer_warps);
      fence_mbarrier_init();
    } else if (threadIdx.x == warp_size) {
      prefetch_tensor_map(p_.query_map);
      prefetch_tensor_map(p_.key_map);
      prefetch_tensor_map(p_.value_map);
      prefetch_tensor_map(p_.output_map);
    }
    __syncthreads();
  }

  /// One thread runs each of these three.
  __device__ void produce_queries() const {
    PipelineState state;
    for_each_work(true, [&](const AttentionWork& work) {
      queries().wait_until_empty(state);
      control_.works[state.stage] = work;
      queries().arrive_expect_tx(state.stage, Memory::query_bytes(tile));
      load_panels(query_tile(state), key_panels, rows, queries().full(state.stage), p_.query_map,
                  {0, work.first_row, work.head, work.item});
      state.advance(p_.query_stages);
    });
    queries().wait_until_empty(state);
    control_.works[state.stage].item = -1;
    queries().full(state.stage).arrive();
  }

  __device__ void produce_keys() const {
    for_each_tile(keys(), [&](const AttentionWork& work, int start, PipelineState state) {
      Mbarrier& full = keys().full(state.stage);
      keys().arrive_expect_tx(state.stage, Memory::key_bytes(tile) + bias_bytes());
      load_panels(key_tile(state), key_panels, tile.keys, full, p_.key_map,
                  {0, start, p_.by_group.divide(work.head), work.item});
      if constexpr (tile.adjusts) {
        // The map counts 16-bit words.
        load_panels(bias_tile(state), p_.bias_panels, rows, full, p_.bias_map,
                    {p_.mask.dtype == DType::f32 ? 2 * start : start, work.first_row,
                     p_.mask.head != 0 ? work.head : 0, p_.mask_period.remainder(work.item)});
      }
    });
  }

  __device__ void produce_values() const {
    for_each_tile(values(), [&](const AttentionWork& work, int start, PipelineState state) {
      values().arrive_expect_tx(state.stage, Memory::value_bytes(tile));
      load_panels(value_tile(state), value_panels, tile.keys, values().full(state.stage),
                  p_.value_map,
                  {work.first_column, start, p_.by_group.divide(work.head), work.item});
    });
  }

  /// A whole warp runs this.
  __device__ void produce_key_mask() const {
    for_each_tile(keys(), [&](const AttentionWork& work, int start, PipelineState state) {
      control_.key_terms[state.stage].load(p_, work.item, work.head, start);
      if (lane() == 0) keys().full(state.stage).arrive();
    });
  }

  /// `warp` counts the consumer warps.
  __device__ void consume(int warp) {
    PipelineState query_state;
    PipelineState state;
    if (warp / 4 == tile.groups - 1) end_turn(warp);
#pragma unroll 1
    for (;; query_state.advance(p_.query_stages)) {
      queries().wait_until_full(query_state);
      const AttentionWork work = received(control_.works[query_state.stage]);
      if (work.item < 0) break;
      const int group_row = work.first_row + warp / 4 * wgmma_rows;
      const KeyRange seen =
          group_row < 0 ? KeyRange{} : p_.visible(work.seq, group_row, group_row + wgmma_rows - 1);
      const int row = work.first_row + warp * 16 + lane() / 4;
      // An initialiser would become a loop, and so put the array into local memory.
      Sums sums;
#pragma unroll
      for (int i = 0; i < tile.value_size / 2; ++i) sums[i] = 0;
      RowWeights weights;
      int first = work.keys.begin;
      for (; first < work.keys.end && first + tile.keys <= seen.begin; first += tile.keys)
        skip(warp, state);
      if (first < seen.end)
        first = attend(work, warp, row, {first, seen.end}, query_state, state, sums, weights);
      for (; first < work.keys.end; first += tile.keys) skip(warp, state);
      store(control_.works[query_state.stage], warp, sums, weights, query_state);
    }
    release_stored();
  }

 private:
  using Memory = policy::AttentionMemory;
  using Barriers = StageBarriers<Memory::max_stages>;
  using Pipeline = TmaPipeline<Barriers&>;
  using Scores = float[tile.keys / 2];
  using Sums = float[tile.value_size / 2];

  struct Control {
    Barriers queries, keys, values;
    /// What each stage of queries is for, since working that out would hold the consumers up. A
    /// negative item ends their work.
    AttentionWork works[2];
    KeyTerms<tile.keys> key_terms[Memory::max_stages];
  };
  static_assert(sizeof(Control) <= Memory::control_bytes);

  static constexpr int rows = tile.groups * wgmma_rows;
  static constexpr int consumer_warps = 4 * tile.groups;
  static constexpr int row_bytes = 128;
  static constexpr int key_panels = Memory::panels(tile.size);
  static constexpr int value_panels = Memory::panels(tile.value_size);

  static __device__ int lane() { return static_cast<int>(threadIdx.x % warp_size); }

  [[nodiscard]] __device__ Pipeline queries() const { return Pipeline(control_.queries); }
  [[nodiscard]] __device__ Pipeline keys() const { return Pipeline(control_.keys); }
  [[nodiscard]] __device__ Pipeline values() const { return Pipeline(control_.values); }

  [[nodiscard]] __device__ int bias_bytes() const {
    return tile.adjusts ? p_.bias_panels * rows * row_bytes : 0;
  }
  [[nodiscard]] __device__ unsigned query_tile(PipelineState state) const {
    return tiles_ + state.stage * Memory::query_bytes(tile);
  }
  [[nodiscard]] __device__ unsigned key_tile(PipelineState state) const {
    return query_tile({p_.query_stages}) +
           state.stage * (Memory::key_bytes(tile) + Memory::value_bytes(tile) + bias_bytes());
  }
  [[nodiscard]] __device__ unsigned value_tile(PipelineState state) const {
    return key_tile(state) + Memory::key_bytes(tile);
  }
  [[nodiscard]] __device__ unsigned bias_tile(PipelineState state) const {
    return value_tile(state) + Memory::value_bytes(tile);
  }

  static __device__ void load_panels(unsigned to, int panels, int panel_rows, Mbarrier& full,
                                     const CUtensorMap& map, int4 corner) {
#pragma unroll 1
    for (int panel = 0; panel < panels; ++panel) {
      tma_load(shared_pointer(to + panel * panel_rows * row_bytes), full, map,
               {corner.x + panel * tma_box_width, corner.y, corner.z, corner.w});
    }
  }

  /// The shuffles tell the compiler that what the loops depend on is warp-uniform.
  static __device__ AttentionWork received(AttentionWork work) {
    for (int* own : {&work.item, &work.first_row, &work.seq.queries, &work.seq.keys,
                     &work.keys.begin, &work.keys.end}) {
      *own = __shfl_sync(all_lanes, *own, 0);
    }
    return work;
  }

  template <class Visitor>
  __device__ void for_each_work(bool reports, const Visitor& visit) const {
    p_.order.for_each(
        [&](WorkOrder::Place place) { visit(p_.work(place, rows, tile.value_size, reports)); });
  }

  /// Calls `fill` for each tile of keys, once its stage is empty.
  template <class Fill>
  __device__ void for_each_tile(const Pipeline& pipeline, const Fill& fill) const {
    PipelineState state;
    for_each_work(false, [&](const AttentionWork& work) {
#pragma unroll 1
      for (int first = work.keys.begin; first < work.keys.end; first += tile.keys) {
        pipeline.wait_until_empty(state);
        fill(work, p_.tile_start(work, first, tile.keys), state);
        state.advance(p_.stages);
      }
    });
  }

  static __device__ void release(const Pipeline& pipeline, PipelineState state) {
    __syncwarp();
    if (lane() == 0) pipeline.release(state.stage);
  }

  /// The warpgroups take turns to start the MMAs of each tile, so that the tensor cores work for
  /// one while the others compute their softmax.
  __device__ void wait_for_turn(int warp) const {
    named_barrier_sync(1 + warp / 4, 2 * warpgroup_threads);
  }
  __device__ void end_turn(int warp) const {
    named_barrier_arrive(1 + (warp / 4 + 1) % tile.groups, 2 * warpgroup_threads);
  }

  /// A warp must see a stage fill before it releases it, or it could arrive twice in one phase.
  __device__ void skip(int warp, PipelineState& state) const {
    wait_for_turn(warp);
    end_turn(warp);
    keys().wait_until_full(state);
    values().wait_until_full(state);
    release(keys(), state);
    release(values(), state);
    state.advance(p_.stages);
  }

  __device__ void start_scores(Scores& scores, std::uint64_t query, PipelineState state) const {
    const std::uint64_t key = wgmma_descriptor(key_tile(state));
    keys().wait_until_full(state);
    wgmma_fence();
#pragma unroll
    for (int k = 0; k < tile.size / 16; ++k) {
      wgmma<T>(scores, query + k / 4 * rows * 8 + k % 4 * 2,
               key + k / 4 * tile.keys * 8 + k % 4 * 2, k > 0);
    }
    wgmma_commit();
  }

  __device__ void start_sums(Sums& sums, uint4 (&probabilities)[tile.keys / 16],
                             PipelineState state) const {
    const std::uint64_t value = wgmma_panels_descriptor(value_tile(state), tile.keys * row_bytes);
    wgmma_fence();
#pragma unroll
    for (int k = 0; k < tile.keys / 16; ++k)
      wgmma<T, true>(sums, probabilities[k], value + k * wgmma_k_rows_step);
    wgmma_commit();
  }

  /// Runs over the tiles in `range`, and returns the first key of the tile after them.
  __device__ int attend(const AttentionWork& work, int warp, int row, KeyRange range,
                        PipelineState query_state, PipelineState& state, Sums& sums,
                        RowWeights& weights) {
    const std::uint64_t query =
        wgmma_descriptor(query_tile(query_state) + warp / 4 * wgmma_rows * row_bytes);
    const KeyRange seen[2]{p_.visible(work.seq, row), p_.visible(work.seq, row + 8)};
    Scores scores;
    uint4 probabilities[tile.keys / 16];
    const auto adjust = [&](int first) {
      fence_registers(scores);
      if constexpr (tile.adjusts) {
        if (p_.softcap > 0) cap_scores(p_, scores);
        if (p_.bias_panels > 0)
          add_bias<T>(p_, scores, bias_tile(state) + warp * 16 * row_bytes, rows * row_bytes);
      }
      if (p_.key_mask.data != nullptr) add_key_terms(scores, control_.key_terms[state.stage]);
      release(keys(), state);
      const int start = p_.tile_start(work, first, tile.keys);
      // The second row's range starts and ends no earlier than the first's, unless it is empty.
      const bool is_whole = start == first && seen[1].begin <= start &&
                            min(seen[0].end, seen[1].end) >= start + tile.keys;
      if (__all_sync(all_lanes, is_whole ? 1 : 0) == 0) {
#pragma unroll
        for (int half = 0; half < 2; ++half)
          hide_unseen(scores, half, {max(seen[half].begin, first) - start, seen[half].end - start});
      }
      weights.raise(p_, scores);
    };
    // The exponentials take longest, and the rest of this fits in between them.
    const auto weigh_first = [&]<int count>() {
      weights.template weigh<count>(p_, scores);
      as_operands<T>(scores, probabilities);
#pragma unroll
      for (int k = 0; k < tile.keys / 16; ++k) fence_registers(probabilities[k]);
    };
    const auto weigh = [&](int first) {
      // On the diagonal, a warpgroup often sees only half of a long tile.
      if (tile.keys > wgmma_rows &&
          p_.tile_start(work, first, tile.keys) + tile.keys / 2 >= range.end) {
        weigh_first.template operator()<tile.keys / 4>();
      } else {
        weigh_first.template operator()<tile.keys / 2>();
      }
      fence_registers(weights.sums);
      fence_registers(sums);
      values().wait_until_full(state);
    };

    wait_for_turn(warp);
    start_scores(scores, query, state);
    end_turn(warp);
    release_stored();
    wgmma_wait<0>();
    adjust(range.begin);
    weigh(range.begin);
    int first = range.begin + tile.keys;
#pragma unroll 1
    for (; first < range.end; first += tile.keys) {
      const PipelineState previous = state;
      state.advance(p_.stages);
      wait_for_turn(warp);
      start_scores(scores, query, state);
      start_sums(sums, probabilities, previous);
      end_turn(warp);
      wgmma_wait<1>();
      adjust(first);
      wgmma_wait<0>();
      fence_registers(sums);
      release(values(), previous);
      weights.rescale(sums);
      weigh(first);
    }
    start_sums(sums, probabilities, state);
    wgmma_wait<0>();
    fence_registers(sums);
    release(values(), state);
    state.advance(p_.stages);
    return first;
  }

  /// TMA takes the warp's results from the place of its queries.
  __device__ void store(const AttentionWork& work, int warp, const Sums& sums,
                        const RowWeights& weights, PipelineState query_state) {
    release_stored();
    const auto address = [first = query_tile(query_state) + warp * 16 * row_bytes](int row,
                                                                                   int vector) {
      return first + vector / 8 * rows * row_bytes + row * row_bytes +
             (vector % 8 ^ row % 8) * vector_bytes;
    };
    weights.normalise<T>(sums, [&](int vector, const uint4& matrices) {
      stmatrix(shared_pointer(address(lane() % 16, vector) ^ lane() / 16 * vector_bytes), matrices);
    });
    fence_proxy_async();
    __syncwarp();
    const int row = work.first_row + warp * 16;
    if (lane() == 0 && row >= 0 && row < p_.tokens) {
#pragma unroll
      for (int panel = 0; panel < value_panels; ++panel) {
        tma_store(p_.output_map, shared_pointer(address(0, 8 * panel)),
                  {work.first_column + panel * tma_box_width, row, work.head, work.item});
      }
    }
    stored_stage_ = query_state.stage;
    if (p_.query_stages == 1) release_stored();
  }

  /// Releases the stage of the latest results, once TMA has read them.
  __device__ void release_stored() {
    if (stored_stage_ >= 0 && lane() == 0) {
      tma_store_wait();
      queries().release(stored_stage_);
    }
    stored_stage_ = -1;
    __syncwarp();
  }

  const PersistentAttentionParams& p_;
  Control& control_;
  unsigned tiles_;
  int stored_stage_ = -1;
};

template <class T, int index>
__global__ void __launch_bounds__((policy::attention_tiles[index].groups + 1) * warpgroup_threads,
                                  1)
    persistent_attention(const __grid_constant__ PersistentAttentionParams p) {
  constexpr policy::AttentionTile tile = policy::attention_tiles[index];
  extern __shared__ __align__(swizzle_bytes) char attention_memory[];
  PersistentAttentionBlock<T, tile> block(p, attention_memory);
  block.init();
  const int warp = uniform_warp();
  begin_kernel();
  if (warp < 4) {
    use_producer_registers<tile.groups>();
    if (warp == 0 && elect_one()) block.produce_keys();
    if (warp == 1 && elect_one()) block.produce_values();
    if (warp == 2 && elect_one()) block.produce_queries();
    if (warp == 3 && p.key_mask.data != nullptr) block.produce_key_mask();
  } else {
    use_consumer_registers<tile.groups>();
    block.consume(warp - 4);
  }
}

using PersistentAttentionKernel = void (*)(PersistentAttentionParams);

/// The kernel for an entry of `policy::attention_tiles`.
template <class T>
PersistentAttentionKernel persistent_attention_for(std::size_t index) {
  return []<std::size_t... i>(std::index_sequence<i...>) {
    return std::array<PersistentAttentionKernel, sizeof...(i)>{persistent_attention<T, i>...};
  }(std::make_index_sequence<policy::attention_tiles.size()>{})
             .at(index);
}

// Each type has a file of its own, so that they compile side by side.
extern template PersistentAttentionKernel persistent_attention_for<__nv_bfloat16>(
    std::size_t index);

}  // namespace runner::cuda::sm90
