// Rotary embedding from cosine and sine tables. A thread rotates N pairs of one row, which it reads
// and writes as two vectors, or else copies one vector of the elements that are not rotated.
#include "src/kernels/common/rotary.h"
#include "src/kernels/cuda/primitives/launch.cuh"

namespace runner::cuda {
namespace {

constexpr int threads = 128;

struct Params {
  /// For each thread: its row in the input, cosines, sines and output, and its offset in that row.
  Loop<5> loop{};
  int64_t pairs = 0;
  bool interleaved = false;
  bool shares_entries = false;
  const void* input = nullptr;
  const void* cos = nullptr;
  const void* sin = nullptr;
  void* output = nullptr;

  void bind(const Arguments& arguments) {
    input = arguments.inputs[0];
    cos = arguments.inputs[1];
    sin = arguments.inputs[2];
    output = arguments.outputs[0];
  }
};

template <class T, class Table, int N>
__global__ void __launch_bounds__(threads) rotary(const __grid_constant__ Params p) {
  begin_kernel();
  for (int64_t index = global_thread(); index < p.loop.count; index += grid_threads()) {
    const auto at = p.loop.offsets(index);
    const T* input = static_cast<const T*>(p.input) + at[0];
    T* output = static_cast<T*>(p.output) + at[3];
    const int64_t pair = at[4];
    if (pair >= p.pairs) {
      store_pack(output + p.pairs + pair, load_pack<N>(input + p.pairs + pair));
      continue;
    }
    const int64_t first = p.interleaved ? 2 * pair : pair;
    const int64_t second = first + (p.interleaved ? N : p.pairs);
    const Pack<T, N> x[2] = {load_pack<N>(input + first), load_pack<N>(input + second)};
    const auto load_table = [&](const void* table, int64_t row, Pack<Table, N>(&packs)[2]) {
      const Table* entries = static_cast<const Table*>(table) + row;
      packs[0] = load_pack<N>(entries + (p.shares_entries ? pair : first));
      packs[1] = p.shares_entries ? packs[0] : load_pack<N>(entries + second);
    };
    Pack<Table, N> cos[2];
    Pack<Table, N> sin[2];
    load_table(p.cos, at[1], cos);
    load_table(p.sin, at[2], sin);

    Pack<T, N> y[2];
    // Rotates elements a and b of the two vectors, with the table entries i and j.
    const auto rotate = [&](int a, int b, int i, int j) {
      const float u = x[a / N][a % N];
      const float v = x[b / N][b % N];
      y[a / N].set(a % N, u * cos[i / N][i % N] - v * sin[i / N][i % N]);
      y[b / N].set(b % N, v * cos[j / N][j % N] + u * sin[j / N][j % N]);
    };
    if (!p.interleaved) {
#pragma unroll
      for (int i = 0; i < N; ++i) rotate(i, i + N, i, i + N);
    } else if (p.shares_entries) {
#pragma unroll
      for (int i = 0; i < N; ++i) rotate(2 * i, 2 * i + 1, i, i);
    } else {
#pragma unroll
      for (int i = 0; i < N; ++i) rotate(2 * i, 2 * i + 1, 2 * i, 2 * i + 1);
    }
    store_pack(output + first, y[0]);
    store_pack(output + second, y[1]);
  }
}

Support supports(const Case& problem) {
  for (std::size_t i = 0; i < 3; ++i) {
    const TensorDesc& input = problem.inputs[i];
    if (input.strides.back() != 1 && input.shape.back() != 1) return Support::after_copy_of(i);
  }
  return Support::yes();
}

Prepared prepare(const Case& problem, const Choice& /*choice*/) {
  const RotaryShape shape(problem);
  const DType dtype = problem.inputs[0].dtype;
  const auto vector = static_cast<int64_t>(vector_bytes / size_of(dtype));
  const bool in_vectors =
      shape.pairs % vector == 0 && has_vector_rows(problem.outputs[0]) &&
      std::all_of(problem.inputs.begin(), problem.inputs.end(), has_vector_rows);
  const int64_t width = in_vectors ? vector : 1;
  Launcher<Params> launcher{.threads = threads,
                            .params = {.pairs = shape.pairs,
                                       .interleaved = shape.interleaved,
                                       .shares_entries = shape.shares_entries}};
  Loop<5>& loop = launcher.params.loop;
  for (int axis = 0; axis < shape.rows.rank; ++axis) {
    const auto [input, cos, sin, output] = shape.rows.strides[axis];
    loop.push(shape.rows.sizes[axis], {input, cos, sin, output, 0});
  }
  loop.push((shape.size - shape.pairs) / width, {0, 0, 0, 0, width});
  launcher.blocks = blocks_for(loop.count, threads);
  launcher.kernel = with_float_type(dtype, [&]<class T>(T) {
    if (problem.inputs[1].dtype == dtype) {
      return in_vectors ? &rotary<T, T, vector_width<T>> : &rotary<T, T, 1>;
    }
    return in_vectors ? &rotary<T, float, vector_width<T>> : &rotary<T, float, 1>;
  });
  return prepared_launch(launcher);
}

}  // namespace

void add_rotary_kernel(KernelDefs& defs) {
  defs.push_back(own_kernel<Params>("cuda.rotary_embedding", ops::RotaryEmbedding::name,
                                    {.priority = 0, .supports = supports, .prepare = prepare}));
}

}  // namespace runner::cuda
