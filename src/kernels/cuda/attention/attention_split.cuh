#pragma once

#include <cuda_fp8.h>

#include <utility>

#include "src/kernels/cuda/attention/ragged_schedule.cuh"
#include "src/kernels/cuda/attention/split_merge.cuh"
#include "src/kernels/cuda/primitives/raw_vector.cuh"

// cuda.attention_split: split-KV decode, for a few query rows. It is bound by the bandwidth or the
// latency of reading the keys and values.
//
// - Tiles: a block takes up to 16 rows of one KV head, and one split of the sequence's keys.
// - Warps: up to 8 warps take steps of 16 keys in turn, each with its own online softmax. They
//   synchronise only to merge their results at the end; see split_merge.cuh.
// - Pipeline: keys and values go from global memory straight into registers, and the next step's
//   loads are issued as soon as those registers are free.
//
// An MMA may take K in any order that both operands share, so each lane loads whole 16-byte
// vectors. The second MMA is transposed, V^T * P^T, so that none of its 16 rows is wasted. An fp8
// cache is widened to f16 in registers, which takes one instruction for two values, and both MMAs
// are then in f16.
namespace runner::cuda::flash {

inline constexpr int step_keys = 16;

/// Bypasses the L1 cache, since nothing is read twice.
__device__ inline uint4 load_streaming(const uint4* address) {
  uint4 v;
  asm volatile("ld.global.L1::no_allocate.L2::128B.v4.u32 {%0,%1,%2,%3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "l"(address)
               : "memory");
  return v;
}

__device__ inline uint2 load_streaming(const uint2* address) {
  uint2 v;
  asm volatile("ld.global.L1::no_allocate.L2::128B.v2.u32 {%0,%1}, [%2];"
               : "=r"(v.x), "=r"(v.y)
               : "l"(address)
               : "memory");
  return v;
}

/// Eight fp8 values as f16. Eight 16-bit values stay as they are.
__device__ inline uint4 widened(const uint4& values) { return values; }
__device__ inline uint4 widened(const uint2& values) {
  const auto pair = [](Word bytes) {
    const __half2_raw halves =
        __nv_cvt_fp8x2_to_halfraw2(static_cast<__nv_fp8x2_storage_t>(bytes), __NV_E4M3);
    return reinterpret_cast<const Word&>(halves);
  };
  return {pair(values.x), pair(values.x >> 16U), pair(values.y), pair(values.y >> 16U)};
}

/// A warp's register fragments, for `row_groups` groups of 8 query rows. With g = lane / 4 and t =
/// lane % 4, a lane has vectors t, t + 4, ... of query rows and keys g, g + 8, ..., and vectors g,
/// g + 8, ... of values 2t, 2t + 1, 2t + 8, ... In fp8, a vector of a key holds two of the query's.
template <class T, int D, int row_groups, bool fp8>
struct Warp {
  using Operand = std::conditional_t<fp8, __half, T>;
  using ValueVector = std::conditional_t<fp8, uint2, uint4>;
  static constexpr bool converts_queries = !std::is_same_v<T, Operand>;
  static constexpr int key_elements = fp8 ? 16 : 8;
  static constexpr int key_groups = step_keys / 8;

  int g = static_cast<int>(threadIdx.x % warp_size / 4);
  int t = static_cast<int>(threadIdx.x % 4);
  uint4 queries[2][D / 32]{};
  uint4 keys[key_groups][D / key_elements / 4];
  ValueVector values[2 * key_groups][D / 64];
  /// The output for rows 2t and 2t + 1 of each row group, in the columns of this lane's values.
  float acc[row_groups][D / 16][4]{};
  OnlineSoftmax softmax[row_groups];
  float query_factors[row_groups];

  [[nodiscard]] __device__ int value_key(int i) const { return i / 2 * 8 + 2 * t + i % 2; }

  using KeyRows = const uint4* [key_groups];
  using ValueRows = const uint4 * [2 * key_groups];

  __device__ void find_keys(KeyRows& rows, const KvPointers& place) const {
#pragma unroll
    for (int n = 0; n < key_groups; ++n) rows[n] = from_lane(place.key, 8 * n + g);
  }

  __device__ void find_values(ValueRows& rows, const KvPointers& place) const {
#pragma unroll
    for (int i = 0; i < 2 * key_groups; ++i) rows[i] = from_lane(place.value, value_key(i));
  }

  /// Loads `count` evenly spaced vectors of a row, from vector `first` on. The last vector is
  /// repeated beyond the head size: the queries are zero there, and those output columns are
  /// dropped.
  template <int elements, class Vector, int count>
  static __device__ void load(Vector (&vectors)[count], const uint4* row, int first, int size) {
#pragma unroll
    for (int j = 0; j < count; ++j) {
      const unsigned index = first + j * D / elements / count;
      vectors[j] = load_streaming(reinterpret_cast<const Vector*>(row) +
                                  min(index, static_cast<unsigned>(size) / elements - 1));
    }
  }

  __device__ void load_queries(int row_group, const uint4* row, int size) {
#pragma unroll
    for (int j = 0; j < D / 32; ++j) {
      const int vector = fp8 ? 2 * t + j / 2 * 8 + j % 2 : t + 4 * j;
      if (vector * vector_elements < size) queries[row_group][j] = row[vector];
    }
  }

  /// From bf16 to f16. A row that f16 cannot hold is divided by a power of two, which its scores
  /// get back.
  __device__ void convert_queries() {
    if constexpr (converts_queries) {
#pragma unroll
      for (int o = 0; o < row_groups; ++o) {
        float largest = 0;
#pragma unroll
        for (int i = 0; i < D / 4; ++i)
          largest = fmaxf(largest, fabsf(elements_of<T>(queries[o][i / 8])[i % 8]));
        const Word exponent =
            __float_as_uint(warp_reduce<4>(largest, Max{}) * 0x1p-14F) & 0x7F800000U;
        query_factors[o] = fmaxf(__uint_as_float(exponent), 1);
        const float scale = __frcp_rn(query_factors[o]);
#pragma unroll
        for (uint4& own : queries[o]) {
          const auto pair = [&, x = elements_of<T>(own)](int i) {
            return pack_pair<Operand>(x[i] * scale, x[i + 1] * scale);
          };
          own = {pair(0), pair(2), pair(4), pair(6)};
        }
      }
    }
  }

  [[nodiscard]] __device__ uint4 key(int n, int j) const {
    if constexpr (!fp8) return keys[n][j];
    const uint4& both = keys[n][j / 2];
    return widened(j % 2 == 0 ? uint2{both.x, both.y} : uint2{both.z, both.w});
  }

  __device__ void load_keys(const KeyRows& rows, int size) {
#pragma unroll
    for (int n = 0; n < key_groups; ++n) load<key_elements>(keys[n], rows[n], t, size);
  }

  __device__ void load_values(const ValueRows& rows, int size) {
#pragma unroll
    for (int i = 0; i < 2 * key_groups; ++i) load<vector_elements>(values[i], rows[i], g, size);
  }

  __device__ void qk_mma(float (&scores)[key_groups][4]) const {
#pragma unroll
    for (int j = 0; j < D / 32; ++j) {
      const uint4& upper = queries[0][j];
      const uint4& lower = queries[1][j];
#pragma unroll
      for (int n = 0; n < key_groups; ++n) {
        const uint4 own = key(n, j);
        mma<Operand>(scores[n], {upper.x, lower.x, upper.y, lower.y}, own.x, own.y);
        mma<Operand>(scores[n], {upper.z, lower.z, upper.w, lower.w}, own.z, own.w);
      }
    }
#pragma unroll
    for (int i = 0; converts_queries && i < 2 * key_groups * row_groups; ++i)
      scores[i / 2 % key_groups][i / 2 / key_groups * 2 + i % 2] *=
          query_factors[i / 2 / key_groups];
  }

  /// Rescales the accumulators of a row group. Each lane passes the factor of row g.
  __device__ void rescale(int row_group, float factor) {
    const float factors[2] = {__shfl_sync(all_lanes, factor, 8 * t),
                              __shfl_sync(all_lanes, factor, 8 * t + 4)};
#pragma unroll
    for (int i = 0; i < D / 4; ++i) acc[row_group][i / 4][i % 4] *= factors[i % 2];
  }

  /// Accumulates P * V. Only the first `count` values are valid, and the others may be NaN.
  __device__ void pv_mma(const float (&probabilities)[key_groups][4], int count) {
    if (count < step_keys) {
#pragma unroll
      for (int i = 0; i < 2 * key_groups * (D / 64); ++i) {
        if (value_key(i / (D / 64)) >= count) values[i / (D / 64)][i % (D / 64)] = {};
      }
    }
#pragma unroll
    for (int n = 0; n < key_groups; n += 2) {
#pragma unroll
      for (int m = 0; m < D / 16; ++m) {
        const auto word = [&](int i) {
          const uint4 v = widened(values[2 * n + i][m / 4]);
          return m % 4 == 0 ? v.x : m % 4 == 1 ? v.y : m % 4 == 2 ? v.z : v.w;
        };
        const uint4 columns{
            __byte_perm(word(0), word(1), 0x5410), __byte_perm(word(0), word(1), 0x7632),
            __byte_perm(word(2), word(3), 0x5410), __byte_perm(word(2), word(3), 0x7632)};
#pragma unroll
        for (int o = 0; o < row_groups; ++o) {
          mma<Operand>(
              acc[o][m], columns,
              pack_pair<Operand>(probabilities[n][2 * o], probabilities[n][2 * o + 1]),
              pack_pair<Operand>(probabilities[n + 1][2 * o], probabilities[n + 1][2 * o + 1]));
        }
      }
    }
  }
};

/// A warp has half as many bytes of an fp8 cache in flight, so this leaves registers for more
/// warps.
constexpr int launch_warps(int columns, bool fp8) {
  return fp8 && columns == 128 ? 12 : SplitKvDecode::max_warps;
}

template <class T, int D, int row_groups, bool masked, bool fp8 = false>
__global__ void __launch_bounds__(launch_warps(D* row_groups, fp8) * warp_size,
                                  D* row_groups == 64 ? 2 : 1)
    split_kv_decode(const __grid_constant__ SplitKvDecode::Params p) {
  using W = Warp<T, D, row_groups, fp8>;
  W w;
  const auto lane = static_cast<int>(threadIdx.x % warp_size);
  // The shuffle tells the compiler that the value is warp-uniform.
  const int warp = __shfl_sync(all_lanes, static_cast<int>(threadIdx.x / warp_size), 0);
  const auto warps = static_cast<int>(blockDim.x / warp_size);
  auto block = static_cast<int>(blockIdx.x) - p.schedule.blocks;
  if (block < 0) {
    begin_kernel();
    return write_schedule(p, static_cast<int>(blockIdx.x));
  }
  const auto take = [&](int count) { return std::exchange(block, block / count) % count; };
  WorkItem work{.split = take(p.splits), .splits = p.splits};
  const int first_row = take(p.row_tiles) * p.block_rows;
  const int kv_head = take(p.kv_heads);
  work.item = block;
  work.first = block * p.splits;
  SplitMerger<T, D> merger(p, work.split, warp);

  // Steps are dealt round-robin to the warps, so a warp's first key does not depend on the length.
  // With a dense cache, all address arithmetic up to the first loads can then overlap the previous
  // kernel, and the length is loaded alongside the keys instead of before them.
  const bool early = !p.paged && !p.packed && p.window == p.no_window && p.extra_splits == 0;
  const int own_key = lane % step_keys;
  const int first_token = p.by_group.divide(first_row);
  const int last_token = p.by_group.divide(first_row + p.block_rows - 1);
  Sequence seq{0, p.tokens, 0, p.slots};
  KeyRange range{0, p.slots};
  bool bad_length = false;
  const auto prefetch = [&](const KvPointers& rows) {
    for (int j = lane / step_keys * 8; j < D / 8; j += warp_size / step_keys * 8) {
      if (j * W::key_elements < p.size) prefetch_to_l2(rows.key + j);
      if (j * W::key_elements < p.value_size) prefetch_to_l2(rows.value + j);
    }
  };
  // With pages, the first key's slot is often known too. Its page is then read on trust, for a
  // prefetch, and again beside the lengths.
  const bool knows_slot = p.paged && p.window == p.no_window && p.extra_splits == 0;
  int2 page{};
  if (!early) {
    const int slot = (work.split * warps + warp) * step_keys + own_key;
    KvLocator guess(p, knows_slot ? work.item : 0, kv_head, 0);
    if (knows_slot && slot < p.slots) prefetch(guess.place(guess.peek_page(slot), slot, p.slots));
    begin_kernel();
    page = guess.fetch_page(slot, knows_slot ? p.slots : 0);
    if (p.extra_splits > 0) {
      work = balanced_work_item(p, block);
      if (__all_sync(all_lanes, work.splits == 0)) return;
      if (static_cast<int>(threadIdx.x) + work.split + first_row + kv_head == 0) {
        p.split_ranges[work.item] = {work.first, work.splits};
      }
    }
    seq = p.packed ? p.packed_sequence(work.item, false)
                   : p.sequence_of(p.kv_lengths.fetch(work.item, p.slots),
                                   p.query_lengths.fetch(work.item, p.tokens), bad_length);
    if (first_row >= p.rows(seq) || p.rows(seq) > p.max_rows) return;
    range = p.visible(seq, first_token, last_token);
  }
  const int item = work.item;
  const int stride = work.splits * warps * step_keys;
  int start = range.begin + (work.split * warps + warp) * step_keys;
  KvLocator locator(p, item, kv_head, seq.first_key);
  if (!knows_slot) page = locator.fetch_page(start + own_key, range.end);
  KvPointers place = locator.place(page, start + own_key, range.end);
  typename W::KeyRows keys;
  typename W::ValueRows values;
  w.find_keys(keys, place);
  w.find_values(values, place);
  const auto own_row = [&](int row_group) {
    return min(first_row + 8 * row_group + w.g, p.rows(seq) - 1);
  };
  const uint4* queries[row_groups];
  int tokens[row_groups];
#pragma unroll
  for (int o = 0; o < row_groups; ++o) {
    const T* query =
        static_cast<const T*>(p.query.data) + p.row_offset(p.query, item, kv_head, seq, own_row(o));
    queries[o] = reinterpret_cast<const uint4*>(query);
    tokens[o] = p.by_group.divide(own_row(o));
  }
  const int* kv_length = p.kv_lengths.address(item);
  const int* query_length = p.query_lengths.address(item);
  if (early) {
    merger.locate_output(work, kv_head, seq, first_row);
    // Prefetching two steps uses the time in which the previous kernel leaves the memory idle. More
    // steps are slower.
    prefetch(place);
    if (const int next = start + stride + own_key; next < p.slots)
      prefetch(locator.dense_place(next));
    if (p.kv_lengths.words != nullptr) prefetch_to_l2(kv_length);
    if (p.query_lengths.words != nullptr) prefetch_to_l2(query_length);
    begin_kernel();
  }

  const int2 given_keys = p.kv_lengths.fetch(kv_length, early && p.kv_lengths.words, seq.keys);
  const int2 given_queries =
      p.query_lengths.fetch(query_length, early && p.query_lengths.words, seq.queries);
#pragma unroll
  for (int o = 0; o < row_groups; ++o) w.load_queries(o, queries[o], p.size);
  w.load_keys(keys, p.size);
  w.load_values(values, p.value_size);
  if (!early) {
    page = locator.fetch_page(start + stride + own_key, range.end);
    merger.locate_output(work, kv_head, seq, first_row);
  }
  if (p.packed && !has_sound_offsets(p, false)) return;
  w.convert_queries();
  const Sequence lengths = p.sequence_of(given_keys, given_queries, bad_length);
  const int end = p.visible(lengths, first_token, last_token).end;
  KeyRange seen[row_groups];
#pragma unroll
  for (int o = 0; o < row_groups; ++o) seen[o] = p.visible(lengths, tokens[o]);

  for (; start < end; start += stride) {
    float scores[W::key_groups][4]{};
    w.qk_mma(scores);
    const bool more = start + stride < end;
    if (more) {
      place = locator.place(page, start + stride + own_key, end);
      w.find_keys(keys, place);
      w.load_keys(keys, p.size);
      // Half as many bytes are in flight in fp8, so the values start on their way too.
      if constexpr (fp8) prefetch_to_l2(place.value);
      page = locator.fetch_page(start + 2 * stride + own_key, end);
    }
    const bool adjusts = masked && p.adjusts_scores();
    const float scale = adjusts ? 1 : p.scale * log2_e;
#pragma unroll
    for (int o = 0; o < row_groups; ++o) {
      if (adjusts) {
        adjust_scores<T>(p, scores, o, item, p.mask_row(item, kv_head, seq, own_row(o)), start);
      }
      w.rescale(o, w.softmax[o].raise(scores, o, seen[o], start, scale));
    }
    OnlineSoftmax::weigh(w.softmax, scores, scale);
    w.pv_mma(scores, end - start);
    if (!more) break;
    w.find_values(values, place);
    w.load_values(values, p.value_size);
  }
  merger.send_partials(w.acc, w.softmax);
  merger.finish(work, kv_head, seq, first_row);
  locator.report(item, bad_length && threadIdx.x == 0);
}

}  // namespace runner::cuda::flash
