#include "src/base/loop.h"
#include "src/kernels/cuda/primitives/launch.cuh"

namespace runner::cuda {
namespace {

constexpr int threads = 128;
constexpr int max_pairs = 256;

/// A thread rotates N adjacent pairs of one token in several heads, which share the angles.
struct Params {
  /// For each thread: offsets in the input, output and positions, then its first pair and first
  /// head.
  Loop<5> loop{};
  int64_t heads = 0;
  int heads_each = 1;
  int64_t input_head_stride = 0;
  int64_t output_head_stride = 0;
  int64_t second_pack = 0;  ///< How far a thread's second pack lies from its first.
  bool interleaved = false;
  std::uint64_t frequencies[max_pairs]{};
  const void* input = nullptr;
  void* output = nullptr;
  Indices positions{};

  void bind(const Arguments& arguments) {
    input = arguments.inputs[0];
    output = arguments.outputs[0];
    positions = indices(arguments, 1);
  }
};

template <class T, int N>
__global__ void __launch_bounds__(threads) rope(const __grid_constant__ Params p) {
  const int64_t index = min(global_thread(), p.loop.count - 1);
  const auto at = p.loop.offsets(index);
  std::uint64_t frequencies[N];
#pragma unroll
  for (int i = 0; i < N; ++i) frequencies[i] = p.frequencies[at[3] + i];
  begin_kernel();
  if (global_thread() != index) return;

  const int64_t position = p.positions.data != nullptr ? p.positions[at[2]] : at[2];
  const T* input = static_cast<const T*>(p.input) + at[0];
  T* output = static_cast<T*>(p.output) + at[1];
  Pack<T, N> x[2] = {load_pack<N>(input), load_pack<N>(input + p.second_pack)};
  float cos[N];
  float sin[N];
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const auto angle = static_cast<std::int32_t>((frequencies[i] * position) >> 32U);
    sincospif(static_cast<float>(angle) * 0x1p-31F, &sin[i], &cos[i]);
  }
  for (int64_t left = min(static_cast<int64_t>(p.heads_each), p.heads - at[4]); left > 0; --left) {
    Pack<T, N> y[2];
    const auto rotate = [&](int i, int a, int b) {
      y[a / N].set(a % N, x[a / N][a % N] * cos[i] - x[b / N][b % N] * sin[i]);
      y[b / N].set(b % N, x[b / N][b % N] * cos[i] + x[a / N][a % N] * sin[i]);
    };
    if (p.interleaved) {
#pragma unroll
      for (int i = 0; i < N; ++i) rotate(i, 2 * i, 2 * i + 1);
    } else {
#pragma unroll
      for (int i = 0; i < N; ++i) rotate(i, i, i + N);
    }
    input += p.input_head_stride;
    if (left > 1) {
      x[0] = load_pack<N>(input);
      x[1] = load_pack<N>(input + p.second_pack);
    }
    store_pack(output, y[0]);
    store_pack(output + p.second_pack, y[1]);
    output += p.output_head_stride;
  }
}

Support supports(const Case& problem) {
  const TensorDesc& input = problem.inputs[0];
  if (input.shape[3] > 2 * max_pairs) {
    return Support::no(text("it takes head sizes up to {}", 2 * max_pairs));
  }
  return input.strides[3] == 1 ? Support::yes() : Support::after_copy_of(0);
}

std::vector<Choice> choices(const Case& problem, std::size_t /*most*/) {
  constexpr int64_t fills_the_gpu = 1 << 21;
  return numbered_choices("heads", problem.inputs[0].numel() < fills_the_gpu ? 1 : 4, {1, 4});
}

Prepared prepare(const Case& problem, const Choice& choice) {
  const auto op = problem.op.as<ops::Rope>();
  const TensorDesc& in = problem.inputs[0];
  const TensorDesc& out = problem.outputs[0];
  const int64_t pairs = in.shape[3] / 2;
  const auto vector = static_cast<int64_t>(vector_bytes / size_of(in.dtype));
  const int64_t width = has_vector_rows(in) && pairs % vector == 0 ? vector : 1;
  const int each = number_in(choice, INT16_MAX);
  Launcher<Params> launcher{.threads = threads,
                            .params = {.heads = in.shape[1],
                                       .heads_each = each,
                                       .input_head_stride = in.strides[1],
                                       .output_head_stride = out.strides[1],
                                       .second_pack = op.interleaved ? width : pairs,
                                       .interleaved = op.interleaved}};
  const std::vector<std::uint64_t> frequencies = rope_frequencies(op, in.shape[3]);
  std::copy(frequencies.begin(), frequencies.end(), launcher.params.frequencies);

  // Without a positions input, the offset into it is the token's index, and serves as the position.
  const auto [item_stride, token_stride] =
      problem.has(1) ? position_strides(problem.inputs[1]) : std::pair<int64_t, int64_t>(0, 1);
  const int64_t step = op.interleaved ? 2 * width : width;
  Loop<5>& loop = launcher.params.loop;
  loop.push(in.shape[0], {in.strides[0], out.strides[0], item_stride, 0, 0});
  loop.push(in.shape[2], {in.strides[2], out.strides[2], token_stride, 0, 0});
  loop.push(divide_up<int64_t>(in.shape[1], each),
            {in.strides[1] * each, out.strides[1] * each, 0, 0, each});
  loop.push(pairs / width, {step, step, 0, width, 0});
  launcher.blocks = blocks_for(loop.count, threads);
  launcher.kernel = with_float_type(
      in.dtype, [&]<class T>(T) { return width > 1 ? &rope<T, vector_width<T>> : &rope<T, 1>; });
  return prepared_launch(launcher);
}

}  // namespace

void add_rope_kernel(KernelDefs& defs) {
  defs.push_back(own_kernel<Params>(
      "cuda.rope", ops::Rope::name,
      {.priority = 0, .supports = supports, .choices = choices, .prepare = prepare}));
}

}  // namespace runner::cuda
