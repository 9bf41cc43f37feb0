#pragma once

#include "src/kernels/cuda/conv/conv.cuh"
#include "src/kernels/cuda/primitives/divisor.cuh"

// cuda.conv_general: an implicit GEMM for the convolutions that the specialised kernels leave: f32,
// transposed ones, and those with any number of channels and groups.
//
// - Tiles: 64 or 128 pixels x 16 to 64 filters of one group, in K steps of 128 bytes. A transposed
//   convolution is one forward convolution for each phase of its stride. If K is split, a second
//   launch sums the parts and runs the epilogue.
// - Pipeline: three stages, filled by the widest copies that the channels allow.
// - Warps: all 4 load. 16-bit types use mma.sync. f32 uses FMAs, in the same layout of results.
namespace runner::cuda {

struct GeneralConvParams : ConvAddresses {
  struct Axis {
    int size, out_size, taps, stride, padding, dilation, input_stride, weight_stride;
    int tap_step;  ///< Between the taps of one phase.
    Divisor phases;
  };

  Axis y{}, x{};
  bool transposed = false;
  int batch = 0;
  int batch_stride = 0;
  int channel_stride = 0;
  Divisor groups{};
  Divisor group_inputs{};
  int group_outputs = 0;
  int filter_stride = 0;  ///< This and the next are the weight's.
  int group_stride = 0;
  Divisor filter_tiles{};
  Divisor tiles{};  ///< Of all groups and phases.
  int splits = 1;
  int split_steps = 0;
  int copy_bytes = 0;
  bool sums_splits = false;  ///< Whether this is the second launch.
  float* partials = nullptr;
  EpilogueActivation activation{};
};

/// Along one axis, the outputs that use the same taps. Output `i` of the phase and its tap `t` meet
/// at the input `first_in + i * in_step + t * reach`.
struct ConvPhase {
  __device__ ConvPhase(const GeneralConvParams::Axis& axis, bool transposed, int phase)
      : outs(axis.out_size),
        first_in(-axis.padding),
        in_step(axis.stride),
        taps(axis.taps),
        reach(axis.dilation) {
    if (!transposed) return;
    const auto spread = [&] { return phase + axis.padding - first_tap * axis.dilation; };
    while (first_tap < axis.taps && spread() % axis.stride != 0) ++first_tap;
    first_out = phase;
    outs = (axis.out_size - phase + axis.stride - 1) / axis.stride;
    first_in = spread() / axis.stride;
    in_step = 1;
    taps = (axis.taps - first_tap + axis.tap_step - 1) / axis.tap_step;
    reach = -axis.tap_step * axis.dilation / axis.stride;
  }

  int first_out = 0;
  int outs;
  int first_in;
  int in_step;
  int first_tap = 0;
  int taps;
  int reach;
};

inline constexpr int general_conv_threads = 4 * warp_size;
inline constexpr int general_conv_stages = 3;
inline constexpr int general_conv_row_bytes = 128;

/// A row of a tile's pixels or filters. Offsets wrap around in the padding.
struct alignas(vector_bytes) GeneralConvRow {
  unsigned offset;
  int top;
  int left;
  int output;  ///< The offset of the pixel's results, or -1.
};

/// Shared memory holds the rows, and then the stages.
template <class T, int tile_pixels, int tile_filters>
class GeneralConvBlock {
 public:
  __device__ GeneralConvBlock(const GeneralConvParams& p, char* memory)
      : p_(p),
        rows_(reinterpret_cast<GeneralConvRow*>(memory)),
        stages_(memory + tile_rows * sizeof(GeneralConvRow)),
        tile_(p.tiles.remainder(static_cast<int>(blockIdx.x))),
        first_filter_(p.filter_tiles.remainder(tile_) * tile_filters),
        group_(p.groups.remainder(p.filter_tiles.divide(tile_))),
        y_(p.y, p.transposed, p.y.phases.remainder(p.x.phases.divide(outer()))),
        x_(p.x, p.transposed, p.x.phases.remainder(outer())) {}

  __device__ void run() const {
    describe_rows();
    __syncthreads();
    begin_kernel();
    Accumulators acc;
#pragma unroll
    for (int i = 0; i < count; ++i) at(acc, i) = 0;
    const int split = p_.tiles.divide(static_cast<int>(blockIdx.x));
    const auto partial = [&](int of_split, int i) -> float& {
      return p_.partials[((int64_t{of_split} * p_.tiles + tile_) * count + i) * threads + thread()];
    };
    if (p_.sums_splits) {
      for (int other = 0; other < p_.splits; ++other) {
#pragma unroll
        for (int i = 0; i < count; ++i) at(acc, i) += partial(other, i);
      }
    } else {
      multiply(split * p_.split_steps, acc);
    }
    if (p_.sums_splits || p_.splits == 1) return finish(acc);
#pragma unroll
    for (int i = 0; i < count; ++i) partial(split, i) = at(acc, i);
  }

 private:
  static constexpr int threads = general_conv_threads;
  static constexpr int row_bytes = general_conv_row_bytes;
  static constexpr int tile_rows = tile_pixels + tile_filters;
  static constexpr int tile_k = row_bytes / sizeof(T);
  static constexpr int warp_filters = tile_filters < 32 ? tile_filters : 32;
  static constexpr int warps_across = tile_filters / warp_filters;
  static constexpr int warp_pixels = tile_pixels * warps_across / 4;
  static constexpr int m_tiles = warp_pixels / 16;
  static constexpr int n_tiles = warp_filters / 8;
  static constexpr int count = 4 * m_tiles * n_tiles;
  /// A thread's results for one pixel are so many adjacent channels.
  static constexpr int width = 2 * n_tiles;

  using Accumulators = float[m_tiles][n_tiles][4];

  static __device__ int thread() { return static_cast<int>(threadIdx.x); }
  static __device__ int lane() { return thread() % warp_size; }
  static __device__ int first_pixel_row() {
    return thread() / warp_size / warps_across * warp_pixels;
  }
  static __device__ int first_column() {
    return thread() / warp_size % warps_across * warp_filters;
  }
  static __device__ float& at(Accumulators& acc, int i) {
    return acc[i / 4 / n_tiles][i / 4 % n_tiles][i % 4];
  }
  static __device__ int swizzled(int row, int byte) {
    return row * row_bytes + (byte ^ row % 8 * vector_bytes);
  }

  /// Counts the phases, and then the tiles of pixels.
  [[nodiscard]] __device__ int outer() const {
    return p_.groups.divide(p_.filter_tiles.divide(tile_));
  }
  [[nodiscard]] __device__ int gemm_k() const { return y_.taps * x_.taps * p_.group_inputs; }

  __device__ void describe_rows() const {
    if (thread() < tile_filters) {
      const int column = thread() % warp_filters;
      const int filter = thread() - column + column % 8 / 2 * width + column / 8 * 2 + column % 2;
      rows_[tile_pixels + thread()].offset =
          group_ * p_.group_stride +
          min(first_filter_ + filter, p_.group_outputs - 1) * p_.filter_stride;
    }
    if (thread() >= tile_pixels) return;
    const int pixel = p_.y.phases.divide(p_.x.phases.divide(outer())) * tile_pixels + thread();
    GeneralConvRow row{0, -(1 << 30), 0, -1};
    if (pixel < p_.batch * y_.outs * x_.outs) {
      const int line = pixel / x_.outs;
      const int n = line / y_.outs;
      const int y = line - n * y_.outs;
      const int x = pixel - line * x_.outs;
      row.top = y_.first_in + y * y_.in_step;
      row.left = x_.first_in + x * x_.in_step;
      row.offset = n * p_.batch_stride + input_offset(row.top, row.left, group_ * p_.group_inputs);
      const int out_y = y_.first_out + y * p_.y.phases;
      const int out_x = x_.first_out + x * p_.x.phases;
      row.output = (((n * p_.y.out_size + out_y) * p_.x.out_size + out_x) * p_.groups + group_) *
                   p_.group_outputs;
    }
    rows_[thread()] = row;
  }

  [[nodiscard]] __device__ unsigned input_offset(unsigned y, unsigned x, unsigned channel) const {
    return y * p_.y.input_stride + x * p_.x.input_stride + channel * p_.channel_stride;
  }

  /// Copies the thread's column of `rows` rows from `first` on. `source(row)` gives an offset in
  /// `data`, or -1 for zeros.
  template <int bytes, int first, int rows, class Source>
  __device__ void copy_rows(char* stage, const void* data, const Source& source) const {
    constexpr int columns = row_bytes / bytes;
    constexpr int interval = threads / columns;
    constexpr int batch = rows / interval < 8 ? rows / interval : 8;
#pragma unroll 1
    for (int row = first + thread() / columns; row < first + rows; row += batch * interval) {
      int offsets[batch];
      T elements[batch];
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        offsets[i] = source(rows_[row + i * interval]);
        if (bytes == 2)
          elements[i] = offsets[i] < 0 ? T{} : static_cast<const T*>(data)[offsets[i]];
      }
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        char* to = stage + swizzled(row + i * interval, thread() % columns * bytes);
        const T* from = static_cast<const T*>(data) + max(offsets[i], 0);
        if constexpr (bytes == vector_bytes) {
          cp_async(to, from, offsets[i] >= 0);
        } else if constexpr (bytes > 2) {
          cp_async_small<bytes>(to, from, offsets[i] >= 0);
        } else {
          *reinterpret_cast<T*>(to) = elements[i];
        }
      }
    }
  }

  template <int bytes>
  __device__ void load(int step, char* stage) const {
    const int k = step * tile_k + thread() % (row_bytes / bytes) * bytes / int{sizeof(T)};
    const bool is_real = k < gemm_k();
    const int tap = p_.group_inputs.divide(k);
    const int channel = k - tap * p_.group_inputs;
    const int r = tap / x_.taps;
    const int s = tap - r * x_.taps;
    const unsigned down = r * y_.reach;
    const unsigned across = s * x_.reach;
    const unsigned in_image = input_offset(down, across, channel);
    copy_rows<bytes, 0, tile_pixels>(stage, p_.input, [&](GeneralConvRow row) {
      const bool inside = row.top + down < p_.y.size + 0U && row.left + across < p_.x.size + 0U;
      return is_real && inside ? static_cast<int>(row.offset + in_image) : -1;
    });
    const unsigned in_filter = (y_.first_tap + r * p_.y.tap_step + 0U) * p_.y.weight_stride +
                               (x_.first_tap + s * p_.x.tap_step + 0U) * p_.x.weight_stride +
                               channel;
    copy_rows<bytes, tile_pixels, tile_filters>(stage, p_.weight, [&](const GeneralConvRow& row) {
      return is_real ? static_cast<int>(row.offset + in_filter) : -1;
    });
  }

  __device__ void multiply(int first_step, Accumulators& acc) const {
    constexpr int ahead = general_conv_stages - 1;
    const int steps = min(p_.split_steps, (gemm_k() + tile_k - 1) / tile_k - first_step);
    const auto stage = [&](int step) {
      return stages_ + step % general_conv_stages * tile_rows * row_bytes;
    };
#pragma unroll 1
    for (int step = -ahead; step < steps; ++step) {
      cp_async_wait<ahead - 1>();
      __syncthreads();
      if (const int next = step + ahead; next < steps) {
        p_.copy_bytes == 16  ? load<16>(first_step + next, stage(next))
        : p_.copy_bytes == 8 ? load<8>(first_step + next, stage(next))
        : p_.copy_bytes == 4 ? load<4>(first_step + next, stage(next))
                             : load<sizeof(T)>(first_step + next, stage(next));
      }
      cp_async_commit();
      if (step >= 0) multiply_stage(stage(step), gemm_k() - (first_step + step) * tile_k, acc);
    }
  }

  /// `left` is how much of K there is from this stage on.
  __device__ void multiply_stage(const char* stage, int left, Accumulators& acc) const {
    const int filters = tile_pixels + first_column();
    if constexpr (std::is_same_v<T, float>) {
#pragma unroll 2
      for (int byte = 0; byte < min(left, tile_k) * 4; byte += vector_bytes) {
        const auto vector = [&](int row) {
          return *reinterpret_cast<const float4*>(stage + swizzled(row, byte));
        };
        float4 b[width];
#pragma unroll
        for (int j = 0; j < width; ++j) b[j] = vector(filters + j / 2 * 8 + lane() % 4 * 2 + j % 2);
#pragma unroll
        for (int i = 0; i < 2 * m_tiles; ++i) {
          const float4 a = vector(first_pixel_row() + 8 * i + lane() / 4);
#pragma unroll
          for (int j = 0; j < width; ++j) {
            float& sum = acc[i / 2][j / 2][i % 2 * 2 + j % 2];
            sum = fmaf(a.w, b[j].w, fmaf(a.z, b[j].z, fmaf(a.y, b[j].y, fmaf(a.x, b[j].x, sum))));
          }
        }
      }
    } else {
#pragma unroll
      for (int byte = 0; byte < row_bytes; byte += 2 * vector_bytes) {
        uint4 b[n_tiles / 2];
#pragma unroll
        for (int j = 0; j < n_tiles / 2; ++j) {
          b[j] = ldmatrix<false>(stage + swizzled(filters + 16 * j + lane() / 16 * 8 + lane() % 8,
                                                  byte + lane() / 8 % 2 * vector_bytes));
        }
#pragma unroll
        for (int i = 0; i < m_tiles; ++i) {
          const uint4 a = ldmatrix<false>(stage + swizzled(first_pixel_row() + 16 * i + lane() % 16,
                                                           byte + lane() / 16 * vector_bytes));
#pragma unroll
          for (int j = 0; j < n_tiles / 2; ++j) {
            mma<T>(acc[i][2 * j], a, b[j].x, b[j].y);
            mma<T>(acc[i][2 * j + 1], a, b[j].z, b[j].w);
          }
        }
      }
    }
  }

  __device__ void finish(const Accumulators& acc) const {
    const int filter = first_filter_ + first_column() + lane() % 4 * width;
    const int own = p_.group_outputs - filter;
    if (own <= 0) return;
    const bool is_whole = p_.group_outputs % width == 0;
    const auto read = [&](const void* data, int offset) {
      Pack<T, width> pack = Pack<T, width>::filled(0);
      if (data == nullptr) return pack;
      const T* first = static_cast<const T*>(data) + offset + filter;
      if (is_whole) return load_pack<width>(first);
#pragma unroll
      for (int e = 0; e < width; ++e) pack.values[e] = first[min(e, own - 1)];
      return pack;
    };
    const Pack<T, width> bias = read(p_.bias, group_ * p_.group_outputs);
#pragma unroll
    for (int i = 0; i < 2 * m_tiles; ++i) {
      const int offset = rows_[first_pixel_row() + 8 * i + lane() / 4].output;
      if (offset < 0) continue;
      const Pack<T, width> residual = read(p_.residual, offset);
      float values[width];
#pragma unroll
      for (int e = 0; e < width; ++e)
        values[e] = acc[i / 2][e / 2][i % 2 * 2 + e % 2] + bias[e] + residual[e];
      const Pack<T, width> results = activated_pack<T>(p_.activation, values);
      T* first = static_cast<T*>(p_.output) + offset + filter;
      if (is_whole) store_pack(first, results);
#pragma unroll
      for (int e = 0; e < width; ++e) {
        if (!is_whole && e < own) first[e] = results.values[e];
      }
    }
  }

  const GeneralConvParams& p_;
  GeneralConvRow* rows_;
  char* stages_;
  int tile_, first_filter_, group_;
  ConvPhase y_, x_;
};

template <class T, int tile_pixels, int tile_filters>
__global__ void __launch_bounds__(general_conv_threads, 3)
    general_conv(const __grid_constant__ GeneralConvParams p) {
  extern __shared__ __align__(general_conv_row_bytes) char general_conv_memory[];
  GeneralConvBlock<T, tile_pixels, tile_filters>(p, general_conv_memory).run();
}

}  // namespace runner::cuda
