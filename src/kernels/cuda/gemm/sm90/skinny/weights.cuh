#pragma once

#include "src/kernels/cuda/gemm/sm90/skinny/params.cuh"

namespace runner::cuda::sm90::skinny {

/// Which of a band's pairs a thread has. With this order, the two that a quarter of a warp reads
/// lie in different banks under TMA's swizzle.
__device__ inline int pair_in_band() {
  const auto g = static_cast<int>(threadIdx.x % warp_size / 4);
  return g % 2 * 4 + g / 2;
}

/// A warp's ring of weights, which it fills itself, and so needs no barrier for empty stages. A
/// stage has one box for the first columns of each band's pairs, and one for the second.
class WeightRing {
 public:
  static constexpr int boxes = 2 * warp_bands;

  /// `first_pair` counts in the tile. `split` is the warp's span in each chunk.
  __device__ WeightRing(const Params& p, const Tile& tile, int first_pair, int split, unsigned ring,
                        Mbarrier* barriers)
      : p_(p),
        barriers_(barriers),
        ring_(ring),
        next_(tile.first_vector + split * span_vectors),
        end_(first_pair < tile.pairs ? tile.end_vector : 0),
        has_second_(first_pair + band_pairs < tile.pairs) {
#pragma unroll
    for (int band = 0; band < warp_bands; ++band)
      columns_[band] = p.epilogue.first_column(tile.first_pair + first_pair + band * band_pairs);
    // Pairs of adjacent columns fill a band's two boxes in turn.
    const bool are_adjacent = p.epilogue.distance == 1;
    box_distance_ = are_adjacent ? band_pairs : int{p.epilogue.distance};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = are_adjacent ? 2 * pair_in_band() + half : pair_in_band() + half * band_pairs;
      own_[half] = ring + row * 128 + (threadIdx.x % 4 ^ row % 8) * vector_bytes;
    }
    if (const auto lane = static_cast<int>(threadIdx.x % warp_size); lane < max_stages)
      barriers[lane].init(1);
    fence_mbarrier_init();
    __syncwarp();
  }

  /// Whether the warp has any weights from this vector of K on.
  [[nodiscard]] __device__ bool has(int vector) const { return vector < end_; }

  __device__ void fill() {
#pragma unroll 1
    for (int stage = 0; stage < p_.stages; ++stage) request(stage);
  }

  __device__ void wait() const { barriers_[state_.stage].wait(state_.phase); }

  /// A thread's rows 2i and 2i + 1 are the columns of its pair in band i.
  [[nodiscard]] __device__ uint4 load(int step, int row) const {
    return *shared_pointer<uint4>((own_[row % 2] ^ step * step_vectors * vector_bytes) +
                                  state_.stage * stage_bytes + row / 2 * 2 * box_bytes);
  }

  /// The whole warp must have used what it loaded from the current stage.
  __device__ void refill() {
    __syncwarp();
    request(state_.stage);
    state_.advance(p_.stages);
  }

  [[nodiscard]] __device__ int column(int row) const {
    return columns_[row / 2] + p_.epilogue.first_column(pair_in_band()) +
           row % 2 * p_.epilogue.distance;
  }

 private:
  static constexpr int stage_vectors = stage_steps * step_vectors;

  __device__ void request(int stage) {
    if (has(next_) && elect_one()) {
      barriers_[stage].arrive_expect_tx(has_second_ ? stage_bytes : stage_bytes / 2);
#pragma unroll
      for (int box = 0; box < boxes; ++box) {
        if (box < 2 || has_second_) {
          tma_load(shared_pointer(ring_ + stage * stage_bytes + box * box_bytes), barriers_[stage],
                   p_.weight_map,
                   {next_ * (vector_bytes / 2), columns_[box / 2] + box % 2 * box_distance_},
                   l2_policy());
        }
      }
    }
    next_ += stage_vectors;
    if (next_ % span_vectors == 0) next_ += (p_.warp_splits - 1) * span_vectors;
  }

  const Params& p_;
  Mbarrier* barriers_;
  unsigned ring_;
  unsigned own_[2];
  int next_, end_, box_distance_;
  bool has_second_;
  int columns_[warp_bands];
  PipelineState state_;
};

/// The scales and zero points of a thread's rows. Each of a row's four lanes loads those for
/// one step of a span, a span before they are needed.
template <class T, WeightFormat format>
class GroupScales {
 public:
  __device__ void request(const Params& p, const WeightRing& ring, int first_vector) {
    const int step = first_vector / step_vectors + static_cast<int>(threadIdx.x % 4);
    const int group = min(p.group_steps.divide(step), p.groups - 1);
#pragma unroll
    for (int box = 0; box < WeightRing::boxes; ++box) {
      const int at = min(ring.column(box), p.epilogue.columns - 1) * p.groups + group;
      scales_[box] = static_cast<const std::uint16_t*>(p.scales)[at];
      if constexpr (format == WeightFormat::int4)
        zero_points_[box] =
            p.zero_points != nullptr ? p.zero_points[at] : quant::default_zero_point;
    }
  }

  __device__ void receive() {
#pragma unroll
    for (int box = 0; box < WeightRing::boxes; ++box) {
      const float offset = static_cast<float>(zero_points_[box] % 16) * -integer_unit<T>;
      words_[box] = scales_[box] | pack_pair<T>(0, offset);
    }
  }

  /// The scale, and in the upper half the offset for `unpack_int4_unscaled`.
  [[nodiscard]] __device__ Word at(int step, int box) const {
    return __shfl_sync(all_lanes, words_[box], step, 4);
  }

 private:
  Word scales_[WeightRing::boxes]{};
  Word zero_points_[WeightRing::boxes]{};
  Word words_[WeightRing::boxes]{};
};

}  // namespace runner::cuda::sm90::skinny
