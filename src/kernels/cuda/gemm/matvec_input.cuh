#pragma once

#include "src/kernels/cuda/gemm/few_rows.cuh"
#include "src/kernels/cuda/quant/unpack.cuh"

// The parameters of cuda.matvec, and how it stages its input in shared memory.
namespace runner::cuda::matvec {

inline constexpr int block_pairs = 8;
inline constexpr int block_rows = 8;
inline constexpr int max_warps = 8;
/// Vectors that a thread has in flight for each of its two weight rows.
inline constexpr int unroll = 8;
/// The vectors of one weight row that a warp takes in each iteration.
inline constexpr int warp_k_vectors = 4 * unroll;

/// The vectors of shared memory for a warp's part of one input row, padded against bank conflicts.
__host__ __device__ constexpr int stage_vectors(WeightFormat format) {
  return warp_k_vectors * expansion(format) + 4;
}

struct Params : FewRowOperands {
  int stage_rows = 1;   ///< Staged rows per warp, including one for the norm's weight.
  int group_shift = 0;  ///< log2 of the vectors in an int4 group.
};

/// Stages a warp's part of the input in shared memory. A fused rms_norm needs no extra pass: its
/// weight is applied here, and its per-row scale is applied to the accumulators at the end.
template <class T, WeightFormat format>
class InputStager {
 public:
  __device__ InputStager(const Params& p, uint4* stage) : p_(p) {
    // This permutation lets the four lanes that share an MMA row read adjacent vectors.
    const unsigned lane = threadIdx.x % warp_size;
    stage_ = stage + lane / (4 * each) * 4 * each + lane % each * 4 + lane / each % 4;
  }

  /// Starts copying the input that goes with the weight's vectors from `start` on.
  __device__ void request(int start) const {
    const int first = start * each + static_cast<int>(threadIdx.x % warp_size);
    const int left = p_.vectors * each - first;
    const auto copy = [&](int row, const uint4* from) {
#pragma unroll
      for (int at = 0; at < warp_k_vectors * each; at += warp_size) {
        uint4* const to = stage_ + row * stage_vectors(format) + at;
        if (at >= left) *to = {};
        if (at >= left) continue;
        asm volatile("cp.async.ca.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)),
                     "l"(from + first + at)
                     : "memory");
      }
    };
#pragma unroll 1
    for (int row = 0; row < p_.rows; ++row) copy(row, p_.input + row * p_.input_stride);
    if (p_.norm_weight != nullptr) copy(p_.stage_rows - 1, p_.norm_weight);
    cp_async_commit();
  }

  /// Waits for the copies, then applies the norm's weight and the permutation for int4.
  __device__ void receive() {
    cp_async_wait<0>();
#pragma unroll 1
    for (int row = 0; row < p_.rows && (p_.normed || each == 4); ++row) {
      uint4 x[each];
#pragma unroll
      for (int i = 0; i < each; ++i) x[i] = stage_[row * stage_vectors(format) + i * warp_size];
      if (p_.normed) apply_norm(x, row);
#pragma unroll
      for (int i = 0; i < each; ++i)
        stage_[row * stage_vectors(format) + i * warp_size] = permute_for_weights<T, format>(x[i]);
    }
    __syncwarp();
  }

  /// The sum of squares over the part of row `lane / 4` that this warp has staged.
  [[nodiscard]] __device__ float squares() const { return squares_; }

 private:
  static constexpr int each = expansion(format);

  __device__ void apply_norm(uint4 (&x)[each], int row) {
    float squares[2]{};
#pragma unroll
    for (int i = 0; i < each; ++i) {
      const auto own = elements_of<T>(x[i]);
#pragma unroll
      for (int e = 0; e < vector_width<T>; ++e) squares[e % 2] += own[e] * own[e];
    }
    const float sum = warp_reduce(squares[0] + squares[1], Sum{});
    if (static_cast<int>(threadIdx.x) % warp_size / 4 == row) squares_ += sum;
    if (p_.norm_weight == nullptr) return;
#pragma unroll
    for (int i = 0; i < each; ++i)
      x[i] = times<T>(x[i], stage_[(p_.stage_rows - 1) * stage_vectors(format) + i * warp_size]);
  }

  const Params& p_;
  uint4* stage_;
  float squares_ = 0;
};

}  // namespace runner::cuda::matvec
