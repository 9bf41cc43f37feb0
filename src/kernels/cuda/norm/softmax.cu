#include "src/base/loop.h"
#include "src/kernels/cuda/primitives/row_reduction.cuh"

// Softmax in three passes over a row: its maximum, its sum, and the output; see row_reduction.cuh.
namespace runner::cuda {
namespace {

struct Params {
  Loop<2> rows;  ///< Over the input and the output.
  int64_t packs = 1;
  int64_t input_stride = 1;  ///< The elements from one pack to the next.
  int64_t output_stride = 1;
  const void* input = nullptr;
  void* output = nullptr;

  void bind(const Arguments& arguments) {
    input = arguments.inputs[0];
    output = arguments.outputs[0];
  }
};

template <class T, int N, int cached>
__global__ void __launch_bounds__(max_row_threads) softmax(const __grid_constant__ Params p) {
  begin_kernel();
  for (int64_t row = first_row(); row < p.rows.count; row += row_step()) {
    const auto at = p.rows.offsets(row);
    const RowFragment<T, N, cached> x(static_cast<const T*>(p.input) + at[0], p.input_stride,
                                      p.packs);
    const float row_max = x.reduce(-INFINITY, Max{}, [](float v) { return v; });
    const auto weight = [&](float v) { return expf(v - row_max); };
    const float scale = 1 / x.reduce(0, Sum{}, weight);
    x.for_each([&](const Pack<T, N>& pack, auto i) {
      Pack<T, N> result;
#pragma unroll
      for (int e = 0; e < N; ++e) result.set(e, weight(pack[e]) * scale);
      store_pack(static_cast<T*>(p.output) + at[1] + i * p.output_stride, result);
    });
  }
}

Launcher<Params> describe(const Case& problem, int64_t threads) {
  const TensorDesc& input = problem.inputs[0];
  const TensorDesc& output = problem.outputs[0];
  const std::size_t axis = reduced_axis(problem).value_or(0);
  const bool in_vectors = axis + 1 == input.rank() && has_vector_rows(input);
  Launcher<Params> launcher;
  launcher.kernel = with_float_type(input.dtype, [&]<class T>(T) {
    constexpr int width = vector_width<T>;
    if (!in_vectors) return &softmax<T, 1, 0>;
    return input.shape[axis] <= threads * max_cached_packs * width
               ? &softmax<T, width, max_cached_packs>
               : &softmax<T, width, 0>;
  });
  launcher.params.rows = axes_loop<2>({&input, &output}, 0, input.rank(), axis);
  if (input.rank() == 0) return launcher;
  const auto width = static_cast<int64_t>(in_vectors ? vector_bytes / size_of(input.dtype) : 1);
  launcher.params.packs = input.shape[axis] / width;
  launcher.params.input_stride = input.strides[axis] * width;
  launcher.params.output_stride = output.strides[axis] * width;
  return launcher;
}

std::vector<Choice> choices(const Case& problem, std::size_t /*most*/) {
  const Params params = describe(problem, warp_size).params;
  return row_thread_choices(*problem.gpu, params.rows.count, params.packs, max_row_threads,
                            min_row_threads);
}

Prepared prepare(const Case& problem, const Choice& choice) {
  Launcher<Params> launcher = describe(problem, number_in(choice, max_row_threads));
  shape_row_grid(launcher, choice, launcher.params.rows.count, max_row_threads, min_row_threads);
  return prepared_launch(launcher);
}

}  // namespace

void add_softmax_kernel(KernelDefs& defs) {
  defs.push_back(own_kernel<Params>("cuda.softmax", ops::Softmax::name,
                                    {.priority = 0,
                                     .supports = any_strides,
                                     .choices = choices,
                                     .prepare = prepare,
                                     .in_place = true}));
}

}  // namespace runner::cuda
