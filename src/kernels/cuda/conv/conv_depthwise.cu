#include "src/kernels/cuda/conv/depthwise.cuh"

// cuda.conv_depthwise: any depthwise convolution of a channels-last image, with its epilogue.
//
// - Tiles: a thread takes 4 channels of up to 8 pixels of one output row. The pixels lie one
//   dilation apart, so their windows overlap as they would without a dilation.
// - Pipeline: for each row of the filter, the thread loads the inputs under a chunk of up to 7
//   taps, and slides the taps over them in registers. A wider filter takes several chunks.
// - Blocks: threads run along a span of channels and then down the rows, so that the rows which
//   neighbours share stay in L1. There is no shared memory.
namespace runner::cuda {
namespace {

constexpr int max_threads = 256;
constexpr int pack_channels = 4;

struct Params : DepthwiseParams {
  Divisor phases{};  ///< How many tiles interleave, because of the dilation.
};

/// `stride` is that along the row. It does not matter if a thread has only one pixel.
template <class T, int N, int chunk, int pixels, int stride>
__global__ void __launch_bounds__(max_threads) depthwise_conv(const __grid_constant__ Params p) {
  constexpr int reach = (pixels - 1) * stride + chunk;
  const auto [image, y, tile, channel, is_real] = p.place(N);
  const int x = p.phases.divide(tile) * pixels * p.x.dilation + p.phases.remainder(tile);
  begin_kernel();
  if (!is_real) return;

  float sums[pixels][N];
  const Pack<T, N> bias =
      load_or_zero<N>(static_cast<const T*>(p.bias), channel, p.bias != nullptr);
#pragma unroll
  for (int i = 0; i < pixels * N; ++i) sums[i / N][i % N] = bias[i % N];

#pragma unroll 1
  for (int r = 0; r < p.y.taps; ++r) {
    const int in_y = y * p.y.stride - p.y.padding + r * p.y.dilation;
    if (in_y < 0 || in_y >= p.y.in) continue;
    const T* row =
        static_cast<const T*>(p.input) + (image * p.batch_stride + in_y * p.y.in_stride + channel);
    const T* filter = static_cast<const T*>(p.weight) + (r * p.x.taps * p.channels + channel);
#pragma unroll 1
    for (int first = 0; first < p.x.taps; first += chunk) {
      Pack<T, N> inputs[reach];
      Pack<T, N> taps[chunk];
      const int left = x * p.x.stride - p.x.padding + first * p.x.dilation;
      const T* first_input = row + int64_t{left} * p.x.in_stride;
      const T* first_tap = filter + first * p.channels;
#pragma unroll
      for (int i = 0; i < reach; ++i) {
        const unsigned in_x = left + i * p.x.dilation;
        inputs[i] =
            load_or_zero<N>(first_input, i * p.input_step, in_x < static_cast<unsigned>(p.x.in));
      }
#pragma unroll
      for (int k = 0; k < chunk; ++k)
        taps[k] = load_or_zero<N>(first_tap, int64_t{k} * p.channels, first + k < p.x.taps);
#pragma unroll
      for (int k = 0; k < chunk; ++k) {
        // A tap of zeros would bring in an Inf or a NaN from outside the window.
        if (k > 0 && first + k >= p.x.taps) break;
#pragma unroll
        for (int i = 0; i < pixels * N; ++i)
          sums[i / N][i % N] += inputs[i / N * stride + k][i % N] * taps[k][i % N];
      }
    }
  }

#pragma unroll
  for (int j = 0; j < pixels; ++j) {
    const int out_x = x + j * p.x.dilation;
    if (out_x >= p.x.out) break;
    const int offset = ((image * p.y.out + y) * p.x.out + out_x) * p.channels + channel;
    if (p.residual != nullptr) {
      const Pack<T, N> residual = load_or_zero<N>(static_cast<const T*>(p.residual), offset, true);
#pragma unroll
      for (int e = 0; e < N; ++e) sums[j][e] += residual[e];
    }
    store_pack(static_cast<T*>(p.output) + offset, activated_pack<T>(p.activation, sums[j]));
  }
}

int channels_per_thread(const ConvShape& shape) {
  return shape.output.channels % pack_channels == 0 ? pack_channels : 1;
}

/// The most pixels for a thread that a kernel is compiled for.
int most_pixels(const ConvShape& shape) {
  if (channels_per_thread(shape) == 1) return shape.x.stride == 1 ? 4 : 1;
  return shape.x.stride == 1 ? 8 : shape.x.stride == 2 ? 4 : 1;
}

template <class T>
auto kernel_for(const ConvShape& shape, int pixels) -> void (*)(Params) {
  if (channels_per_thread(shape) == 1)
    return pixels == 4 ? depthwise_conv<T, 1, 3, 4, 1> : depthwise_conv<T, 1, 3, 1, 1>;
  const auto with_chunk = [&]<int chunk>() {
    return pixels == 1           ? depthwise_conv<T, pack_channels, chunk, 1, 1>
           : shape.x.stride == 2 ? depthwise_conv<T, pack_channels, chunk, 4, 2>
           : pixels == 4         ? depthwise_conv<T, pack_channels, chunk, 4, 1>
                                 : depthwise_conv<T, pack_channels, chunk, 8, 1>;
  };
  return shape.weight.width <= 3   ? with_chunk.template operator()<3>()
         : shape.weight.width <= 5 ? with_chunk.template operator()<5>()
                                   : with_chunk.template operator()<7>();
}

int64_t phases_of(const ConvShape& shape) { return std::min(shape.x.dilation, shape.output.width); }

int64_t tiles_in_row(const ConvShape& shape, int pixels) {
  return phases_of(shape) * divide_up(shape.output.width, pixels * shape.x.dilation);
}

int64_t count_threads(const ConvShape& shape, int pixels) {
  return shape.output.count() / shape.output.width / channels_per_thread(shape) *
         tiles_in_row(shape, pixels);
}

Support supports(const Case& problem) {
  return supports_depthwise(problem, channels_per_thread(ConvShape(problem)));
}

/// More pixels for a thread save loads, but only while enough threads are left to fill the GPU.
std::vector<Choice> choices(const Case& problem, std::size_t /*most*/) {
  const ConvShape shape(problem);
  std::vector<int64_t> counts{1};
  for (int pixels = 4; pixels <= most_pixels(shape); pixels *= 2) counts.push_back(pixels);
  int64_t best = 1;
  for (const int64_t pixels : counts) {
    const int64_t wanted = (pixels == 8 ? 512 : 128) * int64_t{problem.gpu->multiprocessors};
    const bool fills_tiles = 2 * shape.output.width > pixels * phases_of(shape);
    if (fills_tiles && count_threads(shape, static_cast<int>(pixels)) >= wanted) best = pixels;
  }
  return numbered_choices("pixels", best, counts);
}

Prepared prepare(const Case& problem, const Choice& choice) {
  require_among(choices(problem, 0), choice);
  const auto pixels = static_cast<int>(choice.data[0]);
  const ConvShape shape(problem);
  Params p{DepthwiseParams::of(shape, channels_per_thread(shape), shape.output.height,
                               tiles_in_row(shape, pixels))};
  p.phases = Divisor(phases_of(shape));
  const bool fills_gpu = p.items >= 4 * max_threads * problem.gpu->multiprocessors;
  const unsigned threads = fills_gpu ? max_threads : max_threads / 2;
  return prepared_launch<Params>(
      {.kernel = with_float_type(problem.inputs[0].dtype,
                                 [&]<class T>(T) { return kernel_for<T>(shape, pixels); }),
       .blocks = blocks_for(p.items, threads),
       .threads = threads,
       .params = p});
}

}  // namespace

void add_depthwise_conv_kernel(KernelDefs& defs) {
  add_for_convolutions(
      defs,
      own_kernel<Params>(
          "cuda.conv_depthwise", "",
          {.priority = 35, .supports = supports, .choices = choices, .prepare = prepare}),
      false);
}

}  // namespace runner::cuda
