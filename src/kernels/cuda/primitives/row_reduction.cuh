#pragma once

#include <bit>
#include <type_traits>

#include "src/kernels/cuda/primitives/launch.cuh"

// Row-wise reductions for norms, softmax and the like. The threads along x cooperate on a row. A
// block takes one row, or several if a row needs no more than one warp.
namespace runner::cuda {

inline constexpr int max_row_threads = 1024;
/// Fewer threads would not read whole sectors.
inline constexpr int min_row_threads = 4;
/// The most packs that a thread caches in registers.
inline constexpr int max_cached_packs = 4;

/// One thread's fragment of a row. The row has `packs` packs of N elements, `stride` elements
/// apart. The fragment is cached in `cached` packs of registers, or if that is 0, reloaded in each
/// pass.
template <class T, int N, int cached>
class RowFragment {
 public:
  using Index = std::conditional_t<cached == 0, int64_t, int>;

  __device__ RowFragment(const T* row, int64_t stride, int64_t packs)
      : row_(row), stride_(stride), packs_(static_cast<Index>(packs)) {
#pragma unroll
    for (int k = 0; k < slots; ++k) {
      if (cached > 0 && index(k) < packs_) cached_[k] = load_pack<N>(row_ + index(k) * stride_);
    }
  }

  /// Calls `visit(pack, its index in the row)`.
  template <class Visitor>
  __device__ void for_each(const Visitor& visit) const {
    if constexpr (cached == 0) {
      for (Index i = threadIdx.x; i < packs_; i += blockDim.x) visit(at(i), i);
    } else {
#pragma unroll
      for (int k = 0; k < cached; ++k) {
        if (index(k) < packs_) visit(cached_[k], index(k));
      }
    }
  }

  /// Replaces each cached element by `combine(element, that of another row)`, rounded to T.
  template <int other_cached, class Combine>
  __device__ void update(const RowFragment<T, N, other_cached>& other, const Combine& combine) {
#pragma unroll
    for (int k = 0; k < cached; ++k) {
      if (index(k) >= packs_) continue;
      Pack<T, N> theirs;
      if constexpr (other_cached == cached) {
        theirs = other.cached_[k];
      } else {
        theirs = other.at(index(k));
      }
#pragma unroll
      for (int e = 0; e < N; ++e) cached_[k].set(e, combine(cached_[k][e], theirs[e]));
    }
  }

  /// Pack `i` of the row, which must belong to this thread.
  [[nodiscard]] __device__ Pack<T, N> at(int64_t i) const {
    return cached == 1 ? cached_[0] : load_pack<N>(row_ + i * stride_);
  }

  /// Reduces `term(element)` over the whole row. Every thread of the row gets the result.
  template <class Combine, class Term>
  __device__ float reduce(float identity, Combine combine, const Term& term) const {
    float value = identity;
    for_each([&](const Pack<T, N>& pack, Index) {
#pragma unroll
      for (int e = 0; e < N; ++e) value = combine(value, term(pack[e]));
    });
    if (blockDim.x < warp_size) {
      // The warp's other rows may lie beyond the end, and so have left.
      const unsigned team = ((1U << blockDim.x) - 1) << (threadIdx.y * blockDim.x % warp_size);
      for (unsigned distance = blockDim.x / 2; distance > 0; distance /= 2)
        value = combine(value, __shfl_xor_sync(team, value, distance));
      return value;
    }
    value = warp_reduce(value, combine);
    if (blockDim.x == warp_size) return value;
    __shared__ float per_warp[warp_size];
    const unsigned lane = threadIdx.x % warp_size;
    __syncthreads();
    if (lane == 0) per_warp[threadIdx.x / warp_size] = value;
    __syncthreads();
    return warp_reduce(lane < blockDim.x / warp_size ? per_warp[lane] : identity, combine);
  }

 private:
  static constexpr int slots = cached > 0 ? cached : 1;
  static __device__ int index(int k) { return static_cast<int>(k * blockDim.x + threadIdx.x); }

  const T* row_;
  int64_t stride_;
  Index packs_;
  Pack<T, N> cached_[slots];
};

__device__ inline int64_t first_row() {
  return static_cast<int64_t>(blockIdx.x) * blockDim.y + threadIdx.y;
}

__device__ inline int64_t row_step() { return static_cast<int64_t>(gridDim.x) * blockDim.y; }

/// Whole warps, or a power of two from `least` on.
inline int64_t team_size(int64_t threads, int64_t least) {
  return threads > warp_size
             ? round_up<int64_t>(threads, warp_size)
             : std::max(least, static_cast<int64_t>(std::bit_ceil<std::uint64_t>(threads)));
}

/// Threads per row. One pack per thread is fastest for few rows, and several packs for many rows.
/// Only a kernel that reduces through RowFragment may have a `least` below a warp.
inline std::vector<Choice> row_thread_choices(const GpuInfo& gpu, int64_t rows, int64_t packs,
                                              int64_t most, int64_t least = warp_size) {
  const auto threads_for = [&](int64_t each) {
    return std::min(team_size(divide_up(packs, each), least), most);
  };
  const bool few =
      rows * std::min<int64_t>(threads_for(1), 512) < 1024 * int64_t{gpu.multiprocessors};
  return numbered_choices("threads", threads_for(few ? 1 : max_cached_packs),
                          {threads_for(1), threads_for(2), threads_for(max_cached_packs)});
}

template <class Params>
void shape_row_grid(Launcher<Params>& launcher, const Choice& choice, int64_t rows, int64_t most,
                    int64_t least = warp_size) {
  const auto threads = static_cast<unsigned>(team_size(number_in(choice, most), least));
  launcher.threads = {threads, threads <= warp_size ? 4 * warp_size / threads : 1U};
  launcher.blocks = blocks_for(rows, launcher.threads.y);
}

}  // namespace runner::cuda
