#pragma once

#include "src/kernels/cuda/attention/flash_common.cuh"

// Assigns the blocks of split-KV decode to sequences. Either all sequences have the same number of
// splits, or each is split in proportion to its length, so that a long one does not hold up a
// batch.
namespace runner::cuda::flash {

/// One split of one sequence. Its partial result has the index `first + split`.
struct WorkItem {
  int item = 0;
  int split = 0;
  int splits = 1;  ///< 0 if there is no such work item.
  int first = 0;
};

/// About how many keys the decode kernel reads of a sequence.
__device__ inline int keys_to_read(const SplitKvDecode::Params& p, int item) {
  if (item >= p.batch) return 0;
  if (!p.packed) return min(p.sequence(item, false).keys, p.window);
  const Sequence seq = p.packed_sequence(item, false);
  return seq.queries == 0 || p.rows(seq) > p.max_rows ? 0 : min(seq.keys, p.window);
}

/// Finds work item `index`, of at most `batch + extra_splits`. Each warp computes it from all the
/// lengths, which is faster than a separate kernel that lists the items.
__device__ inline WorkItem balanced_work_item(const SplitKvDecode::Params& p, int index) {
  constexpr float min_keys = 256;
  const auto lane = static_cast<int>(threadIdx.x % warp_size);
  const int first_keys = keys_to_read(p, lane);
  auto total = static_cast<float>(first_keys);
#pragma unroll 4
  for (int first = warp_size; first < p.batch; first += warp_size) {
    total += static_cast<float>(keys_to_read(p, first + lane));
  }
  const float per_key = fminf(
      __fdividef(static_cast<float>(p.extra_splits), warp_reduce(total, Sum{})), 1 / min_keys);

  int before = 0;
#pragma unroll 1
  for (int first = 0; first < p.batch; first += warp_size) {
    const int keys = first == 0 ? first_keys : keys_to_read(p, first + lane);
    const int wanted = __float2int_rn(static_cast<float>(keys) * per_key);
    const int splits = first + lane < p.batch ? min(max(wanted, 1), SplitKvDecode::max_splits) : 0;
    int end = splits;
#pragma unroll
    for (int distance = 1; distance < warp_size; distance *= 2) {
      const int other = __shfl_up_sync(all_lanes, end, distance);
      if (lane >= distance) end += other;
    }
    end += before;
    if (const int owner = __popc(__ballot_sync(all_lanes, end <= index)); owner < warp_size) {
      const int start = __shfl_sync(all_lanes, end - splits, owner);
      return {first + owner, index - start, __shfl_sync(all_lanes, splits, owner), start};
    }
    before = __shfl_sync(all_lanes, end, warp_size - 1);
  }
  return {.splits = 0};
}

}  // namespace runner::cuda::flash
