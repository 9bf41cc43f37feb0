#pragma once

#include "src/kernels/cuda/attention/split_schedule.cuh"
#include "src/kernels/cuda/primitives/cluster.cuh"

// Merges the partial results of split-KV decode. Each block of a cluster owns some of the output's
// columns, and every warp of the cluster sends it those through DSMEM. Splits that do not form one
// cluster go through the scratch to a second kernel, `combine`.
namespace runner::cuda::flash {

/// A partial row holds its accumulators, then its row maximum and row sum, padded to 16 bytes.
constexpr int partial_floats(int columns) { return columns + 4; }

/// Shared memory holds the DsmemBarrier, and then each warp's partial rows.
inline constexpr int barrier_floats = 4;

/// Four output columns of a row (a quad), with the state of the row's softmax.
struct PartialResult {
  float acc[4]{};
  float row_max = -FLT_MAX;
  float row_sum = 0;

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
      float next = row_max;
#pragma unroll
      for (int i = 0; i < at_once; ++i) {
        const float* partial = row + min(first + i * team, count - 1) * stride;
        own[i] = *reinterpret_cast<const float4*>(partial + column);
        softmax[i] = *reinterpret_cast<const float2*>(partial + columns);
        next = fmaxf(next, softmax[i].x);
      }
      rescale_to(next);
#pragma unroll
      for (int i = 0; i < at_once; ++i) {
        add(own[i], softmax[i].y, first + i * team < count ? power_of_two(softmax[i].x - next) : 0);
      }
    }
#pragma unroll 1
    for (int distance = 1; distance < team; distance *= 2) {
      const auto other = [&](float own) { return __shfl_xor_sync(all_lanes, own, distance); };
      const float their_max = other(row_max);
      const float4 their_acc{other(acc[0]), other(acc[1]), other(acc[2]), other(acc[3])};
      const float their_sum = other(row_sum);
      rescale_to(fmaxf(row_max, their_max));
      add(their_acc, their_sum, power_of_two(their_max - row_max));
    }
  }

  template <class T>
  __device__ void store(const AttentionParams& p, int kv_head, int row, T* address) const {
    const float scale = __fdividef(1, row_sum + p.sink_term(kv_head, row, row_max));
    const uint2 result{pack_pair<T>(acc[0] * scale, acc[1] * scale),
                       pack_pair<T>(acc[2] * scale, acc[3] * scale)};
    *reinterpret_cast<uint2*>(address) = row_sum == 0 ? uint2{} : result;
  }

 private:
  __device__ void rescale_to(float next) {
    const float rescale = power_of_two(row_max - next);
    row_max = next;
    row_sum *= rescale;
#pragma unroll
    for (float& sum : acc) sum *= rescale;
  }

  __device__ void add(float4 more, float more_sum, float weight) {
    acc[0] += more.x * weight;
    acc[1] += more.y * weight;
    acc[2] += more.z * weight;
    acc[3] += more.w * weight;
    row_sum += more_sum * weight;
  }
};

/// The address of a partial row in the scratch.
__device__ inline float* partial_row(const SplitKvDecode::Params& p, int work_item, int kv_head,
                                     int row) {
  const int64_t index = (int64_t{work_item} * p.kv_heads + kv_head) * p.max_rows + row;
  return p.partials + index * partial_floats(p.value_size);
}

template <class T>
__device__ T* output_row(const AttentionParams& p, int item, int kv_head, const Sequence& seq,
                         int row) {
  return static_cast<T*>(const_cast<void*>(p.output.data)) +
         p.row_offset(p.output, item, kv_head, seq, row);
}

/// Merges the warps of a block or of a cluster. Vector v of a row belongs to block v % cluster.
template <class T, int D>
class SplitMerger {
 public:
  __device__ SplitMerger(const SplitKvDecode::Params& p, int split, int warp)
      : p_(p), split_(split), warp_(warp) {
#if __CUDA_ARCH__ >= 900
    // Of a row's last four floats, only the maximum and the sum are sent.
    if (cluster() > 1) dsmem().init(sources() * p.block_rows * (columns() + 2) * 4);
#endif
  }

  /// Sends a warp's result, in the layout that `Warp` describes, to the blocks that own its
  /// columns.
  template <int row_groups>
  __device__ void send_partials(const float (&acc)[row_groups][D / 16][4],
                                const OnlineSoftmax (&softmax)[row_groups]) const {
    const auto g = static_cast<int>(threadIdx.x % warp_size / 4);
    const auto t = static_cast<int>(threadIdx.x % 4);
    const int pitch = partial_floats(columns());
    const int first = barrier_floats + (rank() * warps() + warp_) * p_.block_rows * pitch;
    const int own_first = first + 2 * t * pitch + (g >> p_.cluster_bits) * 8;
    const auto send_all = [&](const auto& send) {
#pragma unroll
      for (int o = 0; o < row_groups; ++o) {
#pragma unroll
        for (int odd = 0; odd < 2; ++odd) {
          if (8 * o + 2 * t + odd >= p_.block_rows) continue;
#pragma unroll
          for (int m = 0; m < D / 16; m += 2) {
            send(g & (cluster() - 1),
                 own_first + (8 * o + odd) * pitch + (m / 4 * 64 >> p_.cluster_bits) + m % 4 * 2,
                 float4{acc[o][m][odd], acc[o][m][2 + odd], acc[o][m + 1][odd],
                        acc[o][m + 1][2 + odd]});
          }
        }
        const float2 pair{softmax[o].row_max, warp_reduce<4>(softmax[o].row_sum, Sum{})};
#pragma unroll
        for (int half = 0; half < max_cluster_blocks; half += 4) {
          if (8 * o + g < p_.block_rows && t + half < cluster()) {
            send(t + half, first + (8 * o + g) * pitch + columns(), pair);
          }
        }
      }
    };
#if __CUDA_ARCH__ >= 900
    if (cluster() > 1) {
      return send_all([&](int block, int at, auto v) {
        DsmemBarrier::store_async(dsmem().in_block(block), 4 * at, v);
      });
    }
#endif
    send_all(
        [&]<class V>(int /*block*/, int at, V v) { *reinterpret_cast<V*>(shared() + at) = v; });
    __syncthreads();
  }

  /// Computes the address of this thread's first result early, while the warp waits for memory.
  __device__ void locate_output(const WorkItem& work, int kv_head, const Sequence& seq,
                                int first_row) {
    target_ = target_of(static_cast<int>(threadIdx.x), work, kv_head, seq, first_row);
  }

  __device__ void finish(const WorkItem& work, int kv_head, const Sequence& seq, int first_row) {
    const int pitch = partial_floats(columns());
    const int lanes = p_.block_rows << (quad_bits() + p_.team_bits);
    if (warp_ * warp_size >= lanes) return;
#if __CUDA_ARCH__ >= 900
    if (cluster() > 1) dsmem().wait();
#endif
#pragma unroll 1
    for (int round = 0;;) {
      const auto [row, quad] = quad_of(round + static_cast<int>(threadIdx.x));
      PartialResult merged;
      merged.merge<2>(shared() + barrier_floats + min(row, p_.block_rows - 1) * pitch, 4 * quad,
                      columns(), sources(), p_.block_rows * pitch, p_.team_bits);
      if (target_ != nullptr && work.splits == cluster()) {
        merged.store(p_, kv_head, first_row + row, static_cast<T*>(target_));
      } else if (target_ != nullptr) {
        const auto& [x, y, z, w] = merged.acc;
        auto* partial = static_cast<float4*>(target_);
        *partial = {x, y, z, w};
        if (quad == 0) partial[p_.value_size / 4] = {merged.row_max, merged.row_sum, 0, 0};
      }
      round += static_cast<int>(blockDim.x);
      if (round + warp_ * warp_size >= lanes) return;
      target_ = target_of(round + static_cast<int>(threadIdx.x), work, kv_head, seq, first_row);
    }
  }

 private:
  /// The row that a lane merges, and the index among this block's quads of that row.
  [[nodiscard]] __device__ int2 quad_of(int lane) const {
    return {lane >> p_.team_bits >> quad_bits(), lane >> p_.team_bits & ((1 << quad_bits()) - 1)};
  }

  /// A lane's destination in the output or the scratch. Null, except in the first lane of a team
  /// whose quad is within bounds.
  [[nodiscard]] __device__ void* target_of(int lane, const WorkItem& work, int kv_head,
                                           const Sequence& seq, int first_row) const {
    const auto [row, quad] = quad_of(lane);
    const int column = ((quad / 2 << p_.cluster_bits) + rank()) * 8 + quad % 2 * 4;
    if ((lane & ((1 << p_.team_bits) - 1)) != 0 || row >= p_.block_rows ||
        first_row + row >= p_.rows(seq) || column >= p_.value_size) {
      return nullptr;
    }
    if (work.splits == cluster()) {
      return output_row<T>(p_, work.item, kv_head, seq, first_row + row) + column;
    }
    return partial_row(p_, work.first + work.split, kv_head, first_row + row) + column;
  }

  static __device__ float* shared() {
    extern __shared__ float4 merger_memory[];
    return reinterpret_cast<float*>(merger_memory);
  }
#if __CUDA_ARCH__ >= 900
  static __device__ DsmemBarrier& dsmem() { return *reinterpret_cast<DsmemBarrier*>(shared()); }
#endif
  static __device__ int warps() { return static_cast<int>(blockDim.x / warp_size); }
  [[nodiscard]] __device__ int cluster() const { return 1 << p_.cluster_bits; }
  [[nodiscard]] __device__ int rank() const { return split_ & (cluster() - 1); }
  [[nodiscard]] __device__ int columns() const { return D >> p_.cluster_bits; }
  [[nodiscard]] __device__ int quad_bits() const {
    return std::countr_zero(D / 4U) - p_.cluster_bits;
  }
  [[nodiscard]] __device__ int sources() const { return warps() << p_.cluster_bits; }

  const SplitKvDecode::Params& p_;
  int split_;
  int warp_;
  void* target_ = nullptr;
};

inline constexpr int combine_threads = 128;
inline constexpr int combine_team_bits = 2;

/// Merges the partial rows in the scratch, with a team of four lanes for each quad.
template <class T>
__global__ void __launch_bounds__(combine_threads)
    combine(const __grid_constant__ SplitKvDecode::Params p) {
  const int quads = p.value_size / 4;
  const int64_t team = global_thread() >> combine_team_bits;
  const auto index = static_cast<int>(team / quads);
  const auto column = static_cast<int>(team % quads * 4);
  const int row = index % p.max_rows;
  const int kv_head = index / p.max_rows % p.kv_heads;
  const int item = index / p.max_rows / p.kv_heads;
  begin_kernel();
  const Sequence seq = p.packed && item < p.batch ? p.sequences[item] : Sequence{};
  const int2 range =
      p.extra_splits > 0 && item < p.batch ? p.split_ranges[item] : int2{item * p.splits, p.splits};
  const bool real = item < p.batch && row < p.rows(seq) && p.rows(seq) <= p.max_rows && range.y > 1;
  PartialResult merged;
  merged.merge<8>(partial_row(p, range.x, kv_head, row), column, p.value_size, real ? range.y : 0,
                  int64_t{p.kv_heads} * p.max_rows * partial_floats(p.value_size),
                  combine_team_bits);
  if (real && team << combine_team_bits == global_thread()) {
    merged.store(p, kv_head, row, output_row<T>(p, item, kv_head, seq, row) + column);
  }
}

}  // namespace runner::cuda::flash
