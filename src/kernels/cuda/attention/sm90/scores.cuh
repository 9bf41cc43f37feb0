#pragma once

#include <cfloat>

#include "src/kernels/cuda/attention/sm90/params.cuh"
#include "src/kernels/cuda/primitives/raw_vector.cuh"
#include "src/kernels/cuda/primitives/wgmma.cuh"

// What the attention kernels of sm_90 do to a tile of scores between their two MMAs. Scores are in
// the layout of fragments.cuh.
namespace runner::cuda::sm90 {

/// A tile's key mask in shared memory, in the units of the scores.
template <int keys>
struct alignas(vector_bytes) KeyTerms {
  /// A whole warp loads the terms of the keys from `start` on.
  __device__ void load(const TmaAttentionParams& p, int item, int head, int start) {
    const auto lane = static_cast<int>(threadIdx.x % warp_size);
    const int64_t row = p.key_mask.offset(p.key_mask_period.remainder(item), head, 0);
    float given[keys / warp_size];
#pragma unroll
    for (int i = 0; i < keys / warp_size; ++i)
      given[i] = p.key_mask.term(row, max(min(start + i * warp_size + lane, p.slots - 1), 0));
    bool has_term = false;
#pragma unroll
    for (int i = 0; i < keys / warp_size; ++i) {
      // A type's lowest value, which Hugging Face masks with, must stay finite.
      const float scaled = given[i] * p.key_mask_unit;
      terms[i * warp_size + lane] = scaled == -INFINITY ? fminf(given[i], -FLT_MAX) : scaled;
      has_term = has_term || given[i] != 0;
    }
    has_term = __any_sync(all_lanes, has_term ? 1 : 0) != 0;
    if (lane == 0) any = has_term ? 1 : 0;
    __syncwarp();
  }

  float terms[keys];
  int any;  ///< 0 if all terms are.
};

/// A hidden key stays hidden, even if its score is NaN.
__device__ inline void add_term(float& score, float factor, float term) {
  score = term == -INFINITY ? term : score * factor + term;
}

template <int count>
__device__ void cap_scores(const PersistentAttentionParams& p, float (&scores)[count]) {
  const float exponent = 2 * log2_e * __fdividef(p.scale, p.softcap);
  // tanh(u) = 1 - 2 / (1 + e^2u). The instruction for tanh has too few digits for a cap of 50.
#pragma unroll
  for (int i = 0; i < count; ++i)
    scores[i] = p.softcap - __fdividef(2 * p.softcap, 1 + power_of_two(scores[i] * exponent));
}

/// `tile` is the warp's first row of the bias, whose panels of 128 bytes a row lie `panel_bytes`
/// apart.
template <class T, int count>
__device__ void add_bias(const PersistentAttentionParams& p, float (&scores)[count], unsigned tile,
                         int panel_bytes) {
  const int lane = static_cast<int>(threadIdx.x) % warp_size;
  const float factor = p.softcap > 0 ? 1 : p.scale;
  const auto address = [&](int row, int vector) {
    return tile + vector / 8 * panel_bytes + row * 128 + (vector % 8 ^ row % 8) * vector_bytes;
  };
  if (p.mask.dtype == DType::f32) {
#pragma unroll
    for (int i = 0; i < count; i += 2) {
      const unsigned vector =
          address(lane / 4 + i % 4 * 4, i / 4 * 2) ^ lane % 4 / 2 * vector_bytes;
      const float2 pair = *shared_pointer<float2>(vector + lane % 2 * 8);
      add_term(scores[i], factor, pair.x);
      add_term(scores[i + 1], factor, pair.y);
    }
    return;
  }
#pragma unroll
  for (int k = 0; k < count / 8; ++k) {
    const uint4 words =
        ldmatrix<false>(shared_pointer(address(lane % 16, 2 * k) ^ lane / 16 * vector_bytes));
    const auto bias = elements_of<T>(words);
#pragma unroll
    for (int e = 0; e < 8; ++e) add_term(scores[8 * k + e], factor, bias[e]);
  }
}

template <int count>
__device__ void add_key_terms(float (&scores)[count], const KeyTerms<2 * count>& tile) {
  if (tile.any == 0) return;
#pragma unroll
  for (int n = 0; n < count / 4; ++n) {
    const float2 pair = *reinterpret_cast<const float2*>(tile.terms + 8 * n + threadIdx.x % 4 * 2);
#pragma unroll
    for (int i = 0; i < 4; ++i) add_term(scores[4 * n + i], 1, i % 2 == 0 ? pair.x : pair.y);
  }
}

/// Hides the keys outside `seen`, which counts from the tile's start, in one of the thread's rows.
template <int count>
__device__ void hide_unseen(float (&scores)[count], int half, KeyRange seen) {
  // A bit for each of the thread's scores that lie before a key. Testing bits takes a third of the
  // instructions of comparing places.
  const auto before = [](int key) {
    const int beyond = max(key - static_cast<int>(threadIdx.x % 4) * 2, 0);
    return __funnelshift_lc(~0U, 0, min(beyond / 8, 16) * 2 + min(beyond % 8, 2));
  };
  const unsigned shown = before(seen.end) & ~before(seen.begin);
#pragma unroll
  for (int i = 0; i < count / 2; ++i) {
    if ((shown & 1U << i) == 0) scores[i / 2 * 4 + 2 * half + i % 2] = -INFINITY;
  }
}

/// The online softmax of a thread's two rows.
struct RowWeights {
  /// Lazy rescaling: a maximum may lag behind the true one by this many powers of two, so that it
  /// and the sums of values seldom change after the first keys.
  static constexpr float slack = 4;

  float maxima[2]{-FLT_MAX, -FLT_MAX};
  float sums[2]{};          ///< This thread's parts of the denominators.
  float rescales[2]{1, 1};  ///< What the latest update asks of the sums of values.
  float offsets[2]{};       ///< The maxima in the log2 domain, unless the scores have lost them.

  /// Takes in the maxima of a tile.
  template <int count>
  __device__ void raise(const TmaAttentionParams& p, float (&scores)[count]) {
    // With fewer chains, each comparison would wait for the one before.
    float most[8];
#pragma unroll
    for (int i = 0; i < count; ++i) most[i % 8] = i < 8 ? scores[i] : fmaxf(most[i % 8], scores[i]);
#pragma unroll
    for (int i = 0; i < 4; ++i) most[i] = fmaxf(most[i], most[i + 4]);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float found = warp_reduce<4>(fmaxf(most[2 * half], most[2 * half + 1]), Max{});
      const float growth = (found - maxima[half]) * p.to_log2;
      rescales[half] = growth > slack ? power_of_two(-growth) : 1;
      maxima[half] = growth > slack ? found : maxima[half];
      offsets[half] = maxima[half] * p.to_log2;
    }
    // A huge maximum is subtracted before scaling. A mask of a type's lowest value gives one too.
    if (fmaxf(fabsf(offsets[0]), fabsf(offsets[1])) > most_fused_maximum) {
      offsets[0] = offsets[1] = 0;
#pragma unroll
      for (int i = 0; i < count; ++i) scores[i] -= maxima[i % 4 / 2];
    }
  }

  /// Then turns the scores into unnormalised probabilities. Those from `seen` on must be hidden.
  template <int seen, int count>
  __device__ void weigh(const TmaAttentionParams& p, float (&scores)[count]) {
    float parts[4]{sums[0] * rescales[0], 0, sums[1] * rescales[1], 0};
#pragma unroll
    for (int i = 0; i < seen; ++i)
      parts[i % 4] += scores[i] = power_of_two(scores[i] * p.to_log2 - offsets[i % 4 / 2]);
#pragma unroll
    for (int i = seen; i < count; ++i) scores[i] = 0;
    sums[0] = parts[0] + parts[1];
    sums[1] = parts[2] + parts[3];
  }

  template <int count>
  __device__ void rescale(float (&values)[count]) const {
    if (__all_sync(all_lanes, rescales[0] * rescales[1] == 1) != 0) return;
#pragma unroll
    for (int i = 0; i < count; ++i) values[i] *= rescales[i % 4 / 2];
  }

  /// Divides the warp's rows by their weights; a row without weight gives zeros. `store` gets each
  /// two vectors of them as the operand of an stmatrix, with the index of the first.
  template <class T, int count, class Store>
  __device__ void normalise(const float (&values)[count], const Store& store) const {
    const float totals[2]{warp_reduce<4>(sums[0], Sum{}), warp_reduce<4>(sums[1], Sum{})};
    const float shares[2]{__fdividef(1, totals[0]), __fdividef(1, totals[1])};
    const auto word = [&](int i) {
      const float share = shares[i % 2];
      return totals[i % 2] == 0 ? 0
                                : pack_pair<T>(values[2 * i] * share, values[2 * i + 1] * share);
    };
#pragma unroll
    for (int v = 0; v < count / 4; v += 2)
      store(v, {word(2 * v), word(2 * v + 1), word(2 * v + 2), word(2 * v + 3)});
  }
};

}  // namespace runner::cuda::sm90
