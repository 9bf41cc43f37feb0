#include <bit>

#include "src/kernels/cuda/conv/conv.cuh"
#include "src/kernels/cuda/primitives/divisor.cuh"

// cuda.conv_gemv: a small 1 x 1 convolution with its epilogue, such as those of squeeze-and-excite.
// It takes any number of channels and filters, and is bound by latency rather than by arithmetic.
//
// Up to a warp of adjacent lanes shares each result. They stride over the channels, in vectors
// where those divide evenly, and add up their sums with shuffles.
namespace runner::cuda {
namespace {

constexpr int threads = 128;
constexpr int64_t max_multiply_adds = 1 << 25;
/// Beyond this, tensor cores are faster where they can take the case.
constexpr int64_t small_multiply_adds = 1 << 21;

struct Params : ConvAddresses {
  int results = 0;
  int channels = 0;
  Divisor filters{};
  int lanes_log2 = 0;
  EpilogueActivation activation{};
};

template <class T, int N>
__global__ void __launch_bounds__(threads) pointwise_gemv(const __grid_constant__ Params p) {
  const int lanes = 1 << p.lanes_log2;
  const auto lane = static_cast<int>(threadIdx.x) & (lanes - 1);
  const auto index = static_cast<int>(global_thread() >> p.lanes_log2);
  // Threads beyond the end repeat the last result, since the shuffles need whole warps.
  const int result = min(index, p.results - 1);
  const int filter = p.filters.remainder(result);
  const T* input = static_cast<const T*>(p.input) + p.filters.divide(result) * p.channels;
  const T* weight = static_cast<const T*>(p.weight) + filter * p.channels;
  const auto term = [](const void* data, int offset) {
    return data != nullptr ? static_cast<float>(static_cast<const T*>(data)[offset]) : 0.F;
  };
  begin_kernel();
  const float added = term(p.bias, filter) + term(p.residual, result);
  float sum = 0;
#pragma unroll 8
  for (int c = lane * N; c < p.channels; c += lanes * N) {
    const Pack<T, N> a = load_pack<N>(input + c);
    const Pack<T, N> b = load_pack<N>(weight + c);
#pragma unroll
    for (int e = 0; e < N; ++e) sum += a[e] * b[e];
  }
  for (int distance = lanes / 2; distance > 0; distance /= 2)
    sum += __shfl_xor_sync(all_lanes, sum, distance);
  if (lane == 0 && index == result)
    static_cast<T*>(p.output)[result] = static_cast<T>(activated(p.activation, sum + added));
}

Support supports(const Case& problem) {
  const ConvShape shape(problem);
  if (shape.transposed || shape.groups != 1 || shape.taps() != 1 ||
      shape.y.stride * shape.x.stride != 1 || shape.y.padding + shape.x.padding != 0) {
    return Support::no("it takes a 1 x 1 convolution without groups, strides or padding");
  }
  const int64_t channels = shape.input.channels;
  if (channels == 0 || shape.output.count() > max_multiply_adds / channels)
    return Support::no("it takes from 1 to 2^25 multiply-adds");
  if (!is_channels_last(problem, 0)) return after_channels_last_copy(problem, 0);
  Support support = with_packed_operands(problem);
  support.reluctant = shape.output.count() * channels > small_multiply_adds;
  return support;
}

Prepared prepare(const Case& problem, const Choice& /*choice*/) {
  const ConvShape shape(problem);
  const DType dtype = problem.inputs[0].dtype;
  const auto width = static_cast<int64_t>(vector_bytes / size_of(dtype));
  const bool in_vectors = shape.input.channels % width == 0;
  const auto loads = static_cast<unsigned>(shape.input.channels / (in_vectors ? width : 1));
  // A lane takes one load while the GPU has room for all threads, and otherwise up to four.
  const bool has_room = shape.output.count() * std::min<int64_t>(loads, warp_size) <=
                        1024 * int64_t{problem.gpu->multiprocessors};
  const unsigned lanes =
      std::bit_ceil(std::min<unsigned>(divide_up(loads, has_room ? 1U : 4U), warp_size));
  return prepared_launch<Params>(
      {.kernel = with_float_type(dtype,
                                 [&]<class T>(T) {
                                   return in_vectors ? pointwise_gemv<T, vector_width<T>>
                                                     : pointwise_gemv<T, 1>;
                                 }),
       .blocks = blocks_for(shape.output.count() * lanes, threads),
       .threads = threads,
       .params = {{},
                  static_cast<int>(shape.output.count()),
                  static_cast<int>(shape.input.channels),
                  Divisor(shape.output.channels),
                  std::countr_zero(lanes),
                  shape.activation}});
}

}  // namespace

void add_gemv_conv_kernel(KernelDefs& defs) {
  add_for_convolutions(
      defs,
      own_kernel<Params>("cuda.conv_gemv", "",
                         {.priority = 35, .supports = supports, .prepare = prepare}),
      false);
}

}  // namespace runner::cuda
