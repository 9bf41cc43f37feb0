#pragma once

#include "src/kernels/cuda/gemm/matvec_input.cuh"

// cuda.matvec: a GEMV for a few input rows, which is bound by reading the weight once.
//
// - Tiles: a block takes 16 rows of the weight (8 epilogue pairs) and up to 8 rows of the input.
// - Warps: up to 8 warps split K, and reduce their accumulators through shared memory. The first
//   threads then run the epilogue.
// - Pipeline: the weight streams from global memory straight into registers, and a constant one
//   starts to load while the previous kernel still runs. Each warp stages its part of the input in
//   shared memory with cp.async.
//
// The weight is the A operand of mma.sync (f32 uses FMAs). It needs no ldmatrix, because K may be
// in any order that both operands share.
namespace runner::cuda::matvec {

/// Bypasses the L1 cache, which is left to the input.
__device__ inline uint4 load_streaming(const uint4* address) {
  uint4 v;
  asm volatile("ld.global.L1::no_allocate.L2::256B.v4.u32 {%0,%1,%2,%3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "l"(address));
  return v;
}

/// The scales and zero points of a thread's two int4 weight rows. If a group covers all four
/// vectors that adjacent lanes feed into one MMA, each lane loads a quarter of the groups along
/// with the weights, and the lanes exchange them by shuffle.
template <WeightFormat format>
class Int4Groups {
 public:
  __device__ Int4Groups(const Params& p, const int (&columns)[2])
      : p_(p), firsts_{columns[0] * p.groups, columns[1] * p.groups} {}

  __device__ void request(int start) {
#pragma unroll
    for (int i = 0; i < 4; ++i)
      load(i % 2, start + 4 * (2 * static_cast<int>(threadIdx.x % 4) + i / 2), scales_[i],
           zero_points_[i]);
  }

  __device__ void receive() {
#pragma unroll
    for (int i = 0; i < 4; ++i) words_[i] = int4_group(scales_[i], zero_points_[i]);
  }

  [[nodiscard]] __device__ Word at(int half, int start, int step) const {
    if (format == WeightFormat::int4)
      return __shfl_sync(all_lanes, words_[step % 2 * 2 + half], step / 2, 4);
    Word scale = 0;
    Word zero_point = 0;
    load(half, start + 4 * step + static_cast<int>(threadIdx.x % 4), scale, zero_point);
    return int4_group(scale, zero_point);
  }

 private:
  __device__ void load(int half, int vector, Word& scale, Word& zero_point) const {
    const int at = firsts_[half] + min(vector >> p_.group_shift, p_.groups - 1);
    scale = static_cast<const std::uint16_t*>(p_.scales)[at];
    zero_point = p_.zero_points != nullptr ? p_.zero_points[at] : quant::default_zero_point;
  }

  const Params& p_;
  int firsts_[2];
  Word scales_[4];
  Word zero_points_[4];
  Word words_[4];
};

/// Accumulates one vector of each of two weight rows. `x` is this lane's first vector of the input,
/// and `groups` holds the two rows' scales and zero points if the weight is int4.
template <class T, WeightFormat format>
__device__ void mma_step(float (&acc)[4], const uint4 (&w)[2], const uint4* x,
                         const Word (&groups)[2], Fp8NanWatch<T> (&watches)[2]) {
  const Word upper[4]{w[0].x, w[0].y, w[0].z, w[0].w};
  const Word lower[4]{w[1].x, w[1].y, w[1].z, w[1].w};
#pragma unroll
  for (int j = 0; j < expansion(format); ++j) {
    uint4 a = w[0];
    uint4 b = w[1];
    if constexpr (format == WeightFormat::int8) {
      a = unpack_int8<T>(upper[2 * j], upper[2 * j + 1]);
      b = unpack_int8<T>(lower[2 * j], lower[2 * j + 1]);
    } else if constexpr (format == WeightFormat::fp8) {
      a = watches[0].unpack(upper[2 * j], upper[2 * j + 1]);
      b = watches[1].unpack(lower[2 * j], lower[2 * j + 1]);
    } else if constexpr (format == WeightFormat::int4_small_groups) {
      a = unpack_int4<T>(upper[j], groups[0]);
      b = unpack_int4<T>(lower[j], groups[1]);
    }
    const uint4 own = x[4 * j];
    mma<T>(acc, {a.x, b.x, a.y, b.y}, own.x, own.y);
    mma<T>(acc, {a.z, b.z, a.w, b.w}, own.z, own.w);
  }
}

/// The f32 counterpart of `mma_step`, over all of a thread's vectors. It leaves the sums in the
/// accumulator layout of `mma`.
__device__ inline void fma_step(float (&acc)[4], const uint4 (&w)[unroll][2], const uint4* x,
                                int rows) {
  const auto f = [](Word word) { return __uint_as_float(word); };
  const int t = static_cast<int>(threadIdx.x) % 4;
  for (int row = 0; row < rows; ++row) {
    float own[2]{};
#pragma unroll
    for (int i = 0; i < 2 * unroll; ++i) {
      const uint4 a = w[i / 2][i % 2];
      const uint4 b = x[row * stage_vectors(WeightFormat::dense) + i / 2 * 4];
      own[i % 2] += f(a.x) * f(b.x) + f(a.y) * f(b.y) + f(a.z) * f(b.z) + f(a.w) * f(b.w);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float sum = warp_reduce<4>(own[half], Sum{});
      if (row == 2 * t) acc[2 * half] += sum;
      if (row == 2 * t + 1) acc[2 * half + 1] += sum;
    }
  }
}

template <class T, WeightFormat format>
__global__ void __launch_bounds__(max_warps* warp_size, 2) gemv(const __grid_constant__ Params p) {
  constexpr int row_vectors = stage_vectors(format);
  constexpr bool has_column_scales = expansion(format) == 2;
  struct EpilogueInputs {
    Epilogue::Operands<T, 1> operands;
    Word scales[2];
    int column;
  };
  __shared__ EpilogueInputs epilogue_inputs[block_rows * block_pairs];
  extern __shared__ uint4 shared[];

  const Epilogue& epilogue = p.epilogue;
  const auto thread = static_cast<int>(threadIdx.x);
  const auto warps = static_cast<int>(blockDim.x) / warp_size;
  const int warp = thread / warp_size;
  const int g = thread % warp_size / 4;
  const int t = thread % 4;
  const int first_pair = static_cast<int>(blockIdx.x) * block_pairs;
  const int rows = p.rows;
  const int upper = epilogue.first_column(first_pair + g);
  const int columns[2]{min(upper, epilogue.columns - 1),
                       min(upper + epilogue.distance, epilogue.columns - 1)};
  const uint4* const weights[2]{p.weight + columns[0] * p.weight_stride + t,
                                p.weight + columns[1] * p.weight_stride + t};
  Int4Groups<format> groups(p, columns);
  uint4 w[unroll][2];
  const auto fetch = [&](int start) {
    if constexpr (format == WeightFormat::int4) groups.request(start);
    const uint4* const own[2]{weights[0] + start, weights[1] + start};
    if (start + warp_k_vectors <= p.vectors) {
#pragma unroll
      for (int i = 0; i < 2 * unroll; ++i) w[i / 2][i % 2] = load_streaming(own[i % 2] + i / 2 * 4);
      return;
    }
#pragma unroll
    for (int i = 0; i < 2 * unroll; ++i)
      w[i / 2][i % 2] =
          start + i / 2 * 4 + t < p.vectors ? load_streaming(own[i % 2] + i / 2 * 4) : uint4{};
  };
  uint4* const stage = shared + warp * p.stage_rows * row_vectors;
  InputStager<T, format> stager(p, stage);

  if (!p.constant_weight) wait_for_previous_kernel();
  int start = warp * warp_k_vectors;
  fetch(start);
  begin_kernel();
  stager.request(start);
  // The first threads each run the epilogue for one pair of one row, and load its inputs now.
  const int own_row = thread / block_pairs;
  if (own_row < rows) {
    const int column = epilogue.first_column(first_pair + thread % block_pairs);
    EpilogueInputs own{epilogue.load<T, 1>(own_row, column), {}, column};
#pragma unroll
    for (int half = 0; has_column_scales && half < 2; ++half) {
      const int at = min(column + half * epilogue.distance, epilogue.columns - 1);
      own.scales[half] = p.has_f32_scales ? static_cast<const Word*>(p.scales)[at]
                                          : static_cast<const std::uint16_t*>(p.scales)[at];
    }
    epilogue_inputs[thread] = own;
  }

  float acc[4]{};
  [[maybe_unused]] Fp8NanWatch<T> watches[2];
  for (;;) {
    stager.receive();
    if constexpr (std::is_same_v<T, float>) {
      fma_step(acc, w, stage + t, rows);
    } else {
      if constexpr (format == WeightFormat::int4) groups.receive();
      const uint4* x = stage + min(g, rows - 1) * row_vectors + t;
#pragma unroll
      for (int u = 0; u < unroll; ++u) {
        Word own[2]{};
        if constexpr (expansion(format) == 4) {
          own[0] = groups.at(0, start, u);
          own[1] = groups.at(1, start, u);
        }
        const uint4* const first = x + 4 * u * expansion(format);
        format == WeightFormat::int4 ? mma_step_int4<T>(acc, w[u], first, own)
                                     : mma_step<T, format>(acc, w[u], first, own, watches);
      }
    }
    __syncwarp();
    start += warps * warp_k_vectors;
    if (start >= p.vectors) break;
    fetch(start);
    stager.request(start);
  }

  if constexpr (format == WeightFormat::fp8) {
    const float poisons[2]{watches[0].poison(), watches[1].poison()};
#pragma unroll
    for (int i = 0; i < 4; ++i) acc[i] += poisons[i / 2];
  }

  // Each warp overwrites its staged input with its partial sums, and then its sum of squares.
  const auto row_of = [&](int from, int row) {
    return reinterpret_cast<float*>(shared + (from * p.stage_rows + row) * row_vectors);
  };
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (2 * t + i % 2 < rows) row_of(warp, 2 * t + i % 2)[g + i / 2 * 8] = acc[i];
  }
  if (g < rows && t == 0) row_of(warp, g)[2 * block_pairs] = stager.squares();
  __syncthreads();
  if (own_row >= rows || epilogue_inputs[thread].column >= epilogue.columns) return;

  float x[2][1]{};
  float squares = 0;
#pragma unroll 4
  for (int from = 0; from < warps; ++from) {
    const float* part = row_of(from, own_row);
    x[0][0] += part[thread % block_pairs];
    x[1][0] += part[thread % block_pairs + block_pairs];
    squares += part[2 * block_pairs];
  }
  const float scale = p.normed ? rsqrtf(squares * p.inverse_k + p.eps) : 1;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    if constexpr (has_column_scales) {
      const Word own = epilogue_inputs[thread].scales[half];
      x[half][0] *= p.has_f32_scales ? __uint_as_float(own) : RawVector<T, 1>{{own}}[0];
    }
    if constexpr (format == WeightFormat::int4) x[half][0] *= int4_acc_scale<T>;
    if constexpr (format == WeightFormat::int8) x[half][0] /= integer_unit<T>;
    x[half][0] *= scale;
  }
  epilogue.finish(own_row, epilogue_inputs[thread].column, epilogue_inputs[thread].operands, x);
}

}  // namespace runner::cuda::matvec
