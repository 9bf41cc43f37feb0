#pragma once

#include "src/kernels/cuda/gemm/sm90/skinny/params.cuh"

namespace runner::cuda::sm90::skinny {

/// The way from the accumulators to the results. Each block of a cluster owns some of the tile's
/// pairs, and gets their partial sums from all warps of all blocks, as [source, row, pair].
template <class T, WeightFormat format, bool grouped>
class Results {
 public:
  __device__ Results(const Params& p, const Tile& tile, uint4* memory, DsmemBarrier& dsmem)
      : p_(p),
        tile_(tile),
        dsmem_(dsmem),
        squares_(reinterpret_cast<float2*>(memory + p.partials_offset)),
        partials_(squares_ + (p.normed ? p.cluster * warps : 0)),
        pairs_(max(min(tile.pairs - tile.rank * p.owner_pairs, int{p.owner_pairs}), 0)) {
    const int count = sources() * p.rows * pairs_ + static_cast<int>(partials_ - squares_);
    if (p.cluster > 1) dsmem.init_and_arrive(count * static_cast<int>(sizeof(float2)));
  }

  /// Starts loading the epilogue's operands for one pair of one row.
  __device__ void request(int index) {
    const Epilogue& epilogue = p_.epilogue;
    const int row = p_.owner_pairs.divide(index);
    const int pair = index - row * p_.owner_pairs;
    const int column = epilogue.first_column(tile_.first_pair + tile_.rank * p_.owner_pairs + pair);
    next_.column = row < p_.rows && pair < pairs_ && column < epilogue.columns ? column : -1;
    if (next_.column < 0) return;
    next_.operands = epilogue.load<T, 1>(row, column);
#pragma unroll
    for (int half = 0; has_column_scales && half < 2; ++half) {
      const int at = min(column + half * epilogue.distance, epilogue.columns - 1);
      next_.scales[half] = p_.has_f32_scales ? static_cast<const Word*>(p_.scales)[at]
                                             : static_cast<const std::uint16_t*>(p_.scales)[at];
    }
  }

  /// All threads call this first, with their warp's sum of squares.
  __device__ void send_squares(float squares) const {
    if (p_.cluster > 1) DsmemBarrier::wait_for_cluster_init();
    const auto owner = static_cast<int>(threadIdx.x % warp_size);
    if (p_.normed && owner < p_.cluster)
      send(owner, squares_ + tile_.rank * warps + threadIdx.x / warp_size, {squares, 0});
  }

  __device__ void send_sums(const float (&acc)[4], int pair, int split) const {
    if (pair >= tile_.pairs) return;
    const int owner = p_.owner_pairs.divide(pair);
    const int source = tile_.rank * p_.warp_splits + split;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int row = static_cast<int>(threadIdx.x % 4) * 2 + i;
      if (row < p_.rows) {
        send(owner, partials_ + (source * p_.rows + row - owner) * p_.owner_pairs + pair,
             {acc[i], acc[i + 2]});
      }
    }
  }

  /// Waits for the sums, and runs the epilogue. `request` must have had the thread's index.
  __device__ void finish() {
    p_.cluster > 1 ? dsmem_.wait() : __syncthreads();
    const int count = p_.rows * p_.owner_pairs;
#pragma unroll 1
    for (auto index = static_cast<int>(threadIdx.x); index < count; index += threads) {
      const Item own = next_;
      if (index + threads < count) request(index + threads);
      if (own.column < 0) continue;
      float x[2][1]{};
#pragma unroll 4
      for (int source = 0; source < sources(); ++source) {
        const float2 part = partials_[source * count + index];
        x[0][0] += part.x;
        x[1][0] += part.y;
      }
      const int row = p_.owner_pairs.divide(index);
      const float factor = norm_factor(row) * (has_integers ? 1 / integer_unit<T> : 1);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        if constexpr (has_column_scales) {
          x[half][0] *= p_.has_f32_scales ? __uint_as_float(own.scales[half])
                                          : RawVector<T, 1>{{own.scales[half]}}[0];
        }
        x[half][0] *= factor;
      }
      p_.epilogue.finish(row, own.column, own.operands, x);
    }
  }

 private:
  static constexpr bool has_integers = format == WeightFormat::int4 || format == WeightFormat::int8;
  static constexpr bool has_column_scales = format != WeightFormat::dense && !grouped;

  struct Item {
    Epilogue::Operands<T, 1> operands;
    Word scales[2];
    int column;  ///< Negative if there is no such pair.
  };

  [[nodiscard]] __device__ int sources() const { return p_.cluster * p_.warp_splits; }

  __device__ void send(int owner, float2* to, float2 value) const {
    if (p_.cluster > 1) {
      const auto offset = static_cast<int>(shared_address(to) - shared_address(&dsmem_));
      return DsmemBarrier::store_async(dsmem_.in_block(owner), offset, value);
    }
    *to = value;
  }

  [[nodiscard]] __device__ float norm_factor(int row) const {
    if (!p_.normed) return 1;
    const int parts = (1 << p_.team_bits) / warp_size;
    float sum = 0;
    for (int rank = 0; rank < p_.cluster; ++rank) {
#pragma unroll 4
      for (int i = 0; i < parts; ++i) sum += squares_[rank * warps + row * parts + i].x;
    }
    return rsqrtf(sum * p_.inverse_k + p_.eps);
  }

  const Params& p_;
  const Tile& tile_;
  DsmemBarrier& dsmem_;
  float2* squares_;
  float2* partials_;
  int pairs_;
  Item next_{};
};

}  // namespace runner::cuda::sm90::skinny
