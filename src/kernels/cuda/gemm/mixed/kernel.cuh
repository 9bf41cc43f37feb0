#pragma once

#include "src/kernels/cuda/gemm/mixed/results.cuh"
#include "src/kernels/cuda/gemm/mixed/unpacker.cuh"
#include "src/kernels/cuda/primitives/any_dtype.cuh"
#include "src/kernels/cuda/primitives/wgmma.cuh"

// The mixed-input GEMM of cuda.gemm_mixed and cuda.gemm_experts: 16-bit inputs, and weights that
// are quantised, or belong to experts, or both.
//
// - Tiles: 128 rows of the weight x 16 to 256 rows of the input. The weight is the MMA's A operand,
//   so it is unpacked in registers, and a few input rows waste no tensor-core time.
// - Pipeline: all threads fill 3 to 9 stages with cp.async, which gathers an expert's tokens as
//   easily as it reads a matrix. A constant weight starts to load while the previous kernel runs.
// - Warps: each of the 8 takes 16 rows of the weight. With wgmma, it unpacks one chunk of K while
//   the tensor cores multiply the one before. Other GPUs use ldmatrix and mma.sync.
// - K may be split across blocks; see results.cuh.
namespace runner::cuda::mixed {

/// The main loop, for the first `rows` rows of the input.
template <class T, Layout layout, int rows>
class Multiplier {
 public:
  float acc[rows / 2]{};

  __device__ void run(const Params& p, int steps, unsigned first_stage, Loader<layout>& loader,
                      TmaInput<layout>& tma, Unpacker<T, layout.format>& unpacker) {
    if constexpr (layout.bits() == 8) {
      if (p.scales_sums) return loop<0>(p, steps, first_stage, loader, tma, unpacker);
    }
    // Looking for the end of a group at each piece takes a fifth of the instructions.
    constexpr int span = std::min(layout.step_k(), 128) / piece_k;
    if constexpr (layout.format != Format::fp4) {
      if (is_dense || p.group_pieces % span == 0)
        return loop<span>(p, steps, first_stage, loader, tma, unpacker);
    }
    if constexpr (!is_dense) loop<1>(p, steps, first_stage, loader, tma, unpacker);
  }

 private:
  static constexpr bool is_dense = layout.format == Format::dense;
  /// Chunks take turns with two sets of fragments, so a step has an even number of them.
  static constexpr int chunks = is_dense ? 1 : layout.step_k() > 128 ? 4 : 2;
  static constexpr int chunk_mmas = layout.step_k() / chunks / 16;
  static constexpr int row_vectors = layout.weight_row_vectors();

  /// Scales change only at multiples of `span` pieces. With 0, none are applied.
  template <int span>
  __device__ void loop(const Params& p, int steps, unsigned first_stage, Loader<layout>& loader,
                       TmaInput<layout>& tma, Unpacker<T, layout.format>& unpacker) {
    const auto next = [&](unsigned stage) {
      constexpr int last = layout.pipeline_bytes() - layout.stage_bytes();
      return stage == first_stage + last ? first_stage : stage + layout.stage_bytes();
    };
    unsigned stage = first_stage;
    unsigned refilled = first_stage + layout.steps_ahead() * layout.stage_bytes();
    uint4 fragments[2][chunk_mmas];
#pragma unroll 1
    for (int left = steps; left > 0; --left, stage = next(stage), refilled = next(refilled)) {
      cp_async_wait<layout.steps_ahead() - 1>();
      if constexpr (layout.warpgroups) {
        if (!tma.is_used()) fence_proxy_async();
      }
      if constexpr (layout.warpgroups && !layout.overlaps_steps()) wgmma_wait<0>();
      __syncthreads();
      if (tma.is_used()) tma.wait();
#pragma unroll
      for (int chunk = 0; chunk < chunks; ++chunk) {
        load_fragments<span>(p, stage, chunk, unpacker, fragments[chunk % 2]);
        multiply(stage, chunk, fragments[chunk % 2]);
        if (chunk == 0) {
          if (left > layout.steps_ahead()) {
            loader.request_weight(refilled);
            tma.is_used() ? tma.request(refilled) : loader.request_input(refilled);
          }
          cp_async_commit();
        }
        if constexpr (layout.warpgroups) wgmma_wait<1>();
      }
    }
    if constexpr (layout.warpgroups) {
      wgmma_wait<0>();
      fence_registers(acc);
    }
  }

  template <int span>
  __device__ void load_fragments(const Params& p, unsigned stage, int chunk,
                                 Unpacker<T, layout.format>& unpacker,
                                 uint4 (&fragments)[chunk_mmas]) const {
    if constexpr (!is_dense) {
      constexpr int pieces = chunk_mmas / 2;
      constexpr int vectors = layout.bits() / 4;
      const unsigned first = stage + swizzled<row_vectors>(warp_ * 16 + lane_ / 4, 0);
      uint4 stored[pieces][vectors][2];
#pragma unroll
      for (int i = 0; i < pieces * vectors; ++i) {
        const unsigned address = first ^ (chunk * pieces * vectors + i) * vector_bytes;
        for (int half = 0; half < 2; ++half)
          stored[i / vectors][i % vectors][half] =
              shared_pointer<uint4>(address)[half * 8 * row_vectors];
      }
#pragma unroll
      for (int piece = 0; piece < pieces; ++piece) {
        if constexpr (span > 0) {
          if ((chunk * pieces + piece) % span == 0) unpacker.advance(p, span);
        }
        unpacker.template unpack<(span > 0)>(stored[piece], fragments + 2 * piece);
      }
    } else if constexpr (!layout.warpgroups) {
#pragma unroll
      for (int i = 0; i < chunk_mmas; ++i) {
        fragments[i] = ldmatrix<false>(
            shared_pointer(stage + swizzled<8>(warp_ * 16 + lane_ % 16, 2 * i + lane_ / 16)));
      }
    }
  }

  __device__ void multiply(unsigned stage, int chunk, uint4 (&fragments)[chunk_mmas]) {
    const unsigned input = stage + layout.weight_bytes();
    constexpr int panel_vectors = layout.rows * 8;
    if constexpr (layout.warpgroups) {
      const std::uint64_t weights = wgmma_descriptor(stage + warp_ / 4 * wgmma_rows * 128);
      const std::uint64_t b = wgmma_descriptor(input);
      if constexpr (!is_dense) {
#pragma unroll
        for (uint4& a : fragments) fence_registers(a);
      }
      wgmma_fence();
#pragma unroll
      for (int i = 0; i < chunk_mmas; ++i) {
        const int k = chunk * chunk_mmas + i;
        if constexpr (is_dense) {
          wgmma<T>(acc, weights + 2 * k, b + 2 * k);
        } else {
          wgmma<T>(acc, fragments[i], b + k / 4 * panel_vectors + k % 4 * 2);
        }
      }
      wgmma_commit();
    } else {
      auto& groups = reinterpret_cast<float (&)[rows / 8][4]>(acc);
#pragma unroll
      for (int i = 0; i < chunk_mmas; ++i) {
        const int k = chunk * chunk_mmas + i;
        const unsigned first = input + k / 4 * panel_vectors * vector_bytes +
                               swizzled<8>(lane_ % 8 + lane_ / 16 * 8, k % 4 * 2 + lane_ / 8 % 2);
#pragma unroll
        for (int n = 0; n < rows / 8; n += 2) {
          const uint4 b = ldmatrix<false>(shared_pointer(first + n * 8 * 128));
          mma<T>(groups[n], fragments[i], b.x, b.y);
          mma<T>(groups[n + 1], fragments[i], b.z, b.w);
        }
      }
    }
  }

  int warp_ = uniform_warp();
  int lane_ = static_cast<int>(threadIdx.x % warp_size);
};

/// What a column's sum is multiplied by, and what is then added: its scale, and an expert's bias
/// and share of a sum.
template <class T>
__device__ float2 affine_of(const Params& p, const Tile& tile, int tile_row) {
  const int column = max(tile.expert, 0) * p.epilogue.columns + tile.column(p, tile_row);
  const bool sums = p.routing == Routing::summed;
  const bool is_biased = p.expert_bias != nullptr && (tile.split == 0 || sums);
  const float share = sums ? load_any<float>(p.shares, p.share_type, tile.pair(p, 0)) : 1;
  if (tile.expert < 0) return {0, 0};
  return {p.scales_sums ? share * load_any<float>(p.scales, p.scale_type, column) : share,
          is_biased ? share * static_cast<float>(static_cast<const T*>(p.expert_bias)[column]) : 0};
}

template <class T, Format format, int tile_rows, bool warpgroups>
__global__ void __launch_bounds__(threads, (Layout{format, tile_rows}.blocks_per_sm()))
    mixed_gemm(const __grid_constant__ Params p) {
  static constexpr Layout layout{format, tile_rows, warpgroups};
  extern __shared__ __align__(swizzle_bytes) uint4 mixed_memory[];
  auto& state = reinterpret_cast<BlockState&>(mixed_memory[layout.pipeline_bytes() / vector_bytes]);
  // The shuffle keeps the compiler from working the address out again in each step.
  const unsigned first_stage = __shfl_sync(all_lanes, shared_address(mixed_memory), 0);
  const auto thread = static_cast<int>(threadIdx.x);
  const int own_row = thread / warp_size * 16 + thread % warp_size / 4;
  Tile tile(p, static_cast<int>(blockIdx.x));
  Loader<layout> loader(p, tile);
  TmaInput<layout> tma(p, tile, state);
  Unpacker<T, layout.format> unpacker;
  const auto aim = [&] {
    loader.aim_at_weight(p, tile);
    if (layout.format != Format::dense && (layout.bits() != 8 || !p.scales_sums)) {
      const int first = max(tile.expert, 0) * p.epilogue.columns;
      unpacker.start(p, {first + tile.column(p, own_row), first + tile.column(p, own_row + 8)},
                     tile.first_step * (layout.step_k() / piece_k));
    }
  };

  const auto for_first_steps = [&](int steps, const auto& visit) {
#pragma unroll 1
    for (int step = 0; step < min(steps, layout.steps_ahead()); ++step)
      visit(first_stage + step * layout.stage_bytes());
  };
  const bool is_sorted = p.routing == Routing::sorted;
  if (p.prefetches) {
    tile.take_id(p, tile.request_id(p));
    aim();
    for_first_steps(tile.steps(), [&](unsigned stage) { loader.request_weight(stage); });
  }
  if (!is_sorted) loader.aim_at_input(p, tile);
  begin_kernel();
  const int64_t id = tile.request_id(p);
  if (is_sorted) {
    tile.take_sorted(p);
    if (tile.rows == 0) return;
    loader.aim_at_input(p, tile);
  }
  for_first_steps(tile.all_steps, [&](unsigned stage) {
    tma.is_used() ? tma.request(stage) : loader.request_input(stage);
  });
  const int guess = tile.expert;
  if (!is_sorted) tile.take_id(p, id);
  if (!is_sorted && tile.expert < 0 && thread == 0) p.fault.report(id);
  const bool has_weights = p.prefetches && tile.expert == guess;
  if (p.prefetches && !has_weights) {
    cp_async_commit();
    cp_async_wait<0>();
  }
  if (!has_weights) aim();
#pragma unroll 1
  for (int step = 0; step < layout.steps_ahead(); ++step) {
    if (step < tile.steps() && !has_weights)
      loader.request_weight(first_stage + step * layout.stage_bytes());
    cp_async_commit();
  }
  if (thread < tile_columns) state.affine[thread] = affine_of<T>(p, tile, thread);

  [[maybe_unused]] const bool is_clustered = p.splits > 1 && p.partials == nullptr;
  float* const partials = reinterpret_cast<float*>(mixed_memory);
  const auto compute = [&]<int rows>(Multiplier<T, layout, rows> multiplier) {
    multiplier.run(p, tile.steps(), first_stage, loader, tma, unpacker);
    cp_async_wait<0>();  // For an id that names no expert, the input's copies are still under way.
    __syncthreads();
    float2 affine[2]{state.affine[own_row], state.affine[own_row + 8]};
    if constexpr (layout.format == Format::fp8) {
      for (int half = 0; half < 2; ++half) affine[half].y += unpacker.poison(half);
    }
#if __CUDA_ARCH__ >= 900
    if (is_clustered) state.dsmem.init(p.splits * tile.rows * OwnPairs(p, tile).count * 8);
#endif
    if constexpr (!layout.warpgroups) {
      if (p.partials != nullptr)
        return send_sums(p, tile, multiplier.acc, affine, scratch_of(p, tile), state.dsmem);
    }
    send_sums(p, tile, multiplier.acc, affine, partials, state.dsmem);
  };
  // An expert's last tile often has only a few rows.
  if constexpr (layout.rows == 128) {
    tile.rows <= 32 ? compute(Multiplier<T, layout, 32>()) : compute(Multiplier<T, layout, 128>());
  } else {
    compute(Multiplier<T, layout, layout.rows>());
  }
  if (p.partials != nullptr) return;
  store_results<T>(p, tile, partials, [&] {
#if __CUDA_ARCH__ >= 900
    if (is_clustered) return state.dsmem.wait();
#endif
    __syncthreads();
  });
}

/// The instance for a layout whose rows are among `all_rows`.
template <class T, bool warpgroups, auto all_rows, std::size_t index = 0>
Kernel kernel_among(Layout layout) {
  constexpr int rows = all_rows[index];
  if constexpr (index + 1 < all_rows.size()) {
    if (layout.rows != rows) return kernel_among<T, warpgroups, all_rows, index + 1>(layout);
  }
  using enum Format;
  if (layout.format == int8) return mixed_gemm<T, int8, rows, warpgroups>;
  if (layout.format == fp8) return mixed_gemm<T, fp8, rows, warpgroups>;
  if (layout.format == int4) return mixed_gemm<T, int4, rows, warpgroups>;
  if (layout.format == fp4) return mixed_gemm<T, fp4, rows, warpgroups>;
  return mixed_gemm<T, dense, rows, warpgroups>;
}

}  // namespace runner::cuda::mixed
