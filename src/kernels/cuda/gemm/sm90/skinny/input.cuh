#pragma once

#include "src/kernels/cuda/gemm/sm90/skinny/params.cuh"

namespace runner::cuda::sm90::skinny {

/// The vectors between staged rows beyond their length, which put adjacent rows in different banks.
constexpr int row_padding(WeightFormat format) { return expansion(format) == 2 ? 1 : 4; }

/// Stages the input in shared memory, a chunk at a time and in two buffers, and prepares it there.
/// A fused rms_norm needs no pass of its own: its weight is applied here, and each row's factor to
/// the sums at the end.
template <class T, WeightFormat format>
class InputStager {
 public:
  static constexpr int each = expansion(format);
  /// How far apart the vectors lie that adjacent lanes read, and that one lane reads in turn.
  static constexpr int lane_stride = format == WeightFormat::int4 ? 1 : each;
  static constexpr int turn_stride = format == WeightFormat::int4 ? step_vectors : 1;

  __device__ InputStager(const Params& p, const Tile& tile, uint4* memory, Barriers& barriers)
      : p_(p),
        barriers_(barriers),
        memory_(memory),
        first_(tile.first_vector * each),
        count_((tile.end_vector - tile.first_vector) * each) {}

  /// One whole warp calls these three. The barriers are ready after the next __syncthreads.
  __device__ void init() const {
    if (lane() < 2) barriers_.inputs[lane()].init(1);
    if (lane() == 2) barriers_.norm_weight.init(1);
    fence_mbarrier_init();
    __syncwarp();
  }

  __device__ void request_norm_weight() const {
    if (p_.norm_weight == nullptr || !elect_one()) return;
    barriers_.norm_weight.arrive_expect_tx(count_ * vector_bytes);
    bulk_load(memory_ + p_.norm_offset, barriers_.norm_weight, p_.norm_weight + first_,
              count_ * vector_bytes);
  }

  __device__ void request(int chunk) const {
    const int bytes = min(length(), count_ - chunk * length()) * vector_bytes;
    if (bytes <= 0 || !elect_one()) return;
    Mbarrier& barrier = barriers_.inputs[chunk % 2];
    barrier.arrive_expect_tx(p_.rows * bytes);
#pragma unroll 1
    for (int row = 0; row < p_.rows; ++row) {
      bulk_load(staged(chunk, row), barrier,
                p_.input + row * p_.input_stride + first_ + chunk * length(), bytes);
    }
  }

  /// Waits for a chunk, and prepares it. Zeros fill up the last span.
  __device__ void receive(int chunk) {
    barriers_.inputs[chunk % 2].wait(chunk / 2 % 2);
    const int count = count_ - chunk * length();
    if (!p_.normed && format != WeightFormat::int4 && (count >= length() || count % span == 0))
      return;
    const bool is_weighted = p_.norm_weight != nullptr;
    if (is_weighted) barriers_.norm_weight.wait(0);
    const int team = 1 << p_.team_bits;
    const auto own = static_cast<int>(threadIdx.x) & (team - 1);
    const auto row = static_cast<int>(threadIdx.x >> p_.team_bits);
    const int end = row < p_.rows ? min(length(), (count + span - 1) / span * span) : 0;
    uint4* const vectors = staged(chunk, row);
    const uint4* const weights = memory_ + p_.norm_offset + chunk * length();
    const int place =
        format == WeightFormat::int4 ? own / 16 * 16 + own % 4 * 4 + own / 4 % 4 : own;
    const auto prepare = [&]<int batch>(int first) {
      uint4 x[batch];
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        const int at = first + i * team + own;
        const bool exists = at < min(count, end);
        x[i] = exists ? vectors[at] : uint4{};
        if (p_.normed) add_squares(x[i]);
        if (is_weighted && exists) x[i] = times<T>(x[i], weights[at]);
      }
      __syncwarp();
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        if (first + i * team + own < end)
          vectors[first + i * team + place] =
              format == WeightFormat::int4 ? in_int4_order(x[i]) : x[i];
      }
    };
    int first = 0;
#pragma unroll 1
    for (; first + 4 * team <= end; first += 4 * team) prepare.template operator()<4>(first);
#pragma unroll 1
    for (; first + own / warp_size * warp_size < end; first += team)
      prepare.template operator()<1>(first);
    if (count > 2 * length()) fence_proxy_async();
  }

  [[nodiscard]] __device__ uint4* staged(int chunk, int row) const {
    return memory_ + p_.input_offset + (chunk % 2 * p_.rows + row) * p_.stage_stride;
  }

  /// Over all that this warp has prepared.
  [[nodiscard]] __device__ float squares() const {
    return warp_reduce(squares_[0] + squares_[1], Sum{});
  }

 private:
  static constexpr int span = span_vectors * each;

  static __device__ int lane() { return static_cast<int>(threadIdx.x % warp_size); }
  [[nodiscard]] __device__ int length() const { return p_.warp_splits * span; }

  __device__ void add_squares(const uint4& vector) {
    const auto x = elements_of<T>(vector);
#pragma unroll
    for (int e = 0; e < 8; ++e) squares_[e % 2] += x[e] * x[e];
  }

  const Params& p_;
  Barriers& barriers_;
  uint4* memory_;
  int first_, count_;
  float squares_[2]{};
};

}  // namespace runner::cuda::sm90::skinny
