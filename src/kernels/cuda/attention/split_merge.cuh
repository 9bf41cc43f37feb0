#pragma once

#include "src/kernels/cuda/attention/split_schedule.cuh"
#include "src/kernels/cuda/primitives/cluster.cuh"

// Merges the narrow kernel's partial results. Each block of a cluster owns some of the columns, and
// every warp of the cluster sends it those. More splits than a cluster take a second kernel.
namespace runner::cuda::tiles {

/// A partial row is its sums, then its greatest score and its total.
constexpr int partial_floats(int columns) { return columns + 4; }

/// Shared memory holds the inbox, and then each warp's partial rows.
inline constexpr int inbox_floats = 4;

/// Four columns of a row.
struct Quad {
  float sums[4]{};
  float greatest = -FLT_MAX;
  float total = 0;

  /// Merges `count` partial rows that are `stride` floats apart, with 2^`team_bits` lanes.
  template <int at_once, class Stride>
  __device__ void merge(const float* row, int column, int columns, int count, Stride stride,
                        int team_bits) {
    const int team = 1 << team_bits;
#pragma unroll 1
    for (auto first = static_cast<int>(threadIdx.x) & (team - 1); first < count;
         first += at_once * team) {
      float4 own[at_once];
      float2 softmax[at_once];
      float next = greatest;
#pragma unroll
      for (int i = 0; i < at_once; ++i) {
        const float* partial = row + min(first + i * team, count - 1) * stride;
        own[i] = *reinterpret_cast<const float4*>(partial + column);
        softmax[i] = *reinterpret_cast<const float2*>(partial + columns);
        next = fmaxf(next, softmax[i].x);
      }
      rise_to(next);
#pragma unroll
      for (int i = 0; i < at_once; ++i) {
        add(own[i], softmax[i].y, first + i * team < count ? power_of_two(softmax[i].x - next) : 0);
      }
    }
#pragma unroll 1
    for (int distance = 1; distance < team; distance *= 2) {
      const auto other = [&](float own) { return __shfl_xor_sync(all_lanes, own, distance); };
      const float their_greatest = other(greatest);
      const float4 their_sums{other(sums[0]), other(sums[1]), other(sums[2]), other(sums[3])};
      const float their_total = other(total);
      rise_to(fmaxf(greatest, their_greatest));
      add(their_sums, their_total, power_of_two(their_greatest - greatest));
    }
  }

  template <class T>
  __device__ void store(T* address) const {
    const float scale = __fdividef(1, total);
    const uint2 result{pair_of<T>(sums[0] * scale, sums[1] * scale),
                       pair_of<T>(sums[2] * scale, sums[3] * scale)};
    *reinterpret_cast<uint2*>(address) = total == 0 ? uint2{} : result;
  }

 private:
  __device__ void rise_to(float next) {
    const float shrink = power_of_two(greatest - next);
    greatest = next;
    total *= shrink;
#pragma unroll
    for (float& sum : sums) sum *= shrink;
  }

  __device__ void add(float4 more, float more_total, float weight) {
    sums[0] += more.x * weight;
    sums[1] += more.y * weight;
    sums[2] += more.z * weight;
    sums[3] += more.w * weight;
    total += more_total * weight;
  }
};

/// In the scratch.
__device__ inline float* partial_row(const Narrow::Params& p, int share, int kv_head, int row) {
  const int64_t index = (int64_t{share} * p.kv_heads + kv_head) * p.most_rows + row;
  return p.partials + index * partial_floats(p.value_size);
}

template <class T>
__device__ T* output_row(const AttentionParams& p, int item, int kv_head, const Sequence& own,
                         int row) {
  return static_cast<T*>(const_cast<void*>(p.output.data)) +
         p.row_offset(p.output, item, kv_head, own, row);
}

/// Vector v of a row belongs to block v % cluster.
template <class T, int D>
class Merger {
 public:
  __device__ Merger(const Narrow::Params& p, int split, int warp)
      : p_(p), split_(split), warp_(warp) {
#if __CUDA_ARCH__ >= 900
    // Of a row's last four floats, two are sent.
    if (cluster() > 1) inbox().open(sources() * p.block_rows * (columns() + 2) * 4);
#endif
  }

  /// A warp's result, in the layout that `Warp` describes.
  template <int octets>
  __device__ void hand_over(const float (&sums)[octets][D / 16][4],
                            const Softmax (&softmax)[octets]) const {
    const auto g = static_cast<int>(threadIdx.x % warp_size / 4);
    const auto t = static_cast<int>(threadIdx.x % 4);
    const int pitch = partial_floats(columns());
    const int first = inbox_floats + (rank() * warps() + warp_) * p_.block_rows * pitch;
    const int own_first = first + 2 * t * pitch + (g >> p_.cluster_bits) * 8;
    const auto send_all = [&](const auto& send) {
#pragma unroll
      for (int o = 0; o < octets; ++o) {
#pragma unroll
        for (int odd = 0; odd < 2; ++odd) {
          if (8 * o + 2 * t + odd >= p_.block_rows) continue;
#pragma unroll
          for (int m = 0; m < D / 16; m += 2) {
            send(g & (cluster() - 1),
                 own_first + (8 * o + odd) * pitch + (m / 4 * 64 >> p_.cluster_bits) + m % 4 * 2,
                 float4{sums[o][m][odd], sums[o][m][2 + odd], sums[o][m + 1][odd],
                        sums[o][m + 1][2 + odd]});
          }
        }
        const float2 pair{softmax[o].greatest, reduce_lanes<4>(softmax[o].total, Sum{})};
#pragma unroll
        for (int half = 0; half < most_cluster_blocks; half += 4) {
          if (8 * o + g < p_.block_rows && t + half < cluster()) {
            send(t + half, first + (8 * o + g) * pitch + columns(), pair);
          }
        }
      }
    };
#if __CUDA_ARCH__ >= 900
    if (cluster() > 1) {
      return send_all(
          [&](int block, int at, auto v) { Inbox::send(inbox().of_block(block), 4 * at, v); });
    }
#endif
    send_all(
        [&]<class V>(int /*block*/, int at, V v) { *reinterpret_cast<V*>(shared() + at) = v; });
    __syncthreads();
  }

  /// Works out where this thread's first result goes, while there is time to spare.
  __device__ void aim(const Share& share, int kv_head, const Sequence& own, int first_row) {
    target_ = target_of(static_cast<int>(threadIdx.x), share, kv_head, own, first_row);
  }

  __device__ void finish(const Share& share, int kv_head, const Sequence& own, int first_row) {
    const int pitch = partial_floats(columns());
    const int lanes = p_.block_rows << (quad_bits() + p_.team_bits);
    if (warp_ * warp_size >= lanes) return;
#if __CUDA_ARCH__ >= 900
    if (cluster() > 1) inbox().wait();
#endif
#pragma unroll 1
    for (int round = 0;;) {
      const auto [row, quad] = quad_of(round + static_cast<int>(threadIdx.x));
      Quad merged;
      merged.merge<2>(shared() + inbox_floats + min(row, p_.block_rows - 1) * pitch, 4 * quad,
                      columns(), sources(), p_.block_rows * pitch, p_.team_bits);
      if (target_ != nullptr && share.splits == cluster()) {
        merged.store(static_cast<T*>(target_));
      } else if (target_ != nullptr) {
        const auto& [x, y, z, w] = merged.sums;
        auto* partial = static_cast<float4*>(target_);
        *partial = {x, y, z, w};
        if (quad == 0) partial[p_.value_size / 4] = {merged.greatest, merged.total, 0, 0};
      }
      round += static_cast<int>(blockDim.x);
      if (round + warp_ * warp_size >= lanes) return;
      target_ = target_of(round + static_cast<int>(threadIdx.x), share, kv_head, own, first_row);
    }
  }

 private:
  /// The row, and which of this block's quads in it.
  [[nodiscard]] __device__ int2 quad_of(int lane) const {
    return {lane >> p_.team_bits >> quad_bits(), lane >> p_.team_bits & ((1 << quad_bits()) - 1)};
  }

  /// In the output or the scratch. Null but for the first lane of a team with a real quad.
  [[nodiscard]] __device__ void* target_of(int lane, const Share& share, int kv_head,
                                           const Sequence& own, int first_row) const {
    const auto [row, quad] = quad_of(lane);
    const int column = ((quad / 2 << p_.cluster_bits) + rank()) * 8 + quad % 2 * 4;
    if ((lane & ((1 << p_.team_bits) - 1)) != 0 || row >= p_.block_rows ||
        first_row + row >= p_.rows(own) || column >= p_.value_size) {
      return nullptr;
    }
    if (share.splits == cluster()) {
      return output_row<T>(p_, share.item, kv_head, own, first_row + row) + column;
    }
    return partial_row(p_, share.first + share.split, kv_head, first_row + row) + column;
  }

  static __device__ float* shared() {
    extern __shared__ float4 merger_memory[];
    return reinterpret_cast<float*>(merger_memory);
  }
#if __CUDA_ARCH__ >= 900
  static __device__ Inbox& inbox() { return *reinterpret_cast<Inbox*>(shared()); }
#endif
  static __device__ int warps() { return static_cast<int>(blockDim.x / warp_size); }
  [[nodiscard]] __device__ int cluster() const { return 1 << p_.cluster_bits; }
  [[nodiscard]] __device__ int rank() const { return split_ & (cluster() - 1); }
  [[nodiscard]] __device__ int columns() const { return D >> p_.cluster_bits; }
  [[nodiscard]] __device__ int quad_bits() const {
    return std::countr_zero(D / 4U) - p_.cluster_bits;
  }
  [[nodiscard]] __device__ int sources() const { return warps() << p_.cluster_bits; }

  const Narrow::Params& p_;
  int split_;
  int warp_;
  void* target_ = nullptr;
};

inline constexpr int combine_threads = 128;
inline constexpr int combine_team_bits = 2;

template <class T>
__global__ void __launch_bounds__(combine_threads)
    combine(const __grid_constant__ Narrow::Params p) {
  const int quads = p.value_size / 4;
  const int64_t team = global_thread() >> combine_team_bits;
  const auto index = static_cast<int>(team / quads);
  const auto column = static_cast<int>(team % quads * 4);
  const int row = index % p.most_rows;
  const int kv_head = index / p.most_rows % p.kv_heads;
  const int item = index / p.most_rows / p.kv_heads;
  begin_kernel();
  const Sequence own = p.packed && item < p.batch ? p.sequences[item] : Sequence{};
  const int2 shares =
      p.spare_shares > 0 && item < p.batch ? p.shares[item] : int2{item * p.splits, p.splits};
  const bool real =
      item < p.batch && row < p.rows(own) && p.rows(own) <= p.most_rows && shares.y > 1;
  Quad merged;
  merged.merge<8>(partial_row(p, shares.x, kv_head, row), column, p.value_size, real ? shares.y : 0,
                  int64_t{p.kv_heads} * p.most_rows * partial_floats(p.value_size),
                  combine_team_bits);
  if (real && team << combine_team_bits == global_thread()) {
    merged.store(output_row<T>(p, item, kv_head, own, row) + column);
  }
}

}  // namespace runner::cuda::tiles
