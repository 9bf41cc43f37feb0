#pragma once

#include <cuda.h>

#include "src/kernels/cuda/conv/conv.cuh"
#include "src/kernels/cuda/primitives/wgmma.cuh"

// A convolution of many pixels on sm_90. One block stays on each multiprocessor. One of its threads
// has the copy engine gather patches and filters into a ring of stages, and two warpgroups take
// tiles in turn, so that one multiplies while the other finishes its results.
namespace runner::cuda {

inline constexpr int conv_group_threads = 128;
inline constexpr int conv_chunk = 64;  ///< The channels in a 128-byte row of shared memory.
inline constexpr int conv_most_stages = 8;

struct ConvGroupParams {
  struct Axis {
    int out_size, taps, stride, padding, dilation;
  };

  CUtensorMap input, weight, residual, output;
  const void* bias = nullptr;
  Axis y{}, x{};
  int chunks = 0;  ///< Of the input's channels.
  int filters = 0;
  int filter_tiles = 0;
  int tiles = 0;
  int stages = 0;
  bool pointwise = false;  ///< The input is a plain matrix.
  bool has_residual = false;
  ConvActivation activation;
};

struct ConvGroupBarriers {
  Barrier full[conv_most_stages];
  Barrier empty[conv_most_stages];
  Barrier turn[2];
  Barrier residual[8];  ///< One for each warp that multiplies.
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

template <class T, int tile_pixels, int tile_filters>
class ConvGroupBlock {
 public:
  __device__ ConvGroupBlock(const ConvGroupParams& p, char* memory, ConvGroupBarriers& barriers)
      : p_(p), memory_(memory), barriers_(barriers), steps_(p.y.taps * p.x.taps * p.chunks) {}

  __device__ void produce() const {
    Ring ring;
    for (int tile = blockIdx.x; tile < p_.tiles; tile += gridDim.x) {
      const auto [pixel, filter] = corner_of(tile);
      const int line = pixel / p_.x.out_size;
      const int n = line / p_.y.out_size;
      const int top = (line - n * p_.y.out_size) * p_.y.stride - p_.y.padding;
      const int left = (pixel - line * p_.x.out_size) * p_.x.stride - p_.x.padding;
      for (int r = 0; r < p_.y.taps; ++r) {
        for (int s = 0; s < p_.x.taps; ++s) {
          for (int c = 0; c < p_.chunks * conv_chunk; c += conv_chunk, ring.next(p_.stages)) {
            Barrier& full = barriers_.full[ring.stage];
            char* stage = memory_ + ring.stage * stage_bytes;
            barriers_.empty[ring.stage].wait(ring.phase ^ 1);
            full.expect(stage_bytes);
            if (p_.pointwise) {
              load_box(stage, p_.input, full, c, pixel);
            } else {
              load_patches(stage, p_.input, full, {c, left, top, n}, s * p_.x.dilation,
                           r * p_.y.dilation);
            }
            load_box(stage + tile_pixels * row_bytes, p_.weight, full, c, r * p_.x.taps + s,
                     filter);
          }
        }
      }
    }
  }

  __device__ void consume(int group) const {
    const int warp = threadIdx.x / warp_size % 4;
    char* results = memory_ + p_.stages * stage_bytes + (group * 4 + warp) * boxes * box_bytes;
    Barrier& residual = barriers_.residual[group * 4 + warp];
    for (int own = group; blockIdx.x + own * gridDim.x < p_.tiles; own += 2) {
      const auto [first_pixel, filter] = corner_of(blockIdx.x + own * gridDim.x);
      const int pixel = first_pixel + warp * 16;
      float sums[bands][tile_filters / 2];
      start_with_bias(sums, filter);
      if (p_.has_residual && is_leader()) {
        wait_until_stores_have_read();
        residual.expect(boxes * box_bytes);
#pragma unroll
        for (int box = 0; box < boxes; ++box) {
          load_box(results + box * box_bytes, p_.residual, residual,
                   filter + box % across * conv_chunk, pixel + box / across * 64);
        }
      }
      __syncwarp();
      // A barrier's phase has only one bit, so no group may look at a stage before its turn.
      if (own > 0) barriers_.turn[group].wait((own - 1) / 2 % 2);
      multiply(sums, own, barriers_.turn[1 - group]);

      if (p_.has_residual) {
        residual.wait(own / 2 % 2);
      } else if (is_leader()) {
        wait_until_stores_have_read();
      }
      __syncwarp();
#pragma unroll
      for (int box = 0; box < boxes; ++box) {
        finish_box(&sums[box / across][box % across * 32], results + box * box_bytes);
        publish_to_copy_engine();
        __syncwarp();
        if (is_leader()) {
          store_box(p_.output, results + box * box_bytes, filter + box % across * conv_chunk,
                    pixel + box / across * 64);
        }
      }
    }
    if (is_leader()) wait_until_stores_have_read();
  }

 private:
  static constexpr int row_bytes = 128;
  static constexpr int stage_bytes = (tile_pixels + tile_filters) * row_bytes;
  static constexpr int bands = tile_pixels / 64;
  /// A warp's results lie in boxes of 16 pixels and 64 channels.
  static constexpr int across = tile_filters / conv_chunk;
  static constexpr int boxes = bands * across;
  static constexpr int box_bytes = 16 * row_bytes;
  using Pair = std::conditional_t<std::is_same_v<T, __half>, __half2, __nv_bfloat162>;
  using Sums = float[bands][tile_filters / 2];

  struct Ring {
    int stage = 0;
    int phase = 0;
    __device__ void next(int stages) {
      if (++stage == stages) stage = 0, phase ^= 1;
    }
  };

  static __device__ bool is_leader() { return threadIdx.x % warp_size == 0; }
  static __device__ Pair as_pair(Word word) { return *reinterpret_cast<const Pair*>(&word); }

  /// A tile's first pixel and filter.
  [[nodiscard]] __device__ int2 corner_of(int tile) const {
    return {tile / p_.filter_tiles * tile_pixels, tile % p_.filter_tiles * tile_filters};
  }

  __device__ void start_with_bias(Sums& sums, int filter) const {
#pragma unroll
    for (int j = 0; j < tile_filters / 8; ++j) {
      const int channel = min(filter + j * 8, p_.filters - 8) + threadIdx.x % 4 * 2;
      const Pair bias =
          as_pair(p_.bias == nullptr ? 0 : static_cast<const Word*>(p_.bias)[channel / 2]);
#pragma unroll
      for (int i = 0; i < bands * 4; ++i) {
        sums[i / 4][j * 4 + i % 4] = static_cast<float>(i % 2 == 0 ? bias.x : bias.y);
      }
    }
  }

  /// The block's tile number `own`.
  __device__ void multiply(Sums& sums, int own, Barrier& next_turn) const {
    Ring ring{own * steps_ % p_.stages, own * steps_ / p_.stages % 2};
    int before = 0;
    for (int step = 0; step < steps_; ++step, before = ring.stage, ring.next(p_.stages)) {
      barriers_.full[ring.stage].wait(ring.phase);
      const std::uint64_t a = swizzled_operand(memory_ + ring.stage * stage_bytes);
      const std::uint64_t b = a + tile_pixels * row_bytes / vector_bytes;
      begin_products();
#pragma unroll
      for (int i = 0; i < 4 * bands; ++i) {
        warpgroup_mma<T>(sums[i % bands],
                         a + i % bands * 64 * row_bytes / vector_bytes + i / bands * 2,
                         b + i / bands * 2);
      }
      commit_products();
      wait_for_products<1>();
      if (step > 0 && is_leader()) barriers_.empty[before].arrive();
    }
    if (is_leader()) next_turn.arrive();
    wait_for_products<0>();
#pragma unroll
    for (auto& band : sums) pin(band);
    if (is_leader()) barriers_.empty[before].arrive();
  }

  /// Replaces the residual in a box with the results.
  __device__ void finish_box(const float* sums, char* box) const {
    const int lane = threadIdx.x % warp_size;
    const PairClamp<T> clamp(p_.activation);
    const auto place = [&](int j) {
      return box + lane % 16 * row_bytes + ((2 * j + lane / 16) ^ lane % 8) * vector_bytes;
    };
    float values[32];
#pragma unroll
    for (int i = 0; i < 32; ++i) values[i] = sums[i];
    if (p_.has_residual) {
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const uint4 words = load_matrices<false>(place(j));
        const Pack<T, 8> residual = load_pack<8>(reinterpret_cast<const T*>(&words));
#pragma unroll
        for (int e = 0; e < 8; ++e) values[j * 8 + e] += residual[e];
      }
    }
    if (p_.activation.kind == ConvActivation::Kind::silu) {
#pragma unroll
      for (float& value : values) value = math::Silu{}(value, value);
    }
    const auto word = [&](int i) { return clamp(values[2 * i], values[2 * i + 1]); };
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      store_matrices(place(j), {word(4 * j), word(4 * j + 1), word(4 * j + 2), word(4 * j + 3)});
    }
  }

  const ConvGroupParams& p_;
  char* memory_;
  ConvGroupBarriers& barriers_;
  int steps_;
};

#endif

/// The shared memory holds the barriers, the stages, and the results of one group or of both.
template <class T, int tile_pixels, int tile_filters>
__global__ void __launch_bounds__(3 * conv_group_threads, 1)
    convolve_in_warpgroups([[maybe_unused]] const __grid_constant__ ConvGroupParams p) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(swizzle_bytes) char group_memory[];
  auto& barriers = *reinterpret_cast<ConvGroupBarriers*>(group_memory);
  if (threadIdx.x < conv_most_stages) {
    barriers.full[threadIdx.x].start(1);
    barriers.empty[threadIdx.x].start(4);
    barriers.residual[threadIdx.x].start(1);
    if (threadIdx.x < 2) barriers.turn[threadIdx.x].start(4);
    publish_to_copy_engine();
  } else if (threadIdx.x == warp_size) {
    prefetch_map(p.input);
    prefetch_map(p.weight);
    prefetch_map(p.output);
    if (p.has_residual) prefetch_map(p.residual);
  }
  __syncthreads();
  begin_kernel();
  const ConvGroupBlock<T, tile_pixels, tile_filters> block(p, group_memory + swizzle_bytes,
                                                           barriers);
  const int group = __shfl_sync(all_lanes, threadIdx.x / conv_group_threads, 0);
  if (group == 0) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (threadIdx.x == 0) block.produce();
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    block.consume(group - 1);
  }
#else
  __trap();
#endif
}

}  // namespace runner::cuda
