#pragma once

#include "src/kernels/cuda/attention/attention.cuh"

// The schedule for packed (ragged) tokens, whose offsets only the GPU knows. It takes up to one
// block for each SM. Those are spare blocks of split-KV decode, which needs no schedule itself, or
// else a kernel of their own.
//
// Every block validates the offsets. Grid-stride loops then write each sequence's extent and the
// list of row tiles to the scratch, and zero the padding's results. In a mixed batch, only
// sequences that are too long for split-KV decode get tiles, which FlashAttention prefill then
// takes.
namespace runner::cuda {

/// Every block checks all the offsets, which avoids a grid-wide barrier.
__device__ inline bool any_bad(const AttentionParams& p, const IndexList& offsets, int most,
                               AttentionFault code, bool reports) {
  bool bad = false;
#pragma unroll 1
  for (auto i = static_cast<int>(threadIdx.x); offsets.words != nullptr && i <= p.batch;
       i += static_cast<int>(blockDim.x)) {
    const int64_t offset = offsets.at(i);
    const int64_t before = offsets.at(max(i - 1, 0));
    if (offset >= max(before, int64_t{0}) && offset <= (i == 0 ? 0 : most)) continue;
    bad = true;
    // An offset that is too large makes the next one seem to fall. Report only the first of the
    // two.
    if (reports && (i == 0 || before <= most)) p.fault.report(offset, code);
  }
  return bad;
}

/// Finds the tile at a place in the list. A sequence's tiles start at its first row / tile_rows,
/// plus one for each earlier sequence, which leaves room for every partial tile without a prefix
/// sum. The last rows go first, since under a causal mask they have the most keys.
__device__ inline RowTile tile_at(const AttentionParams& p, int place) {
  const auto first_row = [&](int item) {
    return static_cast<int>(p.query_offsets.at(item)) * p.group;
  };
  const auto start = [&](int item) { return first_row(item) / p.schedule.tile_rows + item; };
  int item = 0;
  for (int end = p.batch; end - item > 1;) {
    const int middle = item + (end - item) / 2;
    (start(middle) <= place ? item : end) = middle;
  }
  const int rows = first_row(item + 1) - first_row(item);
  return {item, rows < p.schedule.min_rows
                    ? -1
                    : (rows - 1) / p.schedule.tile_rows - (place - start(item))};
}

/// The whole block must call this.
__device__ inline bool has_sound_offsets(const AttentionParams& p, bool reports) {
  const bool bad = any_bad(p, p.query_offsets, p.tokens, bad_query_offset, reports) ||
                   any_bad(p, p.kv_offsets, p.slots, bad_kv_offset, reports);
  return __syncthreads_or(bad ? 1 : 0) == 0 && p.batch > 0;
}

/// The work of one of the schedule's blocks.
__device__ inline void write_schedule(const AttentionParams& p, int block) {
  const bool sound = has_sound_offsets(p, block == 0);
  const auto first = static_cast<int>(block * blockDim.x + threadIdx.x);
  const auto stride = static_cast<int>(p.schedule.blocks * blockDim.x);
  for (int i = first; i < p.schedule.tile_count; i += stride) {
    if (i < p.batch) p.sequences[i] = sound ? p.packed_sequence(i, true) : Sequence{};
    p.tiles()[i] = sound ? tile_at(p, i) : RowTile{0, -1};
  }
  const int64_t used = sound ? p.query_offsets.at(p.batch) : 0;
  const auto zero_padding = [&]<class Access>(Access zero) {
    auto* output = static_cast<Access*>(const_cast<void*>(p.output.data));
    const int64_t each = p.schedule.token_bytes / static_cast<int64_t>(sizeof(Access));
    for (int64_t i = used * each + first; i < p.tokens * each; i += stride) output[i] = zero;
  };
  p.schedule.token_bytes % vector_bytes == 0 ? zero_padding(uint4{})
                                             : zero_padding(std::uint16_t{});
}

}  // namespace runner::cuda
