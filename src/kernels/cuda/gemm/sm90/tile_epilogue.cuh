#pragma once

#include "src/kernels/cuda/gemm/sm90/tile_params.cuh"
#include "src/kernels/cuda/primitives/activate.cuh"
#include "src/kernels/cuda/primitives/non_finite.cuh"
#include "src/kernels/cuda/primitives/raw_vector.cuh"
#include "src/kernels/cuda/primitives/wgmma.cuh"

namespace runner::cuda::sm90 {

/// One consumer warp's epilogue in tile_gemm.cuh. The warp has 16 rows of each 64-row band, and
/// takes them in chunks of 32 columns. The residual arrives by TMA in boxes of shared memory, the
/// results overwrite it there, and TMA stores each box as soon as it is complete.
template <class T, int bands, int columns, bool marks>
class TileEpilogue {
 public:
  using Accumulators = float[bands][columns / 2];

  static constexpr int box_columns = columns % 64 == 0 ? 64 : 32;
  static constexpr int box_bytes = 16 * box_columns * sizeof(T);

  /// `bias` and `first_box` are this warp's own shared memory, unless it only rehearses.
  __device__ TileEpilogue(const TileGemmParams& p, unsigned bias, unsigned first_box,
                          Mbarrier& residual)
      : p_(p), bias_(bias), boxes_(first_box), residual_(residual) {}

  /// Makes the next `finish` a rehearsal on the boxes that have a bit in `own_boxes`, which stores
  /// nothing. Its code would otherwise come from memory, line by line, while the tensor cores idle.
  /// That takes twice as long as running it.
  __device__ void begin_rehearsal(unsigned own_boxes) {
    row_ = p_.rows;
    own_boxes_ = own_boxes;
  }

  /// Starts loading the bias and the residual, ahead of the main loop.
  __device__ void begin(int first_row, int first_column) {
    row_ = first_row;
    column_ = first_column;
    own_boxes_ = all_boxes;
    if (p_.partials != nullptr) return;
    const int own = column_ + lane() * 8;
    const int count = p_.bias == nullptr ? 0 : max(min(p_.columns - own, 8), 0);
    if (lane() < columns / 8 && count > 0 && p_.second_bias != nullptr) {
      const Bias terms[2]{Bias::load(static_cast<const T*>(p_.bias) + own),
                          Bias::load(static_cast<const T*>(p_.second_bias) + own)};
      float sums[8];
#pragma unroll
      for (int e = 0; e < 8; ++e) sums[e] = terms[0][e] + terms[1][e];
      Bias::of(sums).store(shared_pointer<T>(bias_ + lane() * vector_bytes));
    } else if (lane() < columns / 8) {
      const void* from = count > 0 ? static_cast<const T*>(p_.bias) + own : p_.output;
      cp_async_part(shared_pointer(bias_ + lane() * vector_bytes), from, count * sizeof(T));
    }
    cp_async_commit();
    if (p_.residual != nullptr && lane() == 0) {
      tma_store_wait();
      residual_.arrive_expect_tx(boxes * box_bytes);
#pragma unroll 1
      for (int box = 0; box < boxes; ++box) {
        tma_load(shared_pointer(boxes_ + box * box_bytes), residual_, p_.residual_map,
                 {column_of(box), row_of(box)});
      }
    }
    __syncwarp();
  }

  __device__ void finish(const Accumulators& acc, int split) {
    if (p_.partials != nullptr) return store_partials(acc, split);
    cp_async_wait<0>();
    if (p_.residual != nullptr && own_boxes_ == all_boxes) {
      residual_.wait(residual_phase_);
      residual_phase_ ^= 1U;
    }
    if (lane() == 0) tma_store_wait();
    __syncwarp();
    const bool adds_after_clamp = p_.residual != nullptr && !p_.residual_first &&
                                  p_.activation.kind != EpilogueActivation::Kind::none;
    if (p_.activation.only_clamps() && !adds_after_clamp) {
      const auto with_rounding = [&](const auto& round) {
        p_.residual != nullptr ? finish_unrolled<true>(acc, round)
                               : finish_unrolled<false>(acc, round);
      };
      p_.activation.kind == EpilogueActivation::Kind::none
          ? with_rounding([](float a, float b) { return pack_pair<T>(a, b); })
          : with_rounding(PairClamp<T>(p_.activation));
    } else if (p_.activation.is_smooth() && p_.activation.then.count == 0 &&
               p_.residual == nullptr) {
      // These are the common cases, and a loop of their own takes half the instructions.
      with_smooth_function(p_.activation.kind, [&](auto function) {
        finish_in_loop<bands == 3 ? 1 : box_chunks>(
            acc, [&](int, Chunk& values) { transform(values, function); });
      });
    } else {
      finish_in_loop<1>(acc, [&](int chunk, Chunk& values) {
        if (p_.residual_first) add_residual(chunk, values);
        apply_named_activation(p_.activation, values);
        if (!p_.residual_first) add_residual(chunk, values);
        apply_steps(p_.activation.then, values);
      });
    }
    if (!is_aligned() && row_ < p_.rows) store_unaligned();
    __syncwarp();
  }

  /// The block must not end while TMA reads its shared memory.
  __device__ void end() const {
    if constexpr (marks) watch_.report(p_.non_finite);
    if (lane() == 0) tma_store_wait();
  }

 private:
  using Chunk = float[16];
  using Bias = RawVector<T, 8>;

  static constexpr unsigned all_boxes = ~0U;
  static constexpr int band_chunks = columns / 32;
  static constexpr int chunks = bands * band_chunks;
  static constexpr int box_chunks = box_columns / 32;
  static constexpr int boxes = chunks / box_chunks;

  static __device__ int lane() { return static_cast<int>(threadIdx.x % warp_size); }

  [[nodiscard]] __device__ bool is_aligned() const { return p_.columns % 8 == 0; }
  [[nodiscard]] __device__ bool takes(int chunk) const {
    return (own_boxes_ >> chunk / box_chunks & 1U) != 0;
  }
  [[nodiscard]] __device__ int row_of(int box) const {
    return row_ + box / (boxes / bands) * wgmma_rows;
  }
  [[nodiscard]] __device__ int column_of(int box) const {
    return column_ + box % (boxes / bands) * box_columns;
  }

  /// A warp with room for fewer boxes than its tile has takes two in turn. `has_room` says that
  /// it is known to have room for all, as it has with a residual.
  template <bool has_room>
  [[nodiscard]] __device__ unsigned box_address(int box) const {
    return boxes_ + (!has_room && p_.warp_boxes < boxes ? box % 2 : box) * box_bytes;
  }

  /// The offset of a 16-byte vector in a box, under TMA's 128-byte or 64-byte swizzle.
  static __device__ int swizzled(int row, int vector) {
    return box_columns == 64 ? row * 128 + (vector ^ row % 8) * vector_bytes
                             : row * 64 + (vector ^ row / 2 % 4) * vector_bytes;
  }

  /// This lane's address for an ldmatrix or an stmatrix of one half of a chunk.
  template <bool has_room>
  [[nodiscard]] __device__ void* matrix_row(int chunk, int half) const {
    return shared_pointer(box_address<has_room>(chunk / box_chunks) +
                          swizzled(lane() % 16, chunk % box_chunks * 4 + half * 2 + lane() / 16));
  }

  /// The bias of a thread's columns in a chunk.
  [[nodiscard]] __device__ Bias bias_of(int chunk) const {
    // Each of the four matrices has the same 8 columns in all its rows.
    const uint4 words = ldmatrix<false>(
        shared_pointer(bias_ + (chunk % band_chunks * 4 + lane() / 8) * vector_bytes));
    return {{words.x, words.y, words.z, words.w}};
  }

  /// Sets `values` to the accumulators of the chunks from `index * run` on, plus their bias.
  /// Registers cannot be indexed, so each index has its own branch. The asm keeps the compiler from
  /// turning those into selects.
  template <int first, int count, int run>
  static __device__ void pick(int index, const Accumulators& acc, const float (&bias)[run][8],
                              Chunk (&values)[run]) {
    if constexpr (count > 1) {
      index < first + count / 2
          ? pick<first, count / 2>(index, acc, bias, values)
          : pick<first + count / 2, count - count / 2>(index, acc, bias, values);
    } else {
#pragma unroll
      for (int i = 0; i < 16 * run; ++i) {
        asm volatile("add.f32 %0, %1, %2;"
                     : "=f"(values[i / 16][i % 16])
                     : "f"(acc[first * run / band_chunks][first * run % band_chunks * 16 + i]),
                       "f"(bias[i / 16][i % 16 / 4 * 2 + i % 2]));
      }
    }
  }

  /// This code often runs only once, so fetching it takes most of its time. That is why each case
  /// has a copy of its own, without branches.
  template <bool adds_residual, class Round>
  __device__ void finish_unrolled(const Accumulators& acc, const Round& round) {
#pragma unroll
    for (int chunk = 0; chunk < chunks; ++chunk) {
      if (!takes(chunk)) continue;
      const Bias bias = bias_of(chunk);
      const float* sums = acc[chunk / band_chunks] + chunk % band_chunks * 16;
      Chunk values;
#pragma unroll
      for (int i = 0; i < 16; ++i) values[i] = sums[i] + bias[i / 4 * 2 + i % 2];
      if (adds_residual) add_residual<true>(chunk, values);
      store<adds_residual>(chunk, values, round);
    }
  }

  /// Takes `run` chunks at a time. The loop is not unrolled, so that `update` stays in the
  /// instruction cache.
  template <int run, class Update>
  __device__ void finish_in_loop(const Accumulators& acc, const Update& update) {
#pragma unroll 1
    for (int index = 0; index < chunks / run; ++index) {
      if (!takes(index * run)) continue;
      float bias[run][8];
#pragma unroll
      for (int r = 0; r < run; ++r) {
        const Bias packed = bias_of(index * run + r);
#pragma unroll
        for (int e = 0; e < 8; ++e) bias[r][e] = packed[e];
      }
      Chunk values[run];
      pick<0, chunks / run>(index, acc, bias, values);
#pragma unroll
      for (int r = 0; r < run; ++r) update(index * run + r, values[r]);
#pragma unroll
      for (int r = 0; r < run; ++r)
        store(index * run + r, values[r], [](float a, float b) { return pack_pair<T>(a, b); });
    }
  }

  template <bool is_known = false>
  __device__ void add_residual(int chunk, Chunk& values) const {
    if (!is_known && p_.residual == nullptr) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const uint4 words = ldmatrix<false>(matrix_row<true>(chunk, half));
      const RawVector<T, 8> residual{{words.x, words.y, words.z, words.w}};
#pragma unroll
      for (int e = 0; e < 8; ++e) values[half * 8 + e] += residual[e];
    }
  }

  template <bool has_room = false, class Round>
  __device__ void store(int chunk, const Chunk& values, const Round& round) {
    const int box = chunk / box_chunks;
    if (!has_room && box >= 2 && chunk % box_chunks == 0) {
      tma_store_wait<1>();
      __syncwarp();
    }
    const auto word = [&](int i) { return round(values[2 * i], values[2 * i + 1]); };
    const bool is_real = own_boxes_ == all_boxes;
    stmatrix_if(is_real, matrix_row<has_room>(chunk, 0), {word(0), word(1), word(2), word(3)});
    stmatrix_if(is_real, matrix_row<has_room>(chunk, 1), {word(4), word(5), word(6), word(7)});
#pragma unroll
    for (int half = 0; marks && half < 2; ++half) {
      // Rows beyond the last come from stale shared memory.
      if (row_of(box) + 8 * half + lane() / 4 < p_.rows)
        watch_.add({word(half), word(2 + half), word(4 + half), word(6 + half)});
    }
    if (chunk % box_chunks != box_chunks - 1 || !is_aligned()) return;
    fence_proxy_async();
    __syncwarp();
    if (lane() == 0 && is_real)
      tma_store(p_.output_map, shared_pointer(box_address<has_room>(box)),
                {column_of(box), row_of(box)});
  }

  /// TMA needs rows that start at multiples of 16 bytes. Others leave element by element.
  __device__ void store_unaligned() const {
    __syncwarp();
#pragma unroll 1
    for (int chunk = 0; chunk < chunks; ++chunk) {
      const int box = chunk / box_chunks;
      const int in_box = chunk % box_chunks * 32 + lane();
      const int rows = column_of(box) + in_box < p_.columns ? p_.rows - row_of(box) : 0;
      T* output =
          static_cast<T*>(p_.output) + int64_t{row_of(box)} * p_.columns + column_of(box) + in_box;
      T column[16];
#pragma unroll
      for (int row = 0; row < 16; ++row) {
        column[row] = *shared_pointer<T>(boxes_ + box * box_bytes + swizzled(row, in_box / 8) +
                                         in_box % 8 * sizeof(T));
      }
#pragma unroll
      for (int row = 0; row < 16; ++row, output += p_.columns) {
        if (row < rows) *output = column[row];
      }
    }
  }

  __device__ void store_partials(const Accumulators& acc, int split) const {
    const int column = column_ + lane() % 4 * 2;
#pragma unroll
    for (int r = 0; r < 2 * bands; ++r) {
      const int row = row_ + r / 2 * wgmma_rows + r % 2 * 8 + lane() / 4;
      const int end = row < p_.rows ? p_.columns - column : 0;
      float* first = p_.partials + (int64_t{split} * p_.rows + row) * p_.columns + column;
#pragma unroll
      for (int j = 0; j < columns / 8; ++j) {
        const float* pair = acc[r / 2] + j * 4 + r % 2 * 2;
        if (j * 8 < end) *reinterpret_cast<float2*>(first + j * 8) = {pair[0], pair[1]};
      }
    }
  }

  const TileGemmParams& p_;
  unsigned bias_;
  unsigned boxes_;
  Mbarrier& residual_;
  unsigned residual_phase_ = 0;
  unsigned own_boxes_ = 0;
  int row_ = 0;
  int column_ = 0;
  NonFiniteWatch<T> watch_;
};

}  // namespace runner::cuda::sm90
