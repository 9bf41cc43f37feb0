#pragma once

#include "src/kernels/cuda/gemm/sm90/skinny/input.cuh"
#include "src/kernels/cuda/gemm/sm90/skinny/results.cuh"
#include "src/kernels/cuda/gemm/sm90/skinny/weights.cuh"

// cuda.gemm_skinny: a GEMM for up to 8 rows, which is bound by reading the weight once.
//
// - Tiles: the weight's rows are shared out evenly, so that each SM has one block. The blocks of a
//   cluster may split K, so that each stages less of the input.
// - Warps: each takes 32 rows of the weight as the A operands of mma.sync. If a tile has fewer than
//   256, several warps split K.
// - Pipeline: each warp streams its weights through a ring in shared memory. A block takes half of
//   an SM, so the next GEMM's block fits beside it and already fills its rings.
//
// Neither operand needs ldmatrix, because K may be in any order that both share.
namespace runner::cuda::sm90::skinny {

/// Accumulates one step. `x` points to this lane's first vector of it. With `grouped`, the step
/// lies in one group of each row, whose scale is applied to the sums.
template <class T, WeightFormat format, bool grouped>
__device__ void multiply(float (&acc)[warp_bands][4], const uint4 (&w)[WeightRing::boxes],
                         const Word (&groups)[WeightRing::boxes], const uint4* x) {
  constexpr int each = expansion(format);
  float unscaled[warp_bands][4]{};
  auto& sums = grouped ? unscaled : acc;
#pragma unroll
  for (int j = 0; j < each; ++j) {
    uint4 a[WeightRing::boxes];
#pragma unroll
    for (int i = 0; i < WeightRing::boxes; ++i) {
      const Word words[4]{w[i].x, w[i].y, w[i].z, w[i].w};
      if constexpr (format == WeightFormat::int4) {
        a[i] = unpack_int4_unscaled<T>(words[j], __byte_perm(groups[i], 0, 0x3232));
      } else if constexpr (format == WeightFormat::int8) {
        a[i] = unpack_int8<T>(words[2 * j], words[2 * j + 1]);
      } else if constexpr (format == WeightFormat::fp8) {
        a[i] = unpack_fp8<T>(words[2 * j], words[2 * j + 1]);
      } else {
        a[i] = w[i];
      }
    }
    const uint4 b = x[j * InputStager<T, format>::turn_stride];
#pragma unroll
    for (int band = 0; band < warp_bands; ++band) {
      const uint4& upper = a[2 * band];
      const uint4& lower = a[2 * band + 1];
      mma<T>(sums[band], {upper.x, lower.x, upper.y, lower.y}, b.x, b.y);
      mma<T>(sums[band], {upper.z, lower.z, upper.w, lower.w}, b.z, b.w);
    }
  }
  if constexpr (grouped) {
#pragma unroll
    for (int i = 0; i < 4 * warp_bands; ++i)
      acc[i / 4][i % 4] += RawVector<T, 1>{{groups[i / 2]}}[0] * unscaled[i / 4][i % 4];
  }
}

template <class T, WeightFormat format, bool grouped>
__global__ void __launch_bounds__(threads, 2) skinny_gemm(const __grid_constant__ Params p) {
  extern __shared__ __align__(swizzle_bytes) uint4 skinny_memory[];
  auto& barriers = reinterpret_cast<Barriers&>(skinny_memory[p.barriers_offset]);
  const int warp = uniform_warp();
  const auto lane = static_cast<int>(threadIdx.x % warp_size);
  const bool loads_input = warp == warps - 1;
  const int split = p.warp_splits.remainder(warp);
  const int first_pair = p.warp_splits.divide(warp) * warp_bands * band_pairs;
  const Tile tile(p);
  WeightRing ring(p, tile, first_pair, split,
                  shared_address(skinny_memory) + warp * p.stages * stage_bytes,
                  barriers.weights[warp]);
  GroupScales<T, format> groups;
  InputStager<T, format> input(p, tile, skinny_memory, barriers);
  int start = tile.first_vector + split * span_vectors;

  if (loads_input) input.init();
  if (!p.constant_weight) wait_for_previous_kernel();
  ring.fill();
  if (loads_input) input.request_norm_weight();
  if (grouped && ring.has(start)) groups.request(p, ring, start);
  Results<T, format, grouped> results(p, tile, skinny_memory, barriers.dsmem);
  __syncthreads();
  wait_for_previous_kernel();
  if (loads_input) {
    input.request(0);
    input.request(1);
  }
  results.request(static_cast<int>(threadIdx.x));

  float acc[warp_bands][4]{};
#pragma unroll 1
  for (int chunk = 0; chunk < tile.chunks; ++chunk, start += p.warp_splits * span_vectors) {
    // Any earlier, the next kernel's loads would only delay ours, and leave the memory idle while
    // this kernel ends.
    if (chunk == max(tile.chunks - 2, 0)) allow_next_kernel();
    input.receive(chunk);
    __syncthreads();
    if (loads_input && chunk > 0) input.request(chunk + 1);
    if (!ring.has(start)) continue;
    if (grouped) {
      groups.receive();
      if (chunk + 1 < tile.chunks) groups.request(p, ring, start + p.warp_splits * span_vectors);
    }
    const uint4* const x = input.staged(chunk, min(lane / 4, p.rows - 1)) +
                           split * span_vectors * expansion(format) + lane % 4 * input.lane_stride;
#pragma unroll
    for (int first = 0; first < span_steps; first += stage_steps) {
      if (first > 0 && !ring.has(start + first * step_vectors)) break;
      ring.wait();
#pragma unroll
      for (int step = first; step < first + stage_steps; ++step) {
        uint4 w[WeightRing::boxes];
        Word own[WeightRing::boxes]{};
#pragma unroll
        for (int box = 0; box < WeightRing::boxes; ++box) {
          w[box] = ring.load(step - first, box);
          if (grouped) own[box] = groups.at(step, box);
        }
        multiply<T, format, grouped>(acc, w, own, x + step * step_vectors * expansion(format));
      }
      for (auto& band : acc) fence_registers(band);
      ring.refill();
    }
  }

  results.send_squares(input.squares());
#pragma unroll
  for (int band = 0; band < warp_bands; ++band) {
    if (warp < p.busy_warps)
      results.send_sums(acc[band], first_pair + band * band_pairs + pair_in_band(), split);
  }
  results.finish();
}

}  // namespace runner::cuda::sm90::skinny
