#pragma once

#include <cfloat>
#include <utility>

#include "kernels/cuda/attention.cuh"
#include "kernels/cuda/mma.cuh"
#include "kernels/power_of_two.h"

// Attention on tensor cores, with a running softmax over tiles of 64 keys in shared memory.
//
// A block's rows are (token, head) pairs of one KV head, so a group of query heads reads its keys
// once. Its four warps divide the work in one of two ways:
//
//   wide    64 rows; each warp takes 16 of them, and all of a tile's keys
//   narrow  16 rows; each warp takes all of them, and 16 of a tile's keys
//
// Narrow blocks may also split the keys among themselves, and leave partial results to `combine`.
namespace runner::cuda::tiles {

inline constexpr int warps = 4;
inline constexpr int threads = warps * warp_size;
inline constexpr int warp_rows = 16;
inline constexpr int tile_keys = 64;

struct Params : AttentionParams {
  int row_tiles = 1;
  int splits = 1;
  unsigned group_multiplier = 1;
  unsigned group_shift = 0;
  /// By item, KV head, row and split: `value_size` sums, then the greatest score and the total.
  float* partials = nullptr;

  [[nodiscard]] __host__ __device__ int rows() const { return tokens * group; }
  /// row / group, which would take twenty instructions.
  [[nodiscard]] __device__ int token_of(int row) const {
    return static_cast<int>((static_cast<std::uint64_t>(row) * group_multiplier) >> group_shift);
  }
  [[nodiscard]] __host__ __device__ int partial_floats() const { return value_size + 4; }
};

/// For head sizes up to D. Rows are padded by one vector, which keeps ldmatrix off shared banks.
template <int D, bool wide>
struct Layout {
  static constexpr int block_rows = wide ? warps * warp_rows : warp_rows;
  static constexpr int warp_keys = wide ? tile_keys : tile_keys / warps;
  static constexpr int stages = D == 64 && !wide ? 3 : 2;
  static constexpr int pitch = D + 8;
  static constexpr int stage_elements = 2 * tile_keys * pitch;
  static constexpr std::size_t shared_bytes = 2 * (block_rows * pitch + stages * stage_elements);
};

/// A warp's running result. Each thread has two rows: [0] is row lane / 4, and [1] eight further.
template <int D>
struct Running {
  float sums[D / 8][4]{};
  float greatest[2] = {-FLT_MAX, -FLT_MAX};  ///< Scores are in powers of two.
  float total[2]{};                          ///< This thread's share.
};

/// Takes in `keys` keys. `limits` says how many of them each of the thread's rows sees.
/// `scale` is positive.
template <class T, int D, int keys>
__device__ void attend(Running<D>& running, const T* query, const T* key, const T* value,
                       const int (&limits)[2], float scale) {
  constexpr int pitch = D + 8;
  const auto lane = static_cast<int>(threadIdx.x % warp_size);
  float scores[keys / 8][4]{};
#pragma unroll
  for (int d = 0; d < D; d += 16) {
    const uint4 q = load_matrices<false>(query + lane % 16 * pitch + d + lane / 16 * 8);
#pragma unroll
    for (int n = 0; n < keys / 8; n += 2) {
      const uint4 k = load_matrices<false>(key + (n * 8 + lane % 8 + lane / 16 * 8) * pitch + d +
                                           lane / 8 % 2 * 8);
      mma<T>(scores[n], q, k.x, k.y);
      mma<T>(scores[n + 1], q, k.z, k.w);
    }
  }

#pragma unroll
  for (int r = 0; r < 2; ++r) {
    if (limits[r] < keys) {
#pragma unroll
      for (int i = 0; i < keys / 4; ++i) {
        if (i / 2 * 8 + i % 2 >= limits[r] - lane % 4 * 2) scores[i / 2][2 * r + i % 2] = -INFINITY;
      }
    }
    float greatest = -INFINITY;
#pragma unroll
    for (int i = 0; i < keys / 4; ++i) greatest = fmaxf(greatest, scores[i / 2][2 * r + i % 2]);
    greatest = fmaxf(reduce_lanes<4>(greatest, Greatest{}) * scale, running.greatest[r]);
    const float shrink = power_of_two(running.greatest[r] - greatest);
    running.greatest[r] = greatest;
    running.total[r] *= shrink;
#pragma unroll
    for (int i = 0; i < keys / 4; ++i) {
      float& score = scores[i / 2][2 * r + i % 2];
      score = power_of_two(score * scale - greatest);
      running.total[r] += score;
    }
#pragma unroll
    for (int i = 0; i < D / 4; ++i) running.sums[i / 2][2 * r + i % 2] *= shrink;
  }

#pragma unroll
  for (int n = 0; n < keys / 8; n += 2) {
    const uint4 weights{pair_of<T>(scores[n][0], scores[n][1]),
                        pair_of<T>(scores[n][2], scores[n][3]),
                        pair_of<T>(scores[n + 1][0], scores[n + 1][1]),
                        pair_of<T>(scores[n + 1][2], scores[n + 1][3])};
#pragma unroll
    for (int d = 0; d < D / 8; d += 2) {
      const uint4 v =
          load_matrices<true>(value + (n * 8 + lane % 16) * pitch + d * 8 + lane / 16 * 8);
      mma<T>(running.sums[d], weights, v.x, v.y);
      mma<T>(running.sums[d + 1], weights, v.z, v.w);
    }
  }
}

/// Where a block works.
struct Place {
  int item, kv_head, first_row, split;

  template <class T>
  [[nodiscard]] __device__ T* row_of(const Params& p, const AttentionOperand& operand,
                                     int row) const {
    const int token = p.token_of(row);
    return operand.row<T>(item, kv_head * p.group + row - token * p.group, token);
  }
};

/// Each warp writes its own rows, through its part of the query's shared memory.
template <class T, int D>
__device__ void finish_wide(const Params& p, const Place& place, const Running<D>& running,
                            T* rows) {
  constexpr int pitch = D + 8;
  const auto lane = static_cast<int>(threadIdx.x % warp_size);
  __syncwarp();
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    const float total = reduce_lanes<4>(running.total[r], Sum{});
    const float scale = 1 / total;
#pragma unroll
    for (int d = 0; d < D / 8; ++d) {
      *reinterpret_cast<Word*>(rows + (lane / 4 + 8 * r) * pitch + d * 8 + lane % 4 * 2) =
          total == 0
              ? 0
              : pair_of<T>(running.sums[d][2 * r] * scale, running.sums[d][2 * r + 1] * scale);
    }
  }
  __syncwarp();
  for (int i = lane; i < warp_rows * D / 8; i += warp_size) {
    const int row =
        place.first_row + static_cast<int>(threadIdx.x / warp_size) * warp_rows + i / (D / 8);
    const int column = i % (D / 8) * 8;
    if (row >= p.rows() || column >= p.value_size) continue;
    store_pack(place.row_of<T>(p, p.output, row) + column,
               load_pack<8>(rows + i / (D / 8) * pitch + column));
  }
}

/// Merges `count` partial results, `stride` floats apart, for eight columns from `column` on.
struct Merged {
  Pack<float, 8> sums{};
  float greatest = -FLT_MAX;
  float total = 0;

  __device__ Merged(const float* partial, int count, int stride, int column, int statistics) {
#pragma unroll 4
    for (int i = 0; i < count; ++i, partial += stride) {
      const auto own = load_pack<8>(partial + column);
      const float2 pair = *reinterpret_cast<const float2*>(partial + statistics);
      const float next = fmaxf(greatest, pair.x);
      const float shrink = power_of_two(greatest - next);
      const float weight = power_of_two(pair.x - next);
#pragma unroll
      for (int e = 0; e < 8; ++e) sums.set(e, sums[e] * shrink + own[e] * weight);
      total = total * shrink + pair.y * weight;
      greatest = next;
    }
  }

  template <class T>
  __device__ void store(T* address) const {
    Pack<T, 8> result;
    const float scale = 1 / total;
#pragma unroll
    for (int e = 0; e < 8; ++e) result.set(e, total == 0 ? 0 : sums[e] * scale);
    store_pack(address, result);
  }
};

/// The warps merge their results through the keys' shared memory.
template <class T, int D>
__device__ void finish_narrow(const Params& p, const Place& place, const Running<D>& running,
                              float* shared) {
  constexpr int pitch = D + 8;
  const auto thread = static_cast<int>(threadIdx.x);
  const int lane = thread % warp_size;
  __syncthreads();
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    float* row = shared + (thread / warp_size * warp_rows + lane / 4 + 8 * r) * pitch;
#pragma unroll
    for (int d = 0; d < D / 8; ++d) {
      *reinterpret_cast<float2*>(row + d * 8 + lane % 4 * 2) = {running.sums[d][2 * r],
                                                                running.sums[d][2 * r + 1]};
    }
    const float total = reduce_lanes<4>(running.total[r], Sum{});
    if (lane % 4 == 0) *reinterpret_cast<float2*>(row + D) = {running.greatest[r], total};
  }
  __syncthreads();
  for (int i = thread; i < warp_rows * D / 8; i += threads) {
    const int row = place.first_row + i / (D / 8);
    const int column = i % (D / 8) * 8;
    if (row >= p.rows() || column >= p.value_size) continue;
    const Merged merged(shared + i / (D / 8) * pitch, warps, warp_rows * pitch, column, D);
    if (p.splits == 1) {
      merged.store(place.row_of<T>(p, p.output, row) + column);
      continue;
    }
    const int64_t index = (place.item * p.kv_heads + place.kv_head) * p.rows() + row;
    float* partial = p.partials + (index * p.splits + place.split) * p.partial_floats();
    store_pack(partial + column, merged.sums);
    if (column == 0)
      *reinterpret_cast<float2*>(partial + p.value_size) = {merged.greatest, merged.total};
  }
}

template <class T, int D, bool wide>
__global__ void __launch_bounds__(threads) attention(const __grid_constant__ Params p) {
  using L = Layout<D, wide>;
  extern __shared__ uint4 shared[];
  T* queries = reinterpret_cast<T*>(shared);
  T* stages = queries + L::block_rows * L::pitch;
  const auto thread = static_cast<int>(threadIdx.x);
  const int warp = thread / warp_size;

  // The last rows go first: under a causal mask they have the most keys.
  auto block = static_cast<int>(blockIdx.x);
  const auto take = [&](int count) { return std::exchange(block, block / count) % count; };
  const int split = take(p.splits);
  const int row_tile = p.row_tiles - 1 - take(p.row_tiles);
  const int kv_head = take(p.kv_heads);
  const Place place{block, kv_head, row_tile * L::block_rows, split};
  constexpr int row_hop = threads / (D / 8);
  const int own_row = thread / (D / 8);
  const int column = thread % (D / 8) * 8;
  begin_kernel();

#pragma unroll
  for (int hop = 0; hop < L::block_rows; hop += row_hop) {
    const int row = place.first_row + own_row + hop;
    copy_async(queries + (own_row + hop) * L::pitch + column,
               place.row_of<T>(p, p.query, row) + column, row < p.rows() && column < p.size);
  }
  const Lengths lengths = p.lengths(place.item, thread + split + row_tile + kv_head == 0);
  const int last_token = min(p.token_of(place.first_row + L::block_rows - 1), lengths.queries - 1);
  const int keys = last_token < p.token_of(place.first_row) ? 0 : lengths.visible(last_token);
  const int all_tiles = (keys + tile_keys - 1) / tile_keys;
  const int share = (all_tiles + p.splits - 1) / p.splits;
  const int begin = split * share;
  const int end = min(begin + share, all_tiles);

  // Zeros stand in for what lies beyond the keys, which may be NaN or outside the tensor.
  int next_slot = begin * tile_keys + own_row;
  const T* key = p.key.row<T>(place.item, kv_head, next_slot) + column;
  const T* value = p.value.row<T>(place.item, kv_head, next_slot) + column;
  const int key_end = column < p.size ? keys : 0;
  const int value_end = column < p.value_size ? keys : 0;
  const auto stage_of = [&](int tile) {
    return stages + static_cast<unsigned>(tile - begin) % L::stages * L::stage_elements;
  };
  const auto fetch = [&](int tile) {
    if (tile < end) {
      T* to = stage_of(tile) + own_row * L::pitch + column;
#pragma unroll
      for (int row = 0; row < tile_keys; row += row_hop, next_slot += row_hop) {
        copy_async(to + row * L::pitch, key, next_slot < key_end);
        copy_async(to + (tile_keys + row) * L::pitch, value, next_slot < value_end);
        key += row_hop * p.key.token_stride;
        value += row_hop * p.value.token_stride;
      }
    }
    commit_copies();
  };
#pragma unroll
  for (int ahead = 0; ahead < L::stages; ++ahead) fetch(begin + ahead);

  const int warp_row = wide ? warp * warp_rows : 0;
  const int warp_key = wide ? 0 : warp * L::warp_keys;
  const int thread_row = place.first_row + warp_row + thread % warp_size / 4;
  const int visible[2] = {lengths.visible(p.token_of(thread_row)),
                          lengths.visible(p.token_of(thread_row + 8))};
  Running<D> running;
  for (int tile = begin; tile < end; ++tile) {
    wait_for_copies<L::stages - 1>();
    __syncthreads();
    const int first_key = tile * tile_keys + warp_key;
    const T* own_keys = stage_of(tile) + warp_key * L::pitch;
    attend<T, D, L::warp_keys>(
        running, queries + warp_row * L::pitch, own_keys, own_keys + tile_keys * L::pitch,
        {visible[0] - first_key, visible[1] - first_key}, p.scale * 1.44269504F);
    if (tile + L::stages < end) __syncthreads();
    fetch(tile + L::stages);
  }
  wait_for_copies<0>();
  if constexpr (wide) {
    __syncthreads();
    finish_wide(p, place, running, queries + warp_row * L::pitch);
  } else {
    finish_narrow<T>(p, place, running, reinterpret_cast<float*>(stages));
  }
}

/// A thread merges eight columns of one row over the splits.
template <class T>
__global__ void __launch_bounds__(threads) combine(const __grid_constant__ Params p) {
  const int per_row = p.value_size / 8;
  const auto index = static_cast<int>(global_thread() / per_row);
  const auto column = static_cast<int>(global_thread() % per_row * 8);
  const int head = index / p.rows();
  const Place place{head / p.kv_heads, head % p.kv_heads, 0, 0};
  T* output = place.row_of<T>(p, p.output, index % p.rows()) + column;
  begin_kernel();
  if (place.item >= p.batch) return;
  const float* first = p.partials + static_cast<int64_t>(index) * p.splits * p.partial_floats();
  Merged(first, p.splits, p.partial_floats(), column, p.value_size).store(output);
}

}  // namespace runner::cuda::tiles
