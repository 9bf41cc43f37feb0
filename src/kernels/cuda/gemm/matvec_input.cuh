#pragma once

#include "src/kernels/cuda/gemm/epilogue.cuh"
#include "src/kernels/cuda/quant/unpack.cuh"

namespace runner::cuda::matvec {

inline constexpr int block_pairs = 8;
inline constexpr int block_rows = 8;
inline constexpr int most_warps = 8;
/// Vectors that a thread has in flight for each of its two weight rows.
inline constexpr int unroll = 8;
/// Weight vectors of one row that a warp takes at a time.
inline constexpr int span = 4 * unroll;

/// Vectors of the input for each one of the weight.
__host__ __device__ constexpr int expansion(WeightFormat format) {
  return format == WeightFormat::plain ? 1 : format == WeightFormat::int8 ? 2 : 4;
}

/// Vectors of shared memory for a warp's part of one input row. Rows start in different banks.
__host__ __device__ constexpr int stage_vectors(WeightFormat format) {
  return span * expansion(format) + 4;
}

struct Params {
  int rows = 0;
  Divisor row_groups{};      ///< Blocks that share their weight rows, through the L2 cache.
  int stage_rows = 1;        ///< For each warp, with one for the norm's weight.
  int vectors = 0;           ///< In a row of the weight,
  int groups = 1;            ///< and its int4 groups,
  int group_shift = 0;       ///< each of 2 to this power vectors.
  int64_t input_stride = 0;  ///< In vectors.
  int64_t weight_stride = 0;
  bool normed = false;
  bool constant_weight = false;
  float eps = 0;
  float per_depth = 0;
  const uint4* input = nullptr;
  const uint4* weight = nullptr;
  const uint4* norm_weight = nullptr;
  const void* scales = nullptr;
  const std::uint8_t* zero_points = nullptr;
  Epilogue epilogue{};

  void bind(const Arguments& arguments) {
    input = arguments.input<uint4>(ops::At::input);
    weight = arguments.input<uint4>(ops::At::weight);
    norm_weight = arguments.input<uint4>(ops::At::norm_weight);
    scales = arguments.input<void>(ops::At::scales);
    zero_points = arguments.input<std::uint8_t>(ops::At::zero_points);
    epilogue.bind(arguments);
  }
};

/// One lane's share of bringing a warp's part of the input into shared memory. An rms_norm costs no
/// extra wait: its weight is applied here, and its scale, one number for a row, to the sums.
template <class T, WeightFormat format>
class Stager {
 public:
  __device__ Stager(const Params& p, int first_row, int rows, uint4* stage)
      : p_(p), rows_(rows), input_(p.input + first_row * p.input_stride) {
    // The four lanes that multiply together then read neighbouring vectors.
    const unsigned lane = threadIdx.x % warp_size;
    stage_ = stage + lane / (4 * each) * 4 * each + lane % each * 4 + lane / each % 4;
  }

  /// For the weight's vectors from `start` on.
  __device__ void request(int start) const {
    const int first = start * each + static_cast<int>(threadIdx.x % warp_size);
    const int left = p_.vectors * each - first;
    const auto copy = [&](int row, const uint4* from) {
#pragma unroll
      for (int at = 0; at < span * each; at += warp_size) {
        uint4* const to = stage_ + row * stage_vectors(format) + at;
        if (at >= left) *to = {};
        if (at >= left) continue;
        asm volatile("cp.async.ca.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)),
                     "l"(from + first + at)
                     : "memory");
      }
    };
#pragma unroll 1
    for (int row = 0; row < rows_; ++row) copy(row, input_ + row * p_.input_stride);
    if (p_.norm_weight != nullptr) copy(p_.stage_rows - 1, p_.norm_weight);
    commit_copies();
  }

  __device__ void receive() {
    wait_for_copies<0>();
#pragma unroll 1
    for (int row = 0; row < rows_ && (p_.normed || each == 4); ++row) {
      uint4 x[each];
#pragma unroll
      for (int i = 0; i < each; ++i) x[i] = stage_[row * stage_vectors(format) + i * warp_size];
      if (p_.normed) apply_norm(x, row);
#pragma unroll
      for (int i = 0; i < each; ++i)
        stage_[row * stage_vectors(format) + i * warp_size] = for_weights<T, format>(x[i]);
    }
    __syncwarp();
  }

  /// The sum of squares of what the warp has staged of row `lane / 4`.
  [[nodiscard]] __device__ float squares() const { return squares_; }

 private:
  static constexpr int each = expansion(format);

  __device__ void apply_norm(uint4 (&x)[each], int row) {
    float squares[2]{};
#pragma unroll
    for (int i = 0; i < each; ++i) {
      const Words<T, vector_width<T>> own{{x[i].x, x[i].y, x[i].z, x[i].w}};
#pragma unroll
      for (int e = 0; e < vector_width<T>; ++e) squares[e % 2] += own[e] * own[e];
    }
    const float sum = reduce_lanes(squares[0] + squares[1], Sum{});
    if (static_cast<int>(threadIdx.x) % warp_size / 4 == row) squares_ += sum;
    if (p_.norm_weight == nullptr) return;
#pragma unroll
    for (int i = 0; i < each; ++i)
      x[i] = times<T>(x[i], stage_[(p_.stage_rows - 1) * stage_vectors(format) + i * warp_size]);
  }

  const Params& p_;
  int rows_;
  const uint4* input_;
  uint4* stage_;
  float squares_ = 0;
};

}  // namespace runner::cuda::matvec
