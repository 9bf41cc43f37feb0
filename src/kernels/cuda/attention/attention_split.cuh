#pragma once

#include <utility>

#include "src/kernels/cuda/attention/split_merge.cuh"

// Attention for a few rows, whose time is that of reading the keys and values, or of waiting for
// them. They go from memory straight into a warp's registers, a step at a time, and the next step's
// are asked for as soon as the registers are free. Warps meet only at the end.
//
// A product may take its depth in any order that both operands share, so each lane loads whole
// vectors. The second product is transposed, values^T * weights^T, which wastes no rows of it.
namespace runner::cuda::tiles {

inline constexpr int step_keys = 16;

/// Past the L1 cache, since nothing is read twice.
__device__ inline uint4 load_once(const uint4* address) {
  uint4 v;
  asm volatile("ld.global.L1::no_allocate.L2::128B.v4.u32 {%0,%1,%2,%3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "l"(address)
               : "memory");
  return v;
}

/// A warp's registers. With g = lane / 4 and t = lane % 4, a lane has vectors t, t + 4, ... of
/// query rows and keys g, g + 8, ..., and vectors g, g + 8, ... of values 2t, 2t + 1, 2t + 8, ...
template <class T, int D, int octets>
struct Warp {
  static constexpr int groups = step_keys / 8;

  int g = static_cast<int>(threadIdx.x % warp_size / 4);
  int t = static_cast<int>(threadIdx.x % 4);
  uint4 queries[2][D / 32]{};
  uint4 keys[groups][D / 32];
  uint4 values[2 * groups][D / 64];
  /// For rows 2t and 2t + 1 of each octet, in the columns of this lane's values.
  float sums[octets][D / 16][4]{};
  Softmax softmax[octets];

  [[nodiscard]] __device__ int value_key(int i) const { return i / 2 * 8 + 2 * t + i % 2; }

  using KeyRows = const uint4* [groups];
  using ValueRows = const uint4 * [2 * groups];

  __device__ void find_keys(KeyRows& rows, const KeyPlace& place) const {
#pragma unroll
    for (int n = 0; n < groups; ++n) rows[n] = from_lane(place.key, 8 * n + g);
  }

  __device__ void find_values(ValueRows& rows, const KeyPlace& place) const {
#pragma unroll
    for (int i = 0; i < 2 * groups; ++i) rows[i] = from_lane(place.value, value_key(i));
  }

  /// A row's vector `first`, and others that evenly follow it. Its last stands in for those beyond
  /// its `size`: the queries are zero there, and such columns of the result are dropped.
  template <int count>
  static __device__ void load(uint4 (&vectors)[count], const uint4* row, int first, int size) {
#pragma unroll
    for (int j = 0; j < count; ++j) {
      const unsigned index = first + j * D / vector_elements / count;
      vectors[j] = load_once(row + min(index, static_cast<unsigned>(size) / vector_elements - 1));
    }
  }

  __device__ void load_queries(int octet, const uint4* row, int size) {
#pragma unroll
    for (int j = 0; j < D / 32; ++j) {
      if ((t + 4 * j) * vector_elements < size) queries[octet][j] = row[t + 4 * j];
    }
  }

  __device__ void load_keys(const KeyRows& rows, int size) {
#pragma unroll
    for (int n = 0; n < groups; ++n) load(keys[n], rows[n], t, size);
  }

  __device__ void load_values(const ValueRows& rows, int size) {
#pragma unroll
    for (int i = 0; i < 2 * groups; ++i) load(values[i], rows[i], g, size);
  }

  __device__ void score(float (&scores)[groups][4]) const {
#pragma unroll
    for (int j = 0; j < D / 32; ++j) {
      const uint4& upper = queries[0][j];
      const uint4& lower = queries[1][j];
#pragma unroll
      for (int n = 0; n < groups; ++n) {
        mma<T>(scores[n], {upper.x, lower.x, upper.y, lower.y}, keys[n][j].x, keys[n][j].y);
        mma<T>(scores[n], {upper.z, lower.z, upper.w, lower.w}, keys[n][j].z, keys[n][j].w);
      }
    }
  }

  /// `factor` is row g's.
  __device__ void shrink(int octet, float factor) {
    const float factors[2] = {__shfl_sync(all_lanes, factor, 8 * t),
                              __shfl_sync(all_lanes, factor, 8 * t + 4)};
#pragma unroll
    for (int i = 0; i < D / 4; ++i) sums[octet][i / 4][i % 4] *= factors[i % 2];
  }

  /// Only the first `count` values are real. The others may be NaN.
  __device__ void accumulate(const float (&weights)[groups][4], int count) {
    if (count < step_keys) {
#pragma unroll
      for (int i = 0; i < 2 * groups * (D / 64); ++i) {
        if (value_key(i / (D / 64)) >= count) values[i / (D / 64)][i % (D / 64)] = {};
      }
    }
#pragma unroll
    for (int n = 0; n < groups; n += 2) {
#pragma unroll
      for (int m = 0; m < D / 16; ++m) {
        const auto word = [&](int i) {
          const uint4& v = values[2 * n + i][m / 4];
          return m % 4 == 0 ? v.x : m % 4 == 1 ? v.y : m % 4 == 2 ? v.z : v.w;
        };
        const uint4 columns{
            __byte_perm(word(0), word(1), 0x5410), __byte_perm(word(0), word(1), 0x7632),
            __byte_perm(word(2), word(3), 0x5410), __byte_perm(word(2), word(3), 0x7632)};
#pragma unroll
        for (int o = 0; o < octets; ++o) {
          mma<T>(sums[o][m], columns, pair_of<T>(weights[n][2 * o], weights[n][2 * o + 1]),
                 pair_of<T>(weights[n + 1][2 * o], weights[n + 1][2 * o + 1]));
        }
      }
    }
  }
};

template <class T, int D, int octets, bool masked>
__global__ void __launch_bounds__(Narrow::most_warps* warp_size, D* octets == 64 ? 2 : 1)
    narrow(const __grid_constant__ Narrow::Params p) {
  using W = Warp<T, D, octets>;
  W w;
  const auto lane = static_cast<int>(threadIdx.x % warp_size);
  // By shuffle, so that the compiler knows it to be the same throughout the warp.
  const int warp = __shfl_sync(all_lanes, static_cast<int>(threadIdx.x / warp_size), 0);
  const auto warps = static_cast<int>(blockDim.x / warp_size);
  auto block = static_cast<int>(blockIdx.x);
  const auto take = [&](int count) { return std::exchange(block, block / count) % count; };
  Share share{.split = take(p.splits), .splits = p.splits};
  const int first_row = take(p.row_tiles) * p.block_rows;
  const int kv_head = take(p.kv_heads);
  share.item = block;
  share.first = block * p.splits;
  Merger<T, D> merger(p, share.split, warp);

  // Steps go round the warps, so where a warp starts does not depend on the length. In a plain
  // cache, all that leads up to the first loads then overlaps the previous kernel, and the length
  // arrives beside the keys instead of before them.
  const bool early = !p.paged && !p.packed && p.window == p.no_window && p.spare_shares == 0;
  const int own_key = lane % step_keys;
  const int first_token = p.by_group.divide(first_row);
  const int last_token = p.by_group.divide(first_row + p.block_rows - 1);
  Sequence own{0, p.tokens, 0, p.slots};
  KeyRange range{0, p.slots};
  bool bad_length = false;
  if (!early) {
    begin_kernel();
    if (p.spare_shares > 0) {
      share = balanced_share(p, block);
      if (__all_sync(all_lanes, share.splits == 0)) return;
      if (static_cast<int>(threadIdx.x) + share.split + first_row + kv_head == 0) {
        p.shares[share.item] = {share.first, share.splits};
      }
    }
    own = p.packed ? p.sequences[share.item]
                   : p.sequence_of(p.kv_lengths.fetch(share.item, p.slots),
                                   p.query_lengths.fetch(share.item, p.tokens), bad_length);
    if (first_row >= p.rows(own) || p.rows(own) > p.most_rows) return;
    range = p.visible(own, first_token, last_token);
  }
  const int item = share.item;
  const int stride = share.splits * warps * step_keys;
  int start = range.begin + (share.split * warps + warp) * step_keys;
  KeyFinder finder(p, item, kv_head, own.first_key);
  KeyPlace place =
      finder.place(finder.fetch_page(start + own_key, range.end), start + own_key, range.end);
  typename W::KeyRows keys;
  typename W::ValueRows values;
  w.find_keys(keys, place);
  w.find_values(values, place);
  const auto own_row = [&](int octet) { return min(first_row + 8 * octet + w.g, p.rows(own) - 1); };
  const uint4* queries[octets];
  int tokens[octets];
#pragma unroll
  for (int o = 0; o < octets; ++o) {
    const T* query =
        static_cast<const T*>(p.query.data) + p.row_offset(p.query, item, kv_head, own, own_row(o));
    queries[o] = reinterpret_cast<const uint4*>(query);
    tokens[o] = p.by_group.divide(own_row(o));
  }
  const int* kv_length = p.kv_lengths.address(item);
  const int* query_length = p.query_lengths.address(item);
  if (early) {
    merger.aim(share, kv_head, own, first_row);
    const auto prefetch = [&](const KeyPlace& rows) {
      for (int j = lane / step_keys * 8; j < D / 8; j += warp_size / step_keys * 8) {
        if (j * vector_elements < p.size) prefetch_to_l2(rows.key + j);
        if (j * vector_elements < p.value_size) prefetch_to_l2(rows.value + j);
      }
    };
    // Two steps fill the time for which the kernel before leaves the memory idle; more are slower.
    prefetch(place);
    if (const int next = start + stride + own_key; next < p.slots)
      prefetch(finder.plain_place(next));
    if (p.kv_lengths.words != nullptr) prefetch_to_l2(kv_length);
    if (p.query_lengths.words != nullptr) prefetch_to_l2(query_length);
    begin_kernel();
  }

  const int2 given_keys = p.kv_lengths.fetch(kv_length, early && p.kv_lengths.words, own.keys);
  const int2 given_queries =
      p.query_lengths.fetch(query_length, early && p.query_lengths.words, own.queries);
#pragma unroll
  for (int o = 0; o < octets; ++o) w.load_queries(o, queries[o], p.size);
  w.load_keys(keys, p.size);
  w.load_values(values, p.value_size);
  int2 page{};
  if (!early) {
    page = finder.fetch_page(start + stride + own_key, range.end);
    merger.aim(share, kv_head, own, first_row);
  }
  const Sequence lengths = p.sequence_of(given_keys, given_queries, bad_length);
  const int end = p.visible(lengths, first_token, last_token).end;
  KeyRange seen[octets];
#pragma unroll
  for (int o = 0; o < octets; ++o) seen[o] = p.visible(lengths, tokens[o]);

  for (; start < end; start += stride) {
    float scores[W::groups][4]{};
    w.score(scores);
    const bool more = start + stride < end;
    if (more) {
      place = finder.place(page, start + stride + own_key, end);
      w.find_keys(keys, place);
      w.load_keys(keys, p.size);
      page = finder.fetch_page(start + 2 * stride + own_key, end);
    }
    const bool has_mask = masked && p.mask.data != nullptr;
#pragma unroll
    for (int o = 0; o < octets; ++o) {
      if (has_mask) {
        apply_mask<T>(p, scores, o, p.row_offset(p.mask, item, kv_head, own, own_row(o)), start);
      }
      w.shrink(o, w.softmax[o].weigh(scores, o, seen[o], start, has_mask ? 1 : p.scale * log2_e));
    }
    w.accumulate(scores, end - start);
    if (!more) break;
    w.find_values(values, place);
    w.load_values(values, p.value_size);
  }
  merger.hand_over(w.sums, w.softmax);
  merger.finish(share, kv_head, own, first_row);
  finder.report(item, bad_length && threadIdx.x == 0);
}

}  // namespace runner::cuda::tiles
