#pragma once

#include "src/kernels/cuda/attention/flash_common.cuh"
#include "src/kernels/cuda/attention/tiled_mma.cuh"
#include "src/kernels/cuda/primitives/non_finite.cuh"
#include "src/kernels/cuda/quant/unpack.cuh"

// cuda.attention_tiled: FlashAttention prefill, for many query rows.
//
// - Tiles: a block takes 64 or 128 rows of one KV head, and loops over tiles of 64 keys.
// - Pipeline: the queries stay in shared memory. Keys and values arrive by cp.async in 2 stages, or
//   in 3 for head sizes up to 64. Heads above 128 get 1 where shared memory is small. Each thread
//   widens what it has copied of an fp8 cache, in place.
// - Warps: each of the 4 or 8 warps owns 16 rows with their online softmax, and copies a part of
//   each tile. The MMAs are wgmma on sm_90a and mma.sync elsewhere; see tiled_mma.cuh.
namespace runner::cuda::flash {

template <int D, int warps>
struct PrefillLayout {
  static constexpr int rows = warps * FlashPrefill::warp_rows;
  static constexpr int stages = D == 64 ? 3 : 2;
  static constexpr int tile_vectors = tile_keys * D / 8;
  static constexpr std::size_t stage_bytes = std::size_t{2} * tile_vectors * vector_bytes;
  static constexpr std::size_t shared_bytes = rows * D * 2 + stages * stage_bytes;
  static constexpr int min_blocks = D == 64 ? 16 / warps : D == 128 ? 2 : 1;
};

/// Starts copying a row with eight lanes, each of which takes one vector of every panel. Columns
/// from `size` on get zeros.
template <int D, bool fp8 = false, int rows>
__device__ void copy_row(Panels<rows> to, int row, const uint4* from, int size) {
  const auto first = static_cast<int>(threadIdx.x % 8);
#pragma unroll
  for (int v = 0; v < D / 8; v += 8) {
    const bool exists = (first + v) * vector_elements < size;
    if constexpr (fp8) {
      cp_async_small<8>(to.at(row, first) + v * rows,
                        reinterpret_cast<const uint2*>(from) + first + v, exists);
    } else {
      cp_async(to.at(row, first) + v * rows, from + first + v, exists);
    }
  }
}

/// Turns the fp8 values that `copy_row` has left in the first half of each vector into T.
template <class T, int D, int rows>
__device__ void widen_row(Panels<rows> tile, int row) {
#pragma unroll
  for (int v = 0; v < D / 8; v += 8) {
    uint4& vector = tile.at(row, static_cast<int>(threadIdx.x % 8))[v * rows];
    vector = unpack_fp8<T>(vector.x, vector.y);
  }
}

/// A bool mask that is the same for all rows of a sequence, such as a padding mask. Each lane loads
/// two of a tile's entries ahead of the scores, and the warp shares them with a ballot.
class KeyMask {
 public:
  static bool serves(const AttentionParams& p) {
    return p.mask.dtype == DType::boolean && p.mask.head == 0 && p.mask.token == 0 &&
           p.softcap == 0 && p.inputs.key_mask == AttentionShape::Inputs::absent;
  }

  __device__ void fetch(const AttentionParams& p, int item, int first_key) {
    const auto* row = p.mask.row<const std::uint8_t>(p.mask_period.remainder(item), 0, 0);
#pragma unroll
    for (int part = 0; part < 2; ++part) {
      const int key = first_key + part * warp_size + static_cast<int>(threadIdx.x % warp_size);
      entries_[part] = row[min(key, p.slots - 1) * p.mask.element];
    }
  }

  __device__ void apply(Accumulators& scores) const {
#pragma unroll
    for (int part = 0; part < 2; ++part) {
      const unsigned shown = __ballot_sync(all_lanes, entries_[part] != 0 ? 1 : 0);
      if (shown == all_lanes) continue;
      const unsigned own = shown >> (threadIdx.x % 4 * 2);
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        if ((own >> (i / 4 * 8 + i % 2) & 1) == 0) scores[4 * part + i / 4][i % 4] = -INFINITY;
      }
    }
  }

 private:
  std::uint8_t entries_[2]{};
};

/// The masks that a kernel instance handles. `any` also runs without a mask, but takes so many
/// registers that it halves the occupancy.
enum class Masking : std::uint8_t { none, keys, any };

template <class T, int D, int warps, Masking masking, bool fp8>
__global__ void __launch_bounds__(warps* warp_size,
                                  masking == Masking::any ? 1 : PrefillLayout<D, warps>::min_blocks)
    flash_prefill(const __grid_constant__ FlashPrefill::Params p) {
  using L = PrefillLayout<D, warps>;
  constexpr bool masked = masking == Masking::any;
  extern __shared__ __align__(swizzle_bytes) uint4 prefill_memory[];
  const Panels<L::rows> queries{prefill_memory};
  const auto stage = [&](int index) { return queries.panel(D / 64) + index * 2 * L::tile_vectors; };
  const auto lane = static_cast<int>(threadIdx.x % warp_size);
  // The shuffle tells the compiler that the value is warp-uniform.
  const int warp = __shfl_sync(all_lanes, static_cast<int>(threadIdx.x / warp_size), 0);

  // The last row tiles go first, since under a causal mask they have the most keys.
  const int place = p.by_kv_heads.divide(static_cast<int>(blockIdx.x));
  const int kv_head = static_cast<int>(blockIdx.x) - place * p.kv_heads;
  RowTile tile{p.by_row_tiles.divide(place)};
  tile.index = (tile.item + 1) * p.row_tiles - 1 - place;
  Sequence seq;
  if (p.packed) {
    begin_kernel();
    tile = p.tiles()[place];
    if (tile.index < 0) return;
    seq = p.sequences[tile.item];
  }

  // Lanes 0 to 15 compute the addresses of the warp's query rows, and the others of its output
  // rows.
  const int first_row = tile.index * L::rows;
  const int warp_row = warp * FlashPrefill::warp_rows;
  const int last_row = p.rows(seq) - 1;
  const AttentionOperand& operand = lane < FlashPrefill::warp_rows ? p.query : p.output;
  auto* const found =
      reinterpret_cast<uint4*>(static_cast<T*>(const_cast<void*>(operand.data)) +
                               p.row_offset(operand, tile.item, kv_head, seq,
                                            min(first_row + warp_row + lane % 16, last_row)));
  KvLocator locator(p, tile.item, kv_head, seq.first_key);
  if (!p.packed) {
    // The prefetch also keeps the compiler from sinking the work so far below the PDL wait.
    prefetch_to_l2(found);
    begin_kernel();
  }

  const int2 given_keys =
      p.kv_lengths.fetch(p.kv_lengths.address(tile.item), !p.packed && p.kv_lengths.words, p.slots);
  const int2 given_queries = p.query_lengths.fetch(tile.item, p.tokens);
#pragma unroll
  for (int i = 0; i < FlashPrefill::warp_rows; i += 4) {
    copy_row<D>(queries, warp_row + i + lane / 8, from_lane(found, i + lane / 8), p.size);
  }
  bool bad_length = false;
  if (!p.packed) seq = p.sequence_of(given_keys, given_queries, bad_length);
  const KeyRange range =
      p.visible(seq, p.by_group.divide(first_row), p.by_group.divide(first_row + L::rows - 1));

  // Each warp copies its part of the next tile of keys and values.
  constexpr int warp_keys = tile_keys / warps;
  int slot = range.begin + warp * warp_keys;
  int2 page{};
  if (p.paged) page = locator.fetch_page(slot + lane % warp_keys, range.end);
  const auto copy_tile = [&](uint4* to) {
    const auto copy_rows = [&](int key, KvPointers from, bool real) {
      const int row = warp * warp_keys + key;
      copy_row<D, fp8, tile_keys>({to}, row, from.key, real ? p.size : 0);
      copy_row<D, fp8, tile_keys>({to + L::tile_vectors}, row, from.value, real ? p.value_size : 0);
    };
    if (p.paged) {
      const KvPointers from = locator.place(page, slot + lane % warp_keys, range.end);
      page = locator.fetch_page(slot + tile_keys + lane % warp_keys, range.end);
#pragma unroll
      for (int i = 0; i < warp_keys; i += 4) {
        const int key = i + lane / 8;
        copy_rows(key, {from_lane(from.key, key), from_lane(from.value, key)}, true);
      }
    } else {
#pragma unroll
      for (int i = 0; i < warp_keys; i += 4) {
        const int key = i + lane / 8;
        copy_rows(key, locator.dense_place(slot + key), slot + key < range.end);
      }
    }
    slot += tile_keys;
  };
#pragma unroll
  for (int ahead = 0; ahead + 1 < L::stages; ++ahead) {
    if (range.begin + ahead * tile_keys < range.end) copy_tile(stage(ahead));
    cp_async_commit();
  }

  const int own_row = first_row + warp_row + lane / 4;
  const KeyRange seen[2] = {p.visible(seq, p.by_group.divide(own_row)),
                            p.visible(seq, p.by_group.divide(own_row + 8))};
  Accumulators acc[D / 64]{};
  OnlineSoftmax softmax[2];
  const bool has_one_stage = D > 128 && p.has_one_stage;
  int current = 0;
  for (int start = range.begin; start < range.end; start += tile_keys) {
    [[maybe_unused]] KeyMask key_mask;
    if constexpr (masking == Masking::keys) key_mask.fetch(p, tile.item, start);
    cp_async_wait<L::stages - 2>();
#pragma unroll
    for (int i = 0; fp8 && i < warp_keys; i += 4) {
      for (const int offset : {0, L::tile_vectors})
        widen_row<T, D, tile_keys>({stage(current) + offset}, warp * warp_keys + i + lane / 8);
    }
    fence_cp_async_for_mma();
    __syncthreads();
    Accumulators scores;
    qk_mma<T, D>(scores, queries, {stage(current)}, warp, [&] {
      if (!has_one_stage && start + (L::stages - 1) * tile_keys < range.end) {
        copy_tile(stage(current == 0 ? L::stages - 1 : current - 1));
      }
      cp_async_commit();
    });
    if constexpr (masking == Masking::keys) key_mask.apply(scores);
    const float scale = masked && p.adjusts_scores() ? 1 : p.scale * log2_e;
    float rescale[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if constexpr (masked) {
        if (p.adjusts_scores()) {
          const int row = min(own_row + 8 * half, last_row);
          adjust_scores<T>(p, scores, half, tile.item, p.mask_row(tile.item, kv_head, seq, row),
                           start);
        }
      }
      rescale[half] = softmax[half].raise(scores, half, seen[half], start, scale);
    }
    OnlineSoftmax::weigh(softmax, scores, scale);
    if (__any_sync(all_lanes, rescale[0] * rescale[1] != 1)) {
#pragma unroll
      for (int i = 0; i < D / 2; ++i) acc[i / 32][i / 4 % 8][i % 4] *= rescale[i / 2 % 2];
    }
    uint4 probabilities[4];
#pragma unroll
    for (int n = 0; n < 8; n += 2) {
      probabilities[n / 2] = {pack_pair<T>(scores[n][0], scores[n][1]),
                              pack_pair<T>(scores[n][2], scores[n][3]),
                              pack_pair<T>(scores[n + 1][0], scores[n + 1][1]),
                              pack_pair<T>(scores[n + 1][2], scores[n + 1][3])};
    }
    pv_mma<T>(acc, probabilities, {stage(current) + L::tile_vectors});
    current = current + 1 == L::stages || has_one_stage ? 0 : current + 1;
    if (has_one_stage && start + tile_keys < range.end) {
      __syncthreads();
      copy_tile(stage(0));
      cp_async_commit();
    }
  }

  // Each warp stages its output in the shared memory of its queries, to store it in whole vectors.
  cp_async_wait<0>();
  __syncthreads();
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float row_sum = warp_reduce<4>(softmax[half].row_sum, Sum{}) +
                          p.sink_term(kv_head, own_row + 8 * half, softmax[half].row_max);
    const float scale = __fdividef(1, row_sum);
    const unsigned first =
        shared_address(queries.at(warp_row + lane / 4 + 8 * half, 0)) + lane % 4 * 4;
#pragma unroll
    for (int v = 0; v < D / 8; ++v) {
      const float* pair = acc[v / 8][v % 8] + 2 * half;
      const Word word = pack_pair<T>(pair[0] * scale, pair[1] * scale);
      // The swizzled address that `queries.at` would give, computed in one instruction.
      const unsigned address = (first ^ v % 8 * vector_bytes) + v / 8 * L::rows * 8 * vector_bytes;
      *shared_pointer<Word>(address) = row_sum == 0 ? 0 : word;
    }
  }
  __syncwarp();
#pragma unroll
  for (int i = 0; i < FlashPrefill::warp_rows; i += 4) {
    const int row = warp_row + i + lane / 8;
    uint4* output = from_lane(found, FlashPrefill::warp_rows + i + lane / 8);
#pragma unroll
    for (int panel = 0; panel < D / 64; ++panel) {
      const int v = 8 * panel + lane % 8;
      const uint4 result = *queries.at(row, v);
      if (first_row + row <= last_row && v * vector_elements < p.value_size) {
        output[v] = result;
        mark_non_finite<T>({result.x, result.y, result.z, result.w}, p.non_finite);
      }
    }
  }
  locator.report(tile.item, bad_length && threadIdx.x == 0);
}

}  // namespace runner::cuda::flash
