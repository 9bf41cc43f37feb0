#pragma once

#include "src/kernels/cuda/conv/conv.cuh"
#include "src/kernels/cuda/primitives/cluster.cuh"

// cuda.conv_tiled: an implicit-GEMM convolution of [pixels, K] and [filters, K], where K runs over
// taps and then channels. It is made for few pixels, where latency dominates.
//
// - Tiles: 32 to 128 pixels x 32 or 64 filters, in K steps of 64. On sm_90, K can be split across a
//   cluster of up to 8 blocks, which reduce through DSMEM.
// - Pipeline: cp.async fills 3 to 7 stages. Constant filters start to load while the previous
//   kernel still runs.
// - Warps: all 4 warps load, and each runs mma.sync on 32 filters and a part of the pixels.
namespace runner::cuda {

inline constexpr int conv_warps = 4;
inline constexpr int conv_threads = conv_warps * warp_size;
inline constexpr int conv_tile_k = 64;  ///< A K step: one 128-byte row of shared memory.
inline constexpr int conv_row_bytes = 128;

struct ImplicitGemmParams : ConvAddresses {
  struct Axis {
    int size, out_size, taps, stride, padding, dilation;
    int input_stride;
  };

  Axis y{}, x{};
  int batch_stride = 0;
  int channels = 0;
  int pixels = 0;
  int filters = 0;
  int gemm_k = 0;
  int pixel_tiles = 0;
  int filter_tiles = 0;
  int split_k = 1;      ///< Blocks in a cluster: 1, 2, 4 or 8.
  int block_steps = 0;  ///< The most K steps that one block takes.
  int buffer_offset = 0;
  EpilogueActivation activation;
  bool constant_filters = false;
};

/// The filter that a column of the MMA's B operand stands for. This order makes a thread's results
/// from four tiles of 8 columns eight adjacent channels.
__device__ inline int filter_of_column(int column) {
  return column / 32 * 32 + column % 8 / 2 * 8 + column % 32 / 8 * 2 + column % 2;
}

/// Receives the split-K partial sums for a block's part of a tile, from all blocks of its cluster.
template <int bytes>
struct SplitKBuffer {
  float4 partials[bytes / sizeof(float4)];
  DsmemBarrier barrier;

  __device__ void store_async(int block, int partial, const float* values) const {
    DsmemBarrier::store_async(barrier.in_block(block), partial * vector_bytes - bytes,
                              float4{values[0], values[1], values[2], values[3]});
  }
};

/// Copies a block's rows of both operands into shared memory, one K step per call. A thread has one
/// 16-byte column, which is swizzled by the row.
template <class T, int tile_pixels, int tile_filters>
class ConvLoader {
 public:
  __device__ ConvLoader(const ImplicitGemmParams& p, int first_pixel, int first_filter,
                        int first_step)
      : p_(p) {
    const int row = threadIdx.x / 8;
    const int column = threadIdx.x % 8;
    place_ = row * conv_row_bytes + (column ^ row % 8) * vector_bytes;
    k_ = first_step * conv_tile_k + column * 8;
    const int tap = k_ / p.channels;
    c_ = k_ - tap * p.channels;
    r_ = tap / p.x.taps;
    s_ = tap - r_ * p.x.taps;
#pragma unroll
    for (int i = 0; i < tile_pixels / rows_per_pass; ++i) {
      // A row beyond the last repeats it, and is not stored.
      const int pixel = min(first_pixel + row + i * rows_per_pass, p.pixels - 1);
      const int line = pixel / p.x.out_size;
      const int n = line / p.y.out_size;
      top_[i] = (line - n * p.y.out_size) * p.y.stride - p.y.padding;
      left_[i] = (pixel - line * p.x.out_size) * p.x.stride - p.x.padding;
      corner_[i] = n * p.batch_stride + offset_of(top_[i], left_[i]);
    }
#pragma unroll
    for (int i = 0; i < tile_filters / rows_per_pass; ++i) {
      filter_[i] =
          min(first_filter + filter_of_column(row + i * rows_per_pass), p.filters - 1) * p.gemm_k;
    }
  }

  __device__ void load_filters(char* stage) {
    const bool valid = k_ < p_.gemm_k;
#pragma unroll
    for (int i = 0; i < tile_filters / rows_per_pass; ++i) {
      cp_async(stage + (tile_pixels + i * rows_per_pass) * conv_row_bytes + place_,
               static_cast<const T*>(p_.weight) + filter_[i] + (valid ? k_ : 0), valid);
    }
    k_ += conv_tile_k;
  }

  __device__ void load_pixels(char* stage) {
    const int down = r_ * p_.y.dilation;
    const int across = s_ * p_.x.dilation;
    const unsigned tap = offset_of(down, across) + c_;
#pragma unroll
    for (int i = 0; i < tile_pixels / rows_per_pass; ++i) {
      const bool valid =
          r_ < p_.y.taps &&
          static_cast<unsigned>(top_[i] + down) < static_cast<unsigned>(p_.y.size) &&
          static_cast<unsigned>(left_[i] + across) < static_cast<unsigned>(p_.x.size);
      cp_async(stage + i * rows_per_pass * conv_row_bytes + place_,
               static_cast<const T*>(p_.input) + (valid ? corner_[i] + tap : 0), valid);
    }
    for (c_ += conv_tile_k; c_ >= p_.channels; c_ -= p_.channels) {
      if (++s_ == p_.x.taps) s_ = 0, ++r_;
    }
  }

 private:
  static constexpr int rows_per_pass = conv_threads / 8;

  /// The offset wraps around in the padding, and is right again once a tap inside is added.
  [[nodiscard]] __device__ unsigned offset_of(unsigned y, unsigned x) const {
    return y * p_.y.input_stride + x * p_.x.input_stride;
  }

  const ImplicitGemmParams& p_;
  int place_, k_, c_, r_, s_;
  int top_[tile_pixels / rows_per_pass], left_[tile_pixels / rows_per_pass];
  unsigned corner_[tile_pixels / rows_per_pass];
  int filter_[tile_filters / rows_per_pass];
};

/// A warp's results come in parts of 8 pixels x 32 filters, of which a lane holds eight adjacent
/// channels of one pixel. With split-K, the parts are dealt round-robin to the blocks to reduce.
template <class T, int tile_pixels, int tile_filters, int stages>
__global__ void __launch_bounds__(conv_threads)
    implicit_gemm_conv(const __grid_constant__ ImplicitGemmParams p) {
  constexpr int warps_across = tile_filters / 32;
  constexpr int warp_pixels = tile_pixels * warps_across / conv_warps;
  constexpr int parts = warp_pixels / 8;
  constexpr int stage_bytes = (tile_pixels + tile_filters) * conv_row_bytes;
  extern __shared__ __align__(128) char memory[];
  const int lane = threadIdx.x % warp_size;
  const int warp = threadIdx.x / warp_size;
  const int rank = blockIdx.x % p.split_k;
  const int tile = blockIdx.x / p.split_k;
  const int pixel_tile = tile / p.filter_tiles;
  const int first_filter = tile % p.filter_tiles * tile_filters;
  const int first_step = rank * p.block_steps;
  const int steps = min(p.block_steps, (p.gemm_k + conv_tile_k - 1) / conv_tile_k - first_step);
  // The partial sums are stored as [this block's part][source block][half][lane].
  auto& buffer = *reinterpret_cast<SplitKBuffer<tile_pixels * tile_filters * sizeof(float)>*>(
      memory + p.buffer_offset);
  if (from_sm90 && p.split_k > 1) buffer.barrier.init_and_arrive(sizeof buffer.partials);

  ConvLoader<T, tile_pixels, tile_filters> loader(p, pixel_tile * tile_pixels, first_filter,
                                                  first_step);
  if (!p.constant_filters) wait_for_previous_kernel();
  for (int step = 0; step < min(steps, stages - 1); ++step) {
    loader.load_filters(memory + step * stage_bytes);
  }
  // The blocks that use these filters share the work of prefetching the remaining steps into L2.
  if (static_cast<int>(threadIdx.x) < min(tile_filters, p.filters - first_filter)) {
    const T* row = static_cast<const T*>(p.weight) + (first_filter + threadIdx.x) * p.gemm_k;
    for (int step = stages - 1 + pixel_tile; step < steps; step += p.pixel_tiles) {
      asm volatile("prefetch.global.L2 [%0];" ::"l"(row + (first_step + step) * conv_tile_k));
    }
  }
  const auto channel_of = [&](int of_warp) {
    return first_filter + of_warp % warps_across * 32 + lane % 4 * 8;
  };
  const Pack<T, 8> bias = load_channels<T>(
      p.bias, channel_of(warp), p.bias != nullptr && rank == 0 && channel_of(warp) < p.filters);
  // The output offsets of the parts whose epilogue this warp runs, or -1.
  int output_offsets[parts];
#pragma unroll
  for (int i = 0; i < parts; ++i) {
    const int part = p.split_k == 1 ? warp * parts + i : (i * conv_warps + warp) * p.split_k + rank;
    const int pixel = pixel_tile * tile_pixels + part / parts / warps_across * warp_pixels +
                      part % parts * 8 + lane / 4;
    const int channel = channel_of(part / parts);
    const bool real = part < conv_warps * parts && pixel < p.pixels && channel < p.filters;
    output_offsets[i] = real ? pixel * p.filters + channel : -1;
  }
  if (from_sm90 && p.split_k > 1) DsmemBarrier::wait_for_cluster_init();
  const PairClamp<T> clamp(p.activation);
  begin_kernel();

  for (int step = 0; step < stages - 1; ++step) {
    if (step < steps) loader.load_pixels(memory + step * stage_bytes);
    cp_async_commit();
  }
  Pack<T, 8> residuals[parts];
#pragma unroll
  for (int i = 0; i < parts; ++i) {
    residuals[i] = load_channels<T>(p.residual, output_offsets[i],
                                    p.residual != nullptr && output_offsets[i] >= 0);
  }

  float acc[parts / 2][4][4]{};
  const int a_row = (warp / warps_across * warp_pixels + lane % 16) * conv_row_bytes;
  const int b_row =
      (tile_pixels + warp % warps_across * 32 + lane / 16 * 8 + lane % 8) * conv_row_bytes;
  for (int step = 0, at = 0; step < steps; ++step, at = at == stages - 1 ? 0 : at + 1) {
    cp_async_wait<stages - 2>();
    __syncthreads();
    const char* stage = memory + at * stage_bytes;
    uint4 a[4][parts / 2];
    uint4 b[4][2];
#pragma unroll
    for (int k = 0; k < 4; ++k) {
#pragma unroll
      for (int i = 0; i < parts / 2; ++i) {
        a[k][i] = ldmatrix<false>(stage + a_row + i * 16 * conv_row_bytes +
                                  ((2 * k + lane / 16) ^ lane % 8) * vector_bytes);
      }
#pragma unroll
      for (int j = 0; j < 2; ++j) {
        b[k][j] = ldmatrix<false>(stage + b_row + j * 16 * conv_row_bytes +
                                  ((2 * k + lane / 8 % 2) ^ lane % 8) * vector_bytes);
      }
    }
#pragma unroll
    for (int k = 0; k < 4; ++k) {
#pragma unroll
      for (int i = 0; i < parts; ++i) {
        mma<T>(acc[i / 2][i % 2 * 2], a[k][i / 2], b[k][i % 2].x, b[k][i % 2].y);
        mma<T>(acc[i / 2][i % 2 * 2 + 1], a[k][i / 2], b[k][i % 2].z, b[k][i % 2].w);
      }
    }
    if (step + stages - 1 < steps) {
      char* vacant = memory + (at == 0 ? stages - 1 : at - 1) * stage_bytes;
      loader.load_pixels(vacant);
      loader.load_filters(vacant);
    }
    cp_async_commit();
  }

  float values[parts][8];
#pragma unroll
  for (int i = 0; i < parts * 8; ++i) {
    values[i / 8][i % 8] = acc[i / 16][i % 8 / 2][i / 8 % 2 * 2 + i % 2] + bias[i % 8];
  }
  if (from_sm90 && p.split_k > 1) {
#pragma unroll
    for (int i = 0; i < parts; ++i) {
      const int part = warp * parts + i;
      const int owner = part & (p.split_k - 1);
      const int partial = (part - owner + rank) * 2 * warp_size + lane;
      buffer.store_async(owner, partial, values[i]);
      buffer.store_async(owner, partial + warp_size, values[i] + 4);
    }
    buffer.barrier.wait();
#pragma unroll
    for (int i = 0; i < parts / 2; ++i) {
      if (output_offsets[i] < 0) continue;
#pragma unroll
      for (float& value : values[i]) value = 0;
#pragma unroll 2
      for (int sender = 0; sender < p.split_k; ++sender) {
        const float4* partial =
            buffer.partials + ((i * conv_warps + warp) * p.split_k + sender) * 2 * warp_size + lane;
        const float4 low = partial[0];
        const float4 high = partial[warp_size];
        const float terms[8]{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
        for (int e = 0; e < 8; ++e) values[i][e] += terms[e];
      }
    }
  }
#pragma unroll
  for (int i = 0; i < parts; ++i) {
    if (output_offsets[i] < 0) continue;
#pragma unroll
    for (int e = 0; e < 8; ++e) values[i][e] += residuals[i][e];
    finish_channels(p.activation, clamp, values[i], static_cast<T*>(p.output) + output_offsets[i]);
  }
}

}  // namespace runner::cuda
