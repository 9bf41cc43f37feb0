#pragma once

#include "src/core/layout.h"
#include "src/kernels/cuda/conv/conv.cuh"
#include "src/kernels/cuda/primitives/divisor.cuh"

// What the two depthwise kernels share. Each thread takes a few adjacent channels of one tile of
// pixels. Threads run along a span of channels and then down the tiles, so that the rows which
// neighbours share stay in L1.
namespace runner::cuda {

struct DepthwiseParams : ConvAddresses {
  struct Axis {
    int in, out, taps, stride, padding, dilation, in_stride;
  };
  struct Place {
    int image, tile_y, tile_x, channel;
    bool is_real;
  };

  Axis y{}, x{};
  int64_t input_step = 0;  ///< Between the inputs of adjacent taps in a row.
  int batch_stride = 0;
  int channels = 0;
  int items = 0;
  // A thread's index is split into these, innermost first, and then the image.
  Divisor span_packs{}, tiles_y{}, tiles_x{}, spans{};
  EpilogueActivation activation{};

  static DepthwiseParams of(const ConvShape& shape, int pack_channels, int64_t tiles_y,
                            int64_t tiles_x) {
    const auto to_int = [](int64_t value) { return static_cast<int>(value); };
    const auto axis = [&](const ConvShape::Axis& own, int64_t Image::* size, int64_t stride) {
      return Axis{to_int(shape.input.*size),
                  to_int(shape.output.*size),
                  to_int(shape.weight.*size),
                  to_int(own.stride),
                  to_int(own.padding),
                  to_int(own.dilation),
                  to_int(stride)};
    };
    const int64_t packs = shape.output.channels / pack_channels;
    // A span covers whole 32-byte sectors, and at most a warp.
    int64_t span = warp_size;
    while (span >= 8 && packs % span != 0) span -= 4;
    if (span < 8) span = packs;
    return {{},
            axis(shape.y, &Image::height, shape.input.y_stride),
            axis(shape.x, &Image::width, shape.input.x_stride),
            shape.x.dilation * shape.input.x_stride,
            to_int(shape.input.n_stride),
            to_int(shape.output.channels),
            to_int(shape.output.batch * tiles_y * tiles_x * packs),
            Divisor(span),
            Divisor(tiles_y),
            Divisor(tiles_x),
            Divisor(packs / span),
            shape.activation};
  }

  [[nodiscard]] __device__ Place place(int pack_channels) const {
    auto rest = static_cast<int>(global_thread());
    const bool is_real = rest < items;
    const auto take = [&](const Divisor& size) {
      const int own = size.remainder(rest);
      rest = size.divide(rest);
      return own;
    };
    const int pack = take(span_packs);
    const int tile_y = take(tiles_y);
    const int tile_x = take(tiles_x);
    const int channel = (take(spans) * span_packs + pack) * pack_channels;
    return {rest, tile_y, tile_x, channel, is_real};
  }
};

/// Loads N channels in one access, or zeros unless `valid`.
template <int N, class T>
__device__ Pack<T, N> load_or_zero(const T* data, int64_t offset, bool valid) {
  constexpr std::size_t bytes = N * sizeof(T);
  using Bits = std::conditional_t<
      N == 1, T,
      std::conditional_t<bytes == 4, Word, std::conditional_t<bytes == 8, uint2, uint4>>>;
  Bits bits{};
  if (valid) bits = *reinterpret_cast<const Bits*>(data + offset);
  return load_pack<N>(reinterpret_cast<const T*>(&bits));
}

/// The checks of a kernel whose threads take `width` channels each.
inline Support supports_depthwise(const Case& problem, int width) {
  constexpr int64_t max_step = 1024;
  const ConvShape shape(problem);
  if (shape.transposed || shape.groups == 1 || shape.group_inputs != 1 || shape.group_outputs != 1)
    return Support::no("it takes a forward convolution with one channel in each group");
  if (shape.input.count() == 0 || shape.output.count() >= 1 << 30 || !fits_32_bits(problem) ||
      std::max({shape.x.stride, shape.x.dilation, shape.y.stride, shape.y.dilation}) > max_step) {
    return Support::no("it takes from 1 to 2^30 results, and steps of up to 1,024");
  }
  const Case::Input& input = problem.inputs[0];
  if (!shape.input.has_vectors_of(width) || input.alignment < width * size_of(input.dtype))
    return after_channels_last_copy(problem, 0);
  const Case::Input& weight = problem.inputs[1];
  const Shape filters_last = weight.rank() == 3 ? Shape{1, 2, 0} : Shape{1, 2, 3, 0};
  if (weight.alignment < max_alignment ||
      !same_layout(weight, dense(weight.dtype, weight.shape, filters_last))) {
    return Support::after_copy_of(1, filters_last);
  }
  return with_packed_epilogue(problem);
}

}  // namespace runner::cuda
