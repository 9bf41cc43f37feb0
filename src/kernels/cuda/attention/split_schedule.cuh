#pragma once

#include "src/kernels/cuda/attention/flash_common.cuh"

// How the narrow kernel's blocks share out the sequences. Either each has the same number of
// splits, or, so that a long one does not hold up a batch, each has splits by its length.
namespace runner::cuda::tiles {

/// One of a sequence's splits. Its partial result is number `first + split`.
struct Share {
  int item = 0;
  int split = 0;
  int splits = 1;  ///< 0 if there is no such share.
  int first = 0;
};

/// How many keys the narrow kernel reads of a sequence, nearly enough.
__device__ inline int keys_to_read(const Narrow::Params& p, int item) {
  if (item >= p.batch) return 0;
  if (!p.packed) return min(p.sequence(item, false).keys, p.window);
  const Sequence own = p.sequences[item];
  return own.queries == 0 || p.rows(own) > p.most_rows ? 0 : min(own.keys, p.window);
}

/// Share number `index`, of at most `batch + spare_shares`. Each warp works it out from all the
/// lengths, which is quicker than a kernel that lists the shares.
__device__ inline Share balanced_share(const Narrow::Params& p, int index) {
  constexpr float least_keys = 256;
  const auto lane = static_cast<int>(threadIdx.x % warp_size);
  const int first_keys = keys_to_read(p, lane);
  auto total = static_cast<float>(first_keys);
#pragma unroll 1
  for (int first = warp_size; first < p.batch; first += warp_size) {
    total += static_cast<float>(keys_to_read(p, first + lane));
  }
  const float per_key = fminf(
      __fdividef(static_cast<float>(p.spare_shares), reduce_lanes(total, Sum{})), 1 / least_keys);

  int before = 0;
#pragma unroll 1
  for (int first = 0; first < p.batch; first += warp_size) {
    const int keys = first == 0 ? first_keys : keys_to_read(p, first + lane);
    const int wanted = __float2int_rn(static_cast<float>(keys) * per_key);
    const int splits = first + lane < p.batch ? min(max(wanted, 1), Narrow::most_splits) : 0;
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

}  // namespace runner::cuda::tiles
