#pragma once

#include <type_traits>

#include "src/kernels/cuda/primitives/launch.cuh"

// For kernels in which the threads along x share a row. A block is one row, or several if a row
// takes just one warp.
namespace runner::cuda {

inline constexpr int most_row_threads = 1024;
/// The most packs that a thread keeps in registers.
inline constexpr int most_kept = 4;

/// One thread's part of a row of `packs` packs of N elements, `stride` elements apart. The whole
/// part fits in `kept` packs; or else `kept` is 0, and it is read again in each pass.
template <class T, int N, int kept>
class RowPart {
 public:
  using Index = std::conditional_t<kept == 0, int64_t, int>;

  __device__ RowPart(const T* row, int64_t stride, int64_t packs)
      : row_(row), stride_(stride), packs_(static_cast<Index>(packs)) {
#pragma unroll
    for (int k = 0; k < slots; ++k) {
      if (kept > 0 && index(k) < packs_) kept_[k] = load_pack<N>(row_ + index(k) * stride_);
    }
  }

  /// Calls `visit(pack, its index in the row)`.
  template <class Visitor>
  __device__ void for_each(const Visitor& visit) const {
    if constexpr (kept == 0) {
      for (Index i = threadIdx.x; i < packs_; i += blockDim.x) visit(at(i), i);
    } else {
#pragma unroll
      for (int k = 0; k < kept; ++k) {
        if (index(k) < packs_) visit(kept_[k], index(k));
      }
    }
  }

  /// Only for parts that are kept. The sums are rounded to T.
  __device__ void add(const RowPart& other) {
#pragma unroll
    for (int k = 0; k < kept; ++k) {
      if (index(k) >= packs_) continue;
#pragma unroll
      for (int e = 0; e < N; ++e) kept_[k].set(e, kept_[k][e] + other.kept_[k][e]);
    }
  }

  /// One of this thread's own packs.
  [[nodiscard]] __device__ Pack<T, N> at(int64_t i) const {
    return kept == 1 ? kept_[0] : load_pack<N>(row_ + i * stride_);
  }

  /// Combines `term(element)` over the whole row, for all its threads.
  template <class Combine, class Term>
  __device__ float reduce(float identity, Combine combine, const Term& term) const {
    float value = identity;
    for_each([&](const Pack<T, N>& pack, Index) {
#pragma unroll
      for (int e = 0; e < N; ++e) value = combine(value, term(pack[e]));
    });
    value = reduce_lanes(value, combine);
    if (blockDim.x == warp_size) return value;
    __shared__ float of_warps[warp_size];
    const unsigned lane = threadIdx.x % warp_size;
    __syncthreads();
    if (lane == 0) of_warps[threadIdx.x / warp_size] = value;
    __syncthreads();
    return reduce_lanes(lane < blockDim.x / warp_size ? of_warps[lane] : identity, combine);
  }

 private:
  static constexpr int slots = kept > 0 ? kept : 1;
  static __device__ int index(int k) { return static_cast<int>(k * blockDim.x + threadIdx.x); }

  const T* row_;
  int64_t stride_;
  Index packs_;
  Pack<T, N> kept_[slots];
};

__device__ inline int64_t first_row() {
  return static_cast<int64_t>(blockIdx.x) * blockDim.y + threadIdx.y;
}

__device__ inline int64_t row_step() { return static_cast<int64_t>(gridDim.x) * blockDim.y; }

/// With few rows, a thread for each pack is quickest; with many, a few packs for each thread.
inline std::vector<Choice> row_thread_choices(const GpuInfo& gpu, int64_t rows, int64_t packs,
                                              int64_t most) {
  const auto threads_for = [&](int64_t each) {
    return std::clamp<int64_t>(round_up<int64_t>(divide_up(packs, each), warp_size), warp_size,
                               most);
  };
  const bool few =
      rows * std::min<int64_t>(threads_for(1), 512) < 1024 * int64_t{gpu.multiprocessors};
  return numbered_choices("threads", threads_for(few ? 1 : most_kept),
                          {threads_for(1), threads_for(2), threads_for(most_kept)});
}

template <class Params>
void shape_row_grid(Launcher<Params>& launcher, const Choice& choice, int64_t rows, int64_t most) {
  const auto threads = static_cast<unsigned>(round_up(number_in(choice, most), warp_size));
  launcher.threads = {threads, threads == warp_size ? 4U : 1U};
  launcher.blocks = blocks_for(rows, launcher.threads.y);
}

}  // namespace runner::cuda
