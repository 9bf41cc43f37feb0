#pragma once

#include "src/kernels/cuda/conv/conv.cuh"
#include "src/kernels/cuda/primitives/cluster.cuh"

// A convolution as a product of [pixels, depth] and [filters, depth], where the depth runs over
// taps and then channels. It is made for few pixels, where the time is all latency: the filters are
// fetched while the kernel before runs, and on sm_90 the blocks of a cluster share the depth.
namespace runner::cuda {

inline constexpr int conv_warps = 4;
inline constexpr int conv_threads = conv_warps * warp_size;
inline constexpr int conv_step = 64;  ///< Of the depth: one 128-byte row of shared memory.
inline constexpr int conv_row_bytes = 128;

struct ConvTileParams : ConvAddresses {
  struct Axis {
    int size, out_size, taps, stride, padding, dilation;
    int input_stride;
  };

  Axis y{}, x{};
  int batch_stride = 0;
  int channels = 0;
  int pixels = 0;
  int filters = 0;
  int depth = 0;
  int pixel_tiles = 0;
  int filter_tiles = 0;
  int split = 1;        ///< Blocks in a cluster: 1, 2, 4 or 8.
  int block_steps = 0;  ///< The most that one of them takes.
  int inbox_offset = 0;
  ConvActivation activation;
  bool constant_filters = false;
};

/// The filter that a column of the tensor core's B operand stands for. In this order, a thread's
/// results from four tiles of 8 columns are eight neighbouring channels.
__device__ inline int filter_of_column(int column) {
  return column / 32 * 32 + column % 8 / 2 * 8 + column % 32 / 8 * 2 + column % 2;
}

/// Where a block gets the partial sums of its share of a tile from all blocks of its cluster.
template <int bytes>
struct ConvInbox {
  float4 letters[bytes / sizeof(float4)];
  Inbox arrivals;

  __device__ void send(int block, int letter, const float* values) const {
    Inbox::send(arrivals.of_block(block), letter * vector_bytes - bytes,
                float4{values[0], values[1], values[2], values[3]});
  }
};

/// Copies a block's rows of both operands into shared memory, one step after another. A thread has
/// one 16-byte column, which is swizzled by the row.
template <class T, int tile_pixels, int tile_filters>
class ConvLoader {
 public:
  __device__ ConvLoader(const ConvTileParams& p, int first_pixel, int first_filter, int first_step)
      : p_(p) {
    const int row = threadIdx.x / 8;
    const int column = threadIdx.x % 8;
    place_ = row * conv_row_bytes + (column ^ row % 8) * vector_bytes;
    k_ = first_step * conv_step + column * 8;
    const int tap = k_ / p.channels;
    c_ = k_ - tap * p.channels;
    r_ = tap / p.x.taps;
    s_ = tap - r_ * p.x.taps;
#pragma unroll
    for (int i = 0; i < tile_pixels / pass; ++i) {
      // A row beyond the last repeats it, and is not stored.
      const int pixel = min(first_pixel + row + i * pass, p.pixels - 1);
      const int line = pixel / p.x.out_size;
      const int n = line / p.y.out_size;
      top_[i] = (line - n * p.y.out_size) * p.y.stride - p.y.padding;
      left_[i] = (pixel - line * p.x.out_size) * p.x.stride - p.x.padding;
      corner_[i] = n * p.batch_stride + offset_of(top_[i], left_[i]);
    }
#pragma unroll
    for (int i = 0; i < tile_filters / pass; ++i) {
      filter_[i] = min(first_filter + filter_of_column(row + i * pass), p.filters - 1) * p.depth;
    }
  }

  __device__ void load_filters(char* stage) {
    const bool valid = k_ < p_.depth;
#pragma unroll
    for (int i = 0; i < tile_filters / pass; ++i) {
      copy_async(stage + (tile_pixels + i * pass) * conv_row_bytes + place_,
                 static_cast<const T*>(p_.weight) + filter_[i] + (valid ? k_ : 0), valid);
    }
    k_ += conv_step;
  }

  __device__ void load_pixels(char* stage) {
    const int down = r_ * p_.y.dilation;
    const int across = s_ * p_.x.dilation;
    const unsigned tap = offset_of(down, across) + c_;
#pragma unroll
    for (int i = 0; i < tile_pixels / pass; ++i) {
      const bool valid =
          r_ < p_.y.taps &&
          static_cast<unsigned>(top_[i] + down) < static_cast<unsigned>(p_.y.size) &&
          static_cast<unsigned>(left_[i] + across) < static_cast<unsigned>(p_.x.size);
      copy_async(stage + i * pass * conv_row_bytes + place_,
                 static_cast<const T*>(p_.input) + (valid ? corner_[i] + tap : 0), valid);
    }
    for (c_ += conv_step; c_ >= p_.channels; c_ -= p_.channels) {
      if (++s_ == p_.x.taps) s_ = 0, ++r_;
    }
  }

 private:
  static constexpr int pass = conv_threads / 8;

  /// It wraps in the padding, and comes right again for a tap that is inside.
  [[nodiscard]] __device__ unsigned offset_of(unsigned y, unsigned x) const {
    return y * p_.y.input_stride + x * p_.x.input_stride;
  }

  const ConvTileParams& p_;
  int place_, k_, c_, r_, s_;
  int top_[tile_pixels / pass], left_[tile_pixels / pass];
  unsigned corner_[tile_pixels / pass];
  int filter_[tile_filters / pass];
};

/// A warp takes 32 filters. Its results come in parts of 8 pixels, of which a lane holds eight
/// neighbouring channels of one pixel. A cluster deals the parts out among its blocks to sum.
template <class T, int tile_pixels, int tile_filters, int stages>
__global__ void __launch_bounds__(conv_threads)
    convolve_tiles(const __grid_constant__ ConvTileParams p) {
  constexpr int warps_across = tile_filters / 32;
  constexpr int warp_pixels = tile_pixels * warps_across / conv_warps;
  constexpr int parts = warp_pixels / 8;
  constexpr int stage_bytes = (tile_pixels + tile_filters) * conv_row_bytes;
  extern __shared__ __align__(128) char memory[];
  const int lane = threadIdx.x % warp_size;
  const int warp = threadIdx.x / warp_size;
  const int rank = blockIdx.x % p.split;
  const int tile = blockIdx.x / p.split;
  const int pixel_tile = tile / p.filter_tiles;
  const int first_filter = tile % p.filter_tiles * tile_filters;
  const int first_step = rank * p.block_steps;
  const int steps = min(p.block_steps, (p.depth + conv_step - 1) / conv_step - first_step);
  // Its letters lie as [part of this block's][sender][half][lane].
  auto& inbox = *reinterpret_cast<ConvInbox<tile_pixels * tile_filters * sizeof(float)>*>(
      memory + p.inbox_offset);
  if (from_sm90 && p.split > 1) inbox.arrivals.begin_opening(sizeof inbox.letters);

  ConvLoader<T, tile_pixels, tile_filters> loader(p, pixel_tile * tile_pixels, first_filter,
                                                  first_step);
  if (!p.constant_filters) wait_for_previous_kernel();
  for (int step = 0; step < min(steps, stages - 1); ++step) {
    loader.load_filters(memory + step * stage_bytes);
  }
  // The blocks that share these filters also share the work of bringing the rest into L2.
  if (static_cast<int>(threadIdx.x) < min(tile_filters, p.filters - first_filter)) {
    const T* row = static_cast<const T*>(p.weight) + (first_filter + threadIdx.x) * p.depth;
    for (int step = stages - 1 + pixel_tile; step < steps; step += p.pixel_tiles) {
      asm volatile("prefetch.global.L2 [%0];" ::"l"(row + (first_step + step) * conv_step));
    }
  }
  const auto channel_of = [&](int of_warp) {
    return first_filter + of_warp % warps_across * 32 + lane % 4 * 8;
  };
  const Pack<T, 8> bias = load_channels<T>(
      p.bias, channel_of(warp), p.bias != nullptr && rank == 0 && channel_of(warp) < p.filters);
  // Where the parts that this warp finishes go, or -1.
  int places[parts];
#pragma unroll
  for (int i = 0; i < parts; ++i) {
    const int part = p.split == 1 ? warp * parts + i : (i * conv_warps + warp) * p.split + rank;
    const int pixel = pixel_tile * tile_pixels + part / parts / warps_across * warp_pixels +
                      part % parts * 8 + lane / 4;
    const int channel = channel_of(part / parts);
    const bool real = part < conv_warps * parts && pixel < p.pixels && channel < p.filters;
    places[i] = real ? pixel * p.filters + channel : -1;
  }
  if (from_sm90 && p.split > 1) Inbox::wait_until_all_are_open();
  const PairClamp<T> clamp(p.activation);
  begin_kernel();

  for (int step = 0; step < stages - 1; ++step) {
    if (step < steps) loader.load_pixels(memory + step * stage_bytes);
    commit_copies();
  }
  Pack<T, 8> residuals[parts];
#pragma unroll
  for (int i = 0; i < parts; ++i) {
    residuals[i] = load_channels<T>(p.residual, places[i], p.residual != nullptr && places[i] >= 0);
  }

  float sums[parts / 2][4][4]{};
  const int a_row = (warp / warps_across * warp_pixels + lane % 16) * conv_row_bytes;
  const int b_row =
      (tile_pixels + warp % warps_across * 32 + lane / 16 * 8 + lane % 8) * conv_row_bytes;
  for (int step = 0, at = 0; step < steps; ++step, at = at == stages - 1 ? 0 : at + 1) {
    wait_for_copies<stages - 2>();
    __syncthreads();
    const char* stage = memory + at * stage_bytes;
    uint4 a[4][parts / 2];
    uint4 b[4][2];
#pragma unroll
    for (int k = 0; k < 4; ++k) {
#pragma unroll
      for (int i = 0; i < parts / 2; ++i) {
        a[k][i] = load_matrices<false>(stage + a_row + i * 16 * conv_row_bytes +
                                       ((2 * k + lane / 16) ^ lane % 8) * vector_bytes);
      }
#pragma unroll
      for (int j = 0; j < 2; ++j) {
        b[k][j] = load_matrices<false>(stage + b_row + j * 16 * conv_row_bytes +
                                       ((2 * k + lane / 8 % 2) ^ lane % 8) * vector_bytes);
      }
    }
#pragma unroll
    for (int k = 0; k < 4; ++k) {
#pragma unroll
      for (int i = 0; i < parts; ++i) {
        mma<T>(sums[i / 2][i % 2 * 2], a[k][i / 2], b[k][i % 2].x, b[k][i % 2].y);
        mma<T>(sums[i / 2][i % 2 * 2 + 1], a[k][i / 2], b[k][i % 2].z, b[k][i % 2].w);
      }
    }
    if (step + stages - 1 < steps) {
      char* vacant = memory + (at == 0 ? stages - 1 : at - 1) * stage_bytes;
      loader.load_pixels(vacant);
      loader.load_filters(vacant);
    }
    commit_copies();
  }

  float values[parts][8];
#pragma unroll
  for (int i = 0; i < parts * 8; ++i) {
    values[i / 8][i % 8] = sums[i / 16][i % 8 / 2][i / 8 % 2 * 2 + i % 2] + bias[i % 8];
  }
  if (from_sm90 && p.split > 1) {
#pragma unroll
    for (int i = 0; i < parts; ++i) {
      const int part = warp * parts + i;
      const int owner = part & (p.split - 1);
      const int letter = (part - owner + rank) * 2 * warp_size + lane;
      inbox.send(owner, letter, values[i]);
      inbox.send(owner, letter + warp_size, values[i] + 4);
    }
    inbox.arrivals.wait();
#pragma unroll
    for (int i = 0; i < parts / 2; ++i) {
      if (places[i] < 0) continue;
#pragma unroll
      for (float& value : values[i]) value = 0;
#pragma unroll 2
      for (int sender = 0; sender < p.split; ++sender) {
        const float4* letter =
            inbox.letters + ((i * conv_warps + warp) * p.split + sender) * 2 * warp_size + lane;
        const float4 low = letter[0];
        const float4 high = letter[warp_size];
        const float terms[8]{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
        for (int e = 0; e < 8; ++e) values[i][e] += terms[e];
      }
    }
  }
#pragma unroll
  for (int i = 0; i < parts; ++i) {
    if (places[i] < 0) continue;
#pragma unroll
    for (int e = 0; e < 8; ++e) values[i][e] += residuals[i][e];
    finish_channels(p.activation, clamp, values[i], static_cast<T*>(p.output) + places[i]);
  }
}

}  // namespace runner::cuda
