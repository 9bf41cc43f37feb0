#pragma once

#include "kernels/cuda/attention_tiles.cuh"

// Attention for many rows, over tiles of 64 keys in shared memory. Built for sm_90a, four warps
// multiply together straight from there; otherwise each loads its own operands.
namespace runner::cuda::tiles {

inline constexpr int tile_keys = 64;

/// A matrix in shared memory, as panels of 64 columns. In a panel a row takes 128 bytes, and its
/// vectors are permuted by the row's number, which keeps eight rows off each other's banks.
template <int rows>
struct Panels {
  uint4* first;  ///< Aligned to 1,024 bytes.

  [[nodiscard]] __device__ uint4* panel(int index) const { return first + index * rows * 8; }
  [[nodiscard]] __device__ uint4* at(int row, int vector) const {
    return panel(vector / 8) + row * 8 + ((vector ^ row) & 7);
  }
};

template <int D, int warps>
struct WideLayout {
  static constexpr int rows = warps * Wide::warp_rows;
  static constexpr int stages = D == 64 ? 3 : 2;
  static constexpr int tile_vectors = tile_keys * D / 8;
  static constexpr std::size_t shared_bytes = (rows * D / 8 + 2 * stages * tile_vectors) * 16;
  static constexpr int least_blocks = D == 64 ? 16 / warps : D == 128 ? 2 : 1;
};

using Sums = float[8][4];  ///< A warp's 16 rows of 64 columns.

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/// Describes a part of a panel to the tensor cores: its address, 1,024 bytes from eight rows to the
/// next, and the permutation.
__device__ inline std::uint64_t describe(const uint4* first) {
  return std::uint64_t{0x40000040} << 32U | 0x400000U | (shared_address(first) & 0x3FFFFU) >> 4U;
}

// clang-format off
#define RUNNER_GROUP(c, n) "+f"(c[n][0]), "+f"(c[n][1]), "+f"(c[n][2]), "+f"(c[n][3])
#define RUNNER_PRODUCT(type, operands, c, add, ...)                                                \
  asm volatile("{.reg .pred p; setp.ne.b32 p, %32, 0;"                                             \
               "wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type                         \
               " {%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,"   \
               "%22,%23,%24,%25,%26,%27,%28,%29,%30,%31}," operands ";}"                           \
               : RUNNER_GROUP(c, 0), RUNNER_GROUP(c, 1), RUNNER_GROUP(c, 2), RUNNER_GROUP(c, 3),   \
                 RUNNER_GROUP(c, 4), RUNNER_GROUP(c, 5), RUNNER_GROUP(c, 6), RUNNER_GROUP(c, 7)    \
               : "r"(add), __VA_ARGS__)
#define RUNNER_TYPED_PRODUCT(...)                                                                  \
  if constexpr (std::is_same_v<T, __half>) RUNNER_PRODUCT("f16", __VA_ARGS__);                     \
  else RUNNER_PRODUCT("bf16", __VA_ARGS__)
// clang-format on

/// Keeps the compiler from moving a use of `sums` past the products that run behind its back.
__device__ inline void pin(Sums& sums) {
#pragma unroll
  for (auto& group : sums) asm volatile("" : RUNNER_GROUP((&group), 0)::"memory");
}

__device__ inline void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

__device__ inline void finish_products() {
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
}

/// Before the barrier after which the tensor cores read what this thread copied.
__device__ inline void publish_copies() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

template <class T, int D, int rows>
__device__ void score(Sums& scores, Panels<rows> queries, Panels<tile_keys> keys, int warp) {
  const std::uint64_t a = describe(queries.at(warp / 4 * 64, 0));
  const std::uint64_t b = describe(keys.first);
  begin_products();
#pragma unroll
  for (int k = 0; k < D / 16; ++k) {
    RUNNER_TYPED_PRODUCT("%33, %34, p, 1, 1, 0, 0", scores, k,
                         "l"(a + k / 4 * rows * 8 + k % 4 * 2),
                         "l"(b + k / 4 * tile_keys * 8 + k % 4 * 2));
  }
  finish_products();
  pin(scores);
}

template <class T, int panels>
__device__ void accumulate(Sums (&sums)[panels], uint4 (&weights)[4], Panels<tile_keys> values) {
  const std::uint64_t b = describe(values.first);
#pragma unroll
  for (Sums& own : sums) pin(own);
#pragma unroll
  for (uint4& a : weights) asm volatile("" : "+r"(a.x), "+r"(a.y), "+r"(a.z), "+r"(a.w)::"memory");
  begin_products();
#pragma unroll
  for (int i = 0; i < 4 * panels; ++i) {
    const uint4& a = weights[i % 4];
    RUNNER_TYPED_PRODUCT("{%33,%34,%35,%36}, %37, p, 1, 1, 1", sums[i / 4], 1, "r"(a.x), "r"(a.y),
                         "r"(a.z), "r"(a.w), "l"(b + i * 16 * 8));
  }
  finish_products();
#pragma unroll
  for (Sums& own : sums) pin(own);
}

#undef RUNNER_TYPED_PRODUCT
#undef RUNNER_PRODUCT
#undef RUNNER_GROUP

#else

__device__ inline void publish_copies() {}

template <class T, int D, int rows>
__device__ void score(Sums& scores, Panels<rows> queries, Panels<tile_keys> keys, int warp) {
  const auto lane = static_cast<int>(threadIdx.x % warp_size);
#pragma unroll
  for (int i = 0; i < 32; ++i) scores[i / 4][i % 4] = 0;
#pragma unroll
  for (int v = 0; v < D / 8; v += 2) {
    const uint4 q = load_matrices<false>(queries.at(warp * 16 + lane % 16, v + lane / 16));
#pragma unroll
    for (int n = 0; n < 8; n += 2) {
      const uint4 k =
          load_matrices<false>(keys.at(n * 8 + lane % 8 + lane / 16 * 8, v + lane / 8 % 2));
      mma<T>(scores[n], q, k.x, k.y);
      mma<T>(scores[n + 1], q, k.z, k.w);
    }
  }
}

template <class T, int panels>
__device__ void accumulate(Sums (&sums)[panels], uint4 (&weights)[4], Panels<tile_keys> values) {
  const auto lane = static_cast<int>(threadIdx.x % warp_size);
#pragma unroll
  for (int k = 0; k < 4; ++k) {
#pragma unroll
    for (int n = 0; n < 8 * panels; n += 2) {
      const uint4 v = load_matrices<true>(values.at(16 * k + lane % 16, n + lane / 16));
      mma<T>(sums[n / 8][n % 8], weights[k], v.x, v.y);
      mma<T>(sums[n / 8][n % 8 + 1], weights[k], v.z, v.w);
    }
  }
}

#endif

/// Starts copying a row. Eight lanes take it, a vector of each panel each.
template <int D, int rows>
__device__ void copy_row(Panels<rows> to, int row, const uint4* from, int size) {
  const auto first = static_cast<int>(threadIdx.x % 8);
#pragma unroll
  for (int v = 0; v < D / 8; v += 8) {
    copy_async(to.at(row, first) + v * rows, from + first + v,
               (first + v) * vector_elements < size);
  }
}

template <class T, int D, int warps, bool masked>
__global__ void __launch_bounds__(warps* warp_size, masked ? 1 : WideLayout<D, warps>::least_blocks)
    wide(const __grid_constant__ Wide::Params p) {
  using L = WideLayout<D, warps>;
  extern __shared__ __align__(1024) uint4 wide_memory[];
  const Panels<L::rows> queries{wide_memory};
  const auto stage = [&](int index) { return queries.panel(D / 64) + index * 2 * L::tile_vectors; };
  const auto lane = static_cast<int>(threadIdx.x % warp_size);
  // By shuffle, so that the compiler knows it to be the same throughout the warp.
  const int warp = __shfl_sync(all_lanes, static_cast<int>(threadIdx.x / warp_size), 0);

  // The last rows go first: under a causal mask they have the most keys.
  const int place = p.by_kv_heads.divide(static_cast<int>(blockIdx.x));
  const int kv_head = static_cast<int>(blockIdx.x) - place * p.kv_heads;
  RowTile tile{p.by_row_tiles.divide(place)};
  tile.index = (tile.item + 1) * p.row_tiles - 1 - place;
  Sequence own;
  if (p.packed) {
    begin_kernel();
    tile = p.tiles()[place];
    if (tile.index < 0) return;
    own = p.sequences[tile.item];
  }

  // Half of the lanes find the warp's rows in the query, and half in the output.
  const int first_row = tile.index * L::rows;
  const int warp_row = warp * Wide::warp_rows;
  const int last_row = p.rows(own) - 1;
  const AttentionOperand& operand = lane < Wide::warp_rows ? p.query : p.output;
  auto* const found =
      reinterpret_cast<uint4*>(static_cast<T*>(const_cast<void*>(operand.data)) +
                               p.row_offset(operand, tile.item, kv_head, own,
                                            min(first_row + warp_row + lane % 16, last_row)));
  KeyFinder finder(p, tile.item, kv_head, own.first_key);
  if (!p.packed) begin_kernel();

  const int2 given_keys =
      p.kv_lengths.fetch(p.kv_lengths.address(tile.item), !p.packed && p.kv_lengths.words, p.slots);
  const int2 given_queries = p.query_lengths.fetch(tile.item, p.tokens);
#pragma unroll
  for (int i = 0; i < Wide::warp_rows; i += 4) {
    copy_row<D>(queries, warp_row + i + lane / 8, from_lane(found, i + lane / 8), p.size);
  }
  bool bad_length = false;
  if (!p.packed) own = p.sequence_of(given_keys, given_queries, bad_length);
  const KeyRange range =
      p.visible(own, p.by_group.divide(first_row), p.by_group.divide(first_row + L::rows - 1));

  // Each warp copies its share of the next tile.
  constexpr int warp_keys = tile_keys / warps;
  int slot = range.begin + warp * warp_keys + lane % warp_keys;
  int2 page = finder.fetch_page(slot, range.end);
  const auto copy_tile = [&](uint4* to) {
    const KeyPlace from = finder.place(page, slot, range.end);
    slot += tile_keys;
    if (p.paged) page = finder.fetch_page(slot, range.end);
#pragma unroll
    for (int i = 0; i < warp_keys; i += 4) {
      const int row = warp * warp_keys + i + lane / 8;
      copy_row<D, tile_keys>({to}, row, from_lane(from.key, i + lane / 8), p.size);
      copy_row<D, tile_keys>({to + L::tile_vectors}, row, from_lane(from.value, i + lane / 8),
                             p.value_size);
    }
  };
#pragma unroll
  for (int ahead = 0; ahead + 1 < L::stages; ++ahead) {
    if (range.begin + ahead * tile_keys < range.end) copy_tile(stage(ahead));
    commit_copies();
  }

  const int own_row = first_row + warp_row + lane / 4;
  const KeyRange seen[2] = {p.visible(own, p.by_group.divide(own_row)),
                            p.visible(own, p.by_group.divide(own_row + 8))};
  Sums sums[D / 64]{};
  Softmax softmax[2];
  int current = 0;
  for (int start = range.begin; start < range.end; start += tile_keys) {
    wait_for_copies<L::stages - 2>();
    publish_copies();
    __syncthreads();
    if (start + (L::stages - 1) * tile_keys < range.end) {
      copy_tile(stage(current == 0 ? L::stages - 1 : current - 1));
    }
    commit_copies();

    Sums scores;
    float shrink[2];
    score<T, D>(scores, queries, {stage(current)}, warp);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if constexpr (masked) {
        if (p.mask.data != nullptr) {
          const int row = min(own_row + 8 * half, last_row);
          apply_mask<T>(p, scores, half, p.row_offset(p.mask, tile.item, kv_head, own, row), start);
        }
      }
      const float scale = masked && p.mask.data != nullptr ? 1 : p.scale * log2_e;
      shrink[half] = softmax[half].weigh(scores, half, seen[half], start, scale);
    }
    if (__any_sync(all_lanes, shrink[0] * shrink[1] != 1)) {
#pragma unroll
      for (int i = 0; i < D / 2; ++i) sums[i / 32][i / 4 % 8][i % 4] *= shrink[i / 2 % 2];
    }
    uint4 weights[4];
#pragma unroll
    for (int n = 0; n < 8; n += 2) {
      weights[n / 2] = {pair_of<T>(scores[n][0], scores[n][1]),
                        pair_of<T>(scores[n][2], scores[n][3]),
                        pair_of<T>(scores[n + 1][0], scores[n + 1][1]),
                        pair_of<T>(scores[n + 1][2], scores[n + 1][3])};
    }
    accumulate<T>(sums, weights, {stage(current) + L::tile_vectors});
    current = current + 1 == L::stages ? 0 : current + 1;
  }

  // Each warp's result goes through the memory of its queries, to leave in whole vectors.
  wait_for_copies<0>();
  __syncthreads();
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float total = reduce_lanes<4>(softmax[half].total, Sum{});
    const float scale = __fdividef(1, total);
#pragma unroll
    for (int v = 0; v < D / 8; ++v) {
      const float* pair = sums[v / 8][v % 8] + 2 * half;
      const Word word = pair_of<T>(pair[0] * scale, pair[1] * scale);
      reinterpret_cast<Word*>(queries.at(warp_row + lane / 4 + 8 * half, v))[lane % 4] =
          total == 0 ? 0 : word;
    }
  }
  __syncwarp();
#pragma unroll
  for (int i = 0; i < Wide::warp_rows; i += 4) {
    const int row = warp_row + i + lane / 8;
    uint4* output = from_lane(found, Wide::warp_rows + i + lane / 8);
#pragma unroll
    for (int panel = 0; panel < D / 64; ++panel) {
      const int v = 8 * panel + lane % 8;
      const uint4 result = *queries.at(row, v);
      if (first_row + row <= last_row && v * vector_elements < p.value_size)
        __stwb(output + v, result);
    }
  }
  finder.report(tile.item, bad_length && threadIdx.x == 0);
}

}  // namespace runner::cuda::tiles
