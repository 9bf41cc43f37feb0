// cuda.attention_one_pass: attention on sm_90 over so few keys that all their scores fit in
// registers. It is bound by latency, so it has no loop and runs few instructions after the PDL
// wait.
//
// - Tiles: a block takes 64 queries of one head, and all of up to 256 keys.
// - Pipeline: TMA loads the queries, the keys and the values at once.
// - Warps: one warpgroup does the work, and the block's last warp loads. A short launch has a fifth
//   warp for that, so that the others can rehearse meanwhile.
#include "src/kernels/cuda/attention/fragments.cuh"
#include "src/kernels/cuda/attention/sm90/scores.cuh"
#include "src/kernels/cuda/primitives/non_finite.cuh"
#include "src/kernels/kernel_defs.h"

namespace runner::cuda::sm90 {
namespace {

constexpr int max_keys = 256;
constexpr int max_size = 128;
constexpr int row_bytes = 2 * tma_box_width;

struct Params : TmaAttentionParams {
  Divisor row_tiles{};
  std::uint32_t* non_finite = nullptr;

  [[nodiscard]] __host__ __device__ int box_queries() const {
    return std::min(tokens, int{wgmma_rows});
  }

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): it is called by its own type.
  void bind(const Arguments& arguments) {
    AttentionParams::bind(arguments);
    non_finite = arguments.non_finite;
    map_operands(box_queries(), slots);
  }
};

/// Operands lie in panels of 64 columns. Their rows beyond the last are never loaded.
template <int panels, int keys>
struct Memory {
  char queries[panels][wgmma_rows][row_bytes];
  char key_rows[panels][keys][row_bytes];
  char values[panels][keys][row_bytes];
  KeyTerms<keys> key_terms;
  Mbarrier has_keys;  ///< And the queries and the key mask.
  Mbarrier has_values;
};

template <class T, int panels, int keys>
class Block {
 public:
  __device__ Block(const Params& p, Memory<panels, keys>& memory) : p_(p), memory_(memory) {
    const int line = p.row_tiles.divide(static_cast<int>(blockIdx.x));
    first_row_ = p.row_tiles.remainder(static_cast<int>(blockIdx.x)) * wgmma_rows;
    item_ = p.all_heads.divide(line);
    head_ = p.all_heads.remainder(line);
  }

  /// A whole warp runs this.
  __device__ void load() const {
    const int kv_head = p_.by_group.divide(head_);
    if (elect_one()) {
      memory_.has_keys.arrive_expect_tx(panels * (p_.box_queries() + p_.slots) * row_bytes);
      memory_.has_values.arrive_expect_tx(panels * p_.slots * row_bytes);
      wait_for_previous_kernel();
#pragma unroll
      for (int i = 0; i < panels; ++i) {
        tma_load(memory_.queries[i], memory_.has_keys, p_.query_map,
                 {i * tma_box_width, first_row_, head_, item_});
        tma_load(memory_.key_rows[i], memory_.has_keys, p_.key_map,
                 {i * tma_box_width, 0, kv_head, item_});
      }
#pragma unroll
      for (int i = 0; i < panels; ++i) {
        tma_load(memory_.values[i], memory_.has_values, p_.value_map,
                 {i * tma_box_width, 0, kv_head, item_});
      }
    }
    __syncwarp();
    if (p_.key_mask.data == nullptr) return;
    wait_for_previous_kernel();
    memory_.key_terms.load(p_, item_, head_, 0);
    if (threadIdx.x % warp_size == 0) memory_.has_keys.arrive();
  }

  /// A rehearsal runs the same instructions on stale operands and stores nothing, which brings
  /// them into the instruction cache.
  __device__ void attend(bool is_rehearsal) const {
    const int row = first_row_ + static_cast<int>(threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4);
    int2 given_keys{p_.slots, 0};
    int2 given_queries{p_.tokens, 0};
    if (!is_rehearsal) {
      begin_kernel();
      given_keys = p_.kv_lengths.fetch(item_, p_.slots);
      given_queries = p_.query_lengths.fetch(item_, p_.tokens);
    }
    bool bad_length = false;
    const Sequence seq = p_.sequence_of(given_keys, given_queries, bad_length);
    const KeyRange seen[2]{p_.visible(seq, row), p_.visible(seq, row + 8)};
    const KeyRange all_seen = p_.visible(seq, first_row_, first_row_ + wgmma_rows - 1);

    if (!is_rehearsal) memory_.has_keys.wait(0);
    float scores[keys / 2];
    multiply_keys(scores);
    if (p_.key_mask.data != nullptr) add_key_terms(scores, memory_.key_terms);
    hide(scores, seen);
    RowWeights weights;
    weights.raise(p_, scores);
    weights.weigh<keys / 2>(p_, scores);
    uint4 probabilities[keys / 16];
    as_operands<T>(scores, probabilities);

    if (!is_rehearsal) {
      memory_.has_values.wait(0);
      if (all_seen.begin > 0 || all_seen.end < keys) clear_values_outside(all_seen);
    }
    float sums[panels * 32];
    multiply_values(sums, probabilities);
    store(sums, weights, is_rehearsal);
    if (bad_length && threadIdx.x == 0) p_.report_length(item_);
  }

 private:
  __device__ void multiply_keys(float (&scores)[keys / 2]) const {
    const std::uint64_t query = wgmma_descriptor(memory_.queries);
    const std::uint64_t key = wgmma_descriptor(memory_.key_rows);
    wgmma_fence();
#pragma unroll
    for (int k = 0; k < 4 * panels; ++k) {
      wgmma<T>(scores, query + k / 4 * wgmma_rows * 8 + k % 4 * 2,
               key + k / 4 * keys * 8 + k % 4 * 2, k > 0);
    }
    wgmma_commit();
    wgmma_wait<0>();
    fence_registers(scores);
  }

  /// It goes by parts of 32 keys, of which most are seen whole.
  static __device__ void hide(float (&scores)[keys / 2], const KeyRange (&seen)[2]) {
    const int begin = __reduce_max_sync(all_lanes, max(seen[0].begin, seen[1].begin));
    const int end = __reduce_min_sync(all_lanes, min(seen[0].end, seen[1].end));
    if (begin == 0 && end == keys) return;
#pragma unroll
    for (int first = 0; first < keys; first += 32) {
      if (begin <= first && first + 32 <= end) continue;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        hide_unseen(reinterpret_cast<float (&)[16]>(scores[first / 2]), half,
                    {seen[half].begin - first, seen[half].end - first});
      }
    }
  }

  /// Those rows may hold NaN, which a weight of 0 would not remove.
  __device__ void clear_values_outside(KeyRange seen) const {
    const int count = seen.end - seen.begin;
#pragma unroll 1
    for (int i = static_cast<int>(threadIdx.x / 8); i < keys - count; i += warpgroup_threads / 8) {
#pragma unroll
      for (auto& panel : memory_.values)
        reinterpret_cast<uint4*>(panel[i < seen.begin ? i : i + count])[threadIdx.x % 8] = {};
    }
    fence_proxy_async();
    named_barrier_sync(1, warpgroup_threads);
  }

  __device__ void multiply_values(float (&sums)[panels * 32],
                                  uint4 (&probabilities)[keys / 16]) const {
    const std::uint64_t value =
        wgmma_panels_descriptor(shared_address(memory_.values), keys * row_bytes);
#pragma unroll
    for (uint4& own : probabilities) fence_registers(own);
    wgmma_fence();
#pragma unroll
    for (int k = 0; k < keys / 16; ++k)
      wgmma<T, true>(sums, probabilities[k], value + k * wgmma_k_rows_step, k > 0);
    wgmma_commit();
    wgmma_wait<0>();
    fence_registers(sums);
  }

  /// A warp's results pass through the place of its queries, to leave in whole rows.
  __device__ void store(const float (&sums)[panels * 32], const RowWeights& weights,
                        bool is_rehearsal) const {
    const auto lane = static_cast<int>(threadIdx.x % warp_size);
    const auto warp_row = static_cast<int>(threadIdx.x / warp_size * 16);
    const auto staged = [&](int row, int vector) {
      return reinterpret_cast<uint4*>(memory_.queries[vector / 8][warp_row + row]) +
             (vector % 8 ^ row % 8);
    };
    weights.normalise<T>(sums, [&](int vector, const uint4& matrices) {
      if (!is_rehearsal) stmatrix(staged(lane % 16, vector + lane / 16), matrices);
    });
    __syncwarp();
    const int first = first_row_ + warp_row + lane / 8;
    T* const output = p_.output.row<T>(item_, head_, first) + lane % 8 * 8;
    NonFiniteWatch<T> watch;
#pragma unroll
    for (int i = 0; i < 4 * panels; ++i) {
      const int below = i / panels * 4;
      const int vector = i % panels * 8 + lane % 8;
      const uint4 result = *staged(below + lane / 8, vector);
      if (is_rehearsal || first + below >= p_.tokens || vector * 8 >= p_.value_size) continue;
      reinterpret_cast<uint4*>(output + below * p_.output.token)[i % panels * 8] = result;
      watch.add({result.x, result.y, result.z, result.w});
    }
    if (p_.non_finite != nullptr) watch.report(p_.non_finite);
  }

  const Params& p_;
  Memory<panels, keys>& memory_;
  int item_, head_, first_row_;
};

template <class T, int panels, int keys>
__global__ void __launch_bounds__(warpgroup_threads + warp_size)
    one_pass_attention(const __grid_constant__ Params p) {
  extern __shared__ __align__(swizzle_bytes) char one_pass_memory[];
  auto& memory = *reinterpret_cast<Memory<panels, keys>*>(one_pass_memory);
  const Block<T, panels, keys> block(p, memory);
  if (threadIdx.x == 0) {
    memory.has_keys.init(p.key_mask.data != nullptr ? 2 : 1);
    memory.has_values.init(1);
    fence_mbarrier_init();
  } else if (threadIdx.x == warp_size) {
    prefetch_tensor_map(p.query_map);
    prefetch_tensor_map(p.key_map);
    prefetch_tensor_map(p.value_map);
  }
  __syncthreads();
  const int warp = uniform_warp();
  if (warp == static_cast<int>(blockDim.x) / warp_size - 1) block.load();
  if (warp == 4) return;
#pragma unroll 1
  for (int rehearsals = blockDim.x > warpgroup_threads ? 1 : 0; rehearsals >= 0; --rehearsals)
    block.attend(rehearsals > 0);
}

bool is_fastest(const AttentionShape& shape, int64_t multiprocessors) {
  // With few queries, split-KV decode packs the heads of a group into one tile. The other kernels
  // also skip the tiles of keys that a query cannot see.
  if (shape.tokens <= 8 || ((shape.causal || shape.window > 0) && shape.slots > 96)) return false;
  // A large block leaves too few others on its SM to hide its loads.
  const int64_t small_keys = std::max(shape.size, shape.value_size) <= tma_box_width ? 128 : 64;
  const int64_t blocks = shape.batch * shape.heads * divide_up<int64_t>(shape.tokens, wgmma_rows);
  return shape.slots <= small_keys || blocks <= (shape.slots <= 128 ? 2 : 1) * multiprocessors;
}

Support supports(const Case& problem) {
  const AttentionShape shape(problem);
  if (shape.slots > max_keys) return Support::no(text("it takes up to {} keys", max_keys));
  if (has_bias(shape) || shape.softcap > 0)
    return Support::no("it takes no soft cap, and no mask that differs from query to query");
  Support support = supports_tma_attention(problem, max_size);
  support.reluctant = !is_fastest(shape, problem.gpu->multiprocessors);
  return support;
}

template <class T, int panels, int keys, int... more>
Launcher<Params> launcher_for(int slots) {
  if constexpr (sizeof...(more) > 0) {
    if (slots > keys) return launcher_for<T, panels, more...>(slots);
  }
  return {one_pass_attention<T, panels, keys>, 1, warpgroup_threads, sizeof(Memory<panels, keys>)};
}

Prepared prepare(const Case& problem, const Choice& /*choice*/) {
  Params p{TmaAttentionParams(problem)};
  p.row_tiles = Divisor(divide_up(p.tokens, wgmma_rows));
  Launcher<Params> launcher = with_half_type(problem.inputs[0].dtype, [&]<class T>(T) {
    return std::max(p.size, p.value_size) <= tma_box_width
               ? launcher_for<T, 1, 64, 96, 128, 160, 192, 256>(p.slots)
               : launcher_for<T, 2, 64, 96, 128, 160, 192, 256>(p.slots);
  });
  launcher.params = p;
  launcher.blocks = blocks_for(int64_t{p.batch} * p.heads() * p.row_tiles, 1);
  // Blocks that share an SM would hold each other up with their rehearsals.
  if (2 * int64_t{launcher.blocks} <= problem.gpu->multiprocessors) launcher.threads.x += warp_size;
  return prepared_launch(launcher);
}

}  // namespace

void add_one_pass_attention_kernel(KernelDefs& defs) {
  defs.push_back(own_kernel<Params>("cuda.attention_one_pass", ops::Attention::name,
                                    {.priority = 46,
                                     .supports = supports,
                                     .prepare = prepare,
                                     .describe_fault = describe_attention_fault,
                                     .marks_non_finite = true}));
}

}  // namespace runner::cuda::sm90
