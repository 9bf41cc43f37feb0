#pragma once

#include "src/kernels/cuda/conv/conv.cuh"
#include "src/kernels/cuda/primitives/tma.cuh"
#include "src/kernels/cuda/primitives/wgmma.cuh"

// cuda.conv_warpgroup: a persistent implicit-GEMM convolution on sm_90, for many output pixels.
//
// - Tiles: 64 to 256 pixels x 64 or 128 filters. A K step is 64 channels of one filter tap. One
//   block stays on each SM and loops over tiles.
// - Pipeline: TMA loads the input in im2col mode, and the filters, into up to 8 stages.
// - Warps: one thread of the first warpgroup is the producer. Two consumer warpgroups take
//   alternate tiles (ping-pong), so that one runs wgmma while the other runs its epilogue. The
//   residual and the output move by TMA too, through shared memory.
namespace runner::cuda {

inline constexpr int conv_chunk = tma_box_width;  ///< The channels in one K step.
inline constexpr int conv_max_stages = 8;

using ConvPipeline = TmaPipeline<StageBarriers<conv_max_stages>&>;

struct WarpgroupConvParams {
  struct Axis {
    int out_size, taps, stride, padding, dilation;
  };

  CUtensorMap input, weight, residual, output;
  const void* bias = nullptr;
  Axis y{}, x{};
  int chunks = 0;  ///< How many chunks of 64 the input's channels make.
  int filters = 0;
  int filter_tiles = 0;
  int tiles = 0;
  int stages = 0;
  bool pointwise = false;  ///< A 1 x 1 convolution whose input is a matrix, and needs no im2col.
  bool has_residual = false;
  ConvActivation activation;
};

struct WarpgroupConvBarriers {
  StageBarriers<conv_max_stages> stages;
  /// Lets a consumer warpgroup start its main loop, once the other has issued its last MMA.
  Mbarrier ping_pong[2];
  Mbarrier residual[8];  ///< One for each consumer warp.

  [[nodiscard]] __device__ ConvPipeline pipeline() { return ConvPipeline(stages); }
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

template <class T, int tile_pixels, int tile_filters>
class WarpgroupConvBlock {
 public:
  __device__ WarpgroupConvBlock(const WarpgroupConvParams& p, char* memory,
                                WarpgroupConvBarriers& barriers)
      : p_(p), memory_(memory), barriers_(barriers), steps_(p.y.taps * p.x.taps * p.chunks) {}

  __device__ void produce() const {
    const ConvPipeline pipeline = barriers_.pipeline();
    PipelineState state;
    for (int tile = blockIdx.x; tile < p_.tiles; tile += gridDim.x) {
      const auto [pixel, filter] = corner_of(tile);
      const int line = pixel / p_.x.out_size;
      const int n = line / p_.y.out_size;
      const int top = (line - n * p_.y.out_size) * p_.y.stride - p_.y.padding;
      const int left = (pixel - line * p_.x.out_size) * p_.x.stride - p_.x.padding;
      for (int r = 0; r < p_.y.taps; ++r) {
        for (int s = 0; s < p_.x.taps; ++s) {
          for (int c = 0; c < p_.chunks * conv_chunk; c += conv_chunk, advance(state)) {
            Mbarrier& full = pipeline.full(state.stage);
            char* stage = memory_ + state.stage * stage_bytes;
            pipeline.wait_until_empty(state);
            pipeline.arrive_expect_tx(state.stage, stage_bytes);
            if (p_.pointwise) {
              tma_load(stage, full, p_.input, {c, pixel});
            } else {
              tma_load_im2col(stage, full, p_.input, {c, left, top, n}, s * p_.x.dilation,
                              r * p_.y.dilation);
            }
            tma_load(stage + tile_pixels * row_bytes, full, p_.weight,
                     {c, r * p_.x.taps + s, filter});
          }
        }
      }
    }
  }

  __device__ void consume(int group) const {
    const int warp = threadIdx.x / warp_size % 4;
    char* results = memory_ + p_.stages * stage_bytes + (group * 4 + warp) * boxes * box_bytes;
    Mbarrier& residual = barriers_.residual[group * 4 + warp];
    for (int number = group; blockIdx.x + number * gridDim.x < p_.tiles; number += 2) {
      const auto [first_pixel, filter] = corner_of(blockIdx.x + number * gridDim.x);
      const int pixel = first_pixel + warp * 16;
      float acc[bands][tile_filters / 2];
      init_with_bias(acc, filter);
      if (p_.has_residual && is_leader()) {
        tma_store_wait();
        residual.arrive_expect_tx(boxes * box_bytes);
#pragma unroll
        for (int box = 0; box < boxes; ++box) {
          tma_load(results + box * box_bytes, residual, p_.residual,
                   {filter + box % across * conv_chunk, pixel + box / across * 64});
        }
      }
      __syncwarp();
      // A barrier's phase is a single bit, so a warpgroup must not wait on a stage before its turn.
      if (number > 0) barriers_.ping_pong[group].wait((number - 1) / 2 % 2);
      main_loop(acc, number, barriers_.ping_pong[1 - group]);

      if (p_.has_residual) {
        residual.wait(number / 2 % 2);
      } else if (is_leader()) {
        tma_store_wait();
      }
      __syncwarp();
#pragma unroll
      for (int box = 0; box < boxes; ++box) {
        finish_box(&acc[box / across][box % across * 32], results + box * box_bytes);
        fence_proxy_async();
        __syncwarp();
        if (is_leader()) {
          tma_store(p_.output, results + box * box_bytes,
                    {filter + box % across * conv_chunk, pixel + box / across * 64});
        }
      }
    }
    if (is_leader()) tma_store_wait();
  }

 private:
  static constexpr int row_bytes = 128;
  static constexpr int stage_bytes = (tile_pixels + tile_filters) * row_bytes;
  static constexpr int bands = tile_pixels / 64;
  /// A warp stages its results for TMA in boxes of 16 pixels x 64 channels.
  static constexpr int across = tile_filters / conv_chunk;
  static constexpr int boxes = bands * across;
  static constexpr int box_bytes = 16 * row_bytes;
  using Pair = std::conditional_t<std::is_same_v<T, __half>, __half2, __nv_bfloat162>;
  using Accumulators = float[bands][tile_filters / 2];

  static __device__ bool is_leader() { return threadIdx.x % warp_size == 0; }
  static __device__ Pair as_pair(Word word) { return *reinterpret_cast<const Pair*>(&word); }

  /// PipelineState::advance with a test for equality, which compiles to one instruction less.
  __device__ void advance(PipelineState& state) const {
    if (++state.stage == p_.stages) state.wrap();
  }

  /// A tile's first pixel and filter.
  [[nodiscard]] __device__ int2 corner_of(int tile) const {
    return {tile / p_.filter_tiles * tile_pixels, tile % p_.filter_tiles * tile_filters};
  }

  __device__ void init_with_bias(Accumulators& acc, int filter) const {
#pragma unroll
    for (int j = 0; j < tile_filters / 8; ++j) {
      const int channel = min(filter + j * 8, p_.filters - 8) + threadIdx.x % 4 * 2;
      const Pair bias =
          as_pair(p_.bias == nullptr ? 0 : static_cast<const Word*>(p_.bias)[channel / 2]);
#pragma unroll
      for (int i = 0; i < bands * 4; ++i) {
        acc[i / 4][j * 4 + i % 4] = static_cast<float>(i % 2 == 0 ? bias.x : bias.y);
      }
    }
  }

  /// Runs the MMAs of this block's tile with the sequence number `number`.
  __device__ void main_loop(Accumulators& acc, int number, Mbarrier& other_group) const {
    const ConvPipeline pipeline = barriers_.pipeline();
    PipelineState state{number * steps_ % p_.stages,
                        static_cast<unsigned>(number * steps_ / p_.stages % 2)};
    int previous = 0;
    for (int step = 0; step < steps_; ++step, previous = state.stage, advance(state)) {
      pipeline.wait_until_full(state);
      const std::uint64_t a = wgmma_descriptor(memory_ + state.stage * stage_bytes);
      const std::uint64_t b = a + tile_pixels * row_bytes / vector_bytes;
      wgmma_fence();
#pragma unroll
      for (int i = 0; i < 4 * bands; ++i) {
        wgmma<T>(acc[i % bands], a + i % bands * 64 * row_bytes / vector_bytes + i / bands * 2,
                 b + i / bands * 2);
      }
      wgmma_commit();
      wgmma_wait<1>();
      if (step > 0 && is_leader()) pipeline.release(previous);
    }
    if (is_leader()) other_group.arrive();
    wgmma_wait<0>();
#pragma unroll
    for (auto& band : acc) fence_registers(band);
    if (is_leader()) pipeline.release(previous);
  }

  /// The epilogue of one box. The results overwrite the residual in shared memory.
  __device__ void finish_box(const float* acc, char* box) const {
    const int lane = threadIdx.x % warp_size;
    const PairClamp<T> clamp(p_.activation);
    const auto place = [&](int j) {
      return box + lane % 16 * row_bytes + ((2 * j + lane / 16) ^ lane % 8) * vector_bytes;
    };
    float values[32];
#pragma unroll
    for (int i = 0; i < 32; ++i) values[i] = acc[i];
    if (p_.has_residual) {
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const uint4 words = ldmatrix<false>(place(j));
        const Pack<T, 8> residual = load_pack<8>(reinterpret_cast<const T*>(&words));
#pragma unroll
        for (int e = 0; e < 8; ++e) values[j * 8 + e] += residual[e];
      }
    }
    if (p_.activation.kind == ConvActivation::Kind::silu) {
#pragma unroll
      for (float& value : values) value = math::Silu{}(value, value);
    } else if (p_.activation.kind == ConvActivation::Kind::hardswish) {
#pragma unroll
      for (float& value : values) value = math::Hardswish{}(value, value);
    }
    const auto word = [&](int i) { return clamp(values[2 * i], values[2 * i + 1]); };
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      stmatrix(place(j), {word(4 * j), word(4 * j + 1), word(4 * j + 2), word(4 * j + 3)});
    }
  }

  const WarpgroupConvParams& p_;
  char* memory_;
  WarpgroupConvBarriers& barriers_;
  int steps_;
};

#endif

/// Shared memory holds the barriers, the stages, and the output boxes of one consumer or of both.
template <class T, int tile_pixels, int tile_filters>
__global__ void __launch_bounds__(3 * warpgroup_threads, 1)
    persistent_conv([[maybe_unused]] const __grid_constant__ WarpgroupConvParams p) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(swizzle_bytes) char group_memory[];
  auto& barriers = *reinterpret_cast<WarpgroupConvBarriers*>(group_memory);
  if (threadIdx.x < conv_max_stages) {
    barriers.pipeline().init(threadIdx.x, 1, 4);
    barriers.residual[threadIdx.x].init(1);
    if (threadIdx.x < 2) barriers.ping_pong[threadIdx.x].init(4);
    fence_proxy_async();
  } else if (threadIdx.x == warp_size) {
    prefetch_tensor_map(p.input);
    prefetch_tensor_map(p.weight);
    prefetch_tensor_map(p.output);
    if (p.has_residual) prefetch_tensor_map(p.residual);
  }
  __syncthreads();
  begin_kernel();
  const WarpgroupConvBlock<T, tile_pixels, tile_filters> block(p, group_memory + swizzle_bytes,
                                                               barriers);
  const int group = __shfl_sync(all_lanes, threadIdx.x / warpgroup_threads, 0);
  if (group == 0) {
    use_producer_registers();
    if (threadIdx.x == 0) block.produce();
  } else {
    use_consumer_registers();
    block.consume(group - 1);
  }
#else
  __trap();
#endif
}

}  // namespace runner::cuda
