#include "base/loop.h"
#include "kernels/cuda/rows.cuh"

namespace runner::cuda {
namespace {

constexpr int most_threads = 512;

struct Params {
  Loop<1> rows;
  int64_t width = 0;
  float per_width = 0;
  float eps = 0;
  bool constant_weights = false;
  const void* input = nullptr;
  const void* weight = nullptr;
  const void* bias = nullptr;
  void* output = nullptr;

  void bind(const Arguments& arguments) {
    input = arguments.inputs[0];
    weight = arguments.input<void>(1);
    bias = arguments.input<void>(2);
    output = arguments.outputs[0];
  }
};

template <class T, int N, int kept, bool centred>
__global__ void __launch_bounds__(most_threads) norm(const __grid_constant__ Params p) {
  // With a pack for each thread there are few rows, and it pays to have the weights waiting.
  using Weights = RowPart<T, N, kept == 1 ? 1 : 0>;
  const int64_t packs = p.width / N;
  const bool scales = p.weight != nullptr;
  const bool shifts = centred && p.bias != nullptr;
  if (!p.constant_weights) wait_for_previous_kernel();
  const Weights weights(static_cast<const T*>(p.weight), N, scales ? packs : 0);
  const Weights biases(static_cast<const T*>(p.bias), N, shifts ? packs : 0);
  begin_kernel();

  for (int64_t row = first_row(); row < p.rows.count; row += row_step()) {
    const RowPart<T, N, kept> x(static_cast<const T*>(p.input) + p.rows.offsets(row)[0], N, packs);
    T* output = static_cast<T*>(p.output) + row * p.width;
    const float mean = centred ? x.reduce(0, Sum{}, [](float v) { return v; }) * p.per_width : 0;
    const float squares = x.reduce(0, Sum{}, [&](float v) { return (v - mean) * (v - mean); });
    const float scale = rsqrtf(squares * p.per_width + p.eps);
    x.for_each([&](const Pack<T, N>& pack, auto i) {
      const auto weight = scales ? weights.at(i) : Pack<T, N>::filled(1);
      const auto bias = shifts ? biases.at(i) : Pack<T, N>{};
      Pack<T, N> result;
#pragma unroll
      for (int e = 0; e < N; ++e) {
        const float scaled = (pack[e] - mean) * scale * weight[e];
        result.set(e, centred ? scaled + bias[e] : scaled);
      }
      store_pack(output + i * N, result);
    });
  }
}

Support supports(const Case& problem) {
  const NormShape shape(problem);
  for (std::size_t i = 0; i < problem.inputs.size(); ++i) {
    if (!problem.has(i)) continue;
    const TensorDesc& desc = problem.inputs[i];
    const Loop<1> row = axes_loop<1>({&desc}, i == 0 ? shape.first_axis : 0, desc.rank());
    if (row.count > 1 && (row.rank > 1 || row.inner_strides()[0] != 1)) {
      return Support::after_copy_of(i);
    }
  }
  return Support::yes();
}

bool in_vectors(const Case& problem) {
  return std::all_of(problem.inputs.begin(), problem.inputs.end(), [](const Case::Input& input) {
    return !input.given || has_vector_rows(input);
  });
}

std::vector<Choice> choices(const Case& problem, std::size_t /*most*/) {
  const TensorDesc& input = problem.inputs[0];
  const int64_t width = NormShape(problem).width;
  const auto per_pack =
      static_cast<int64_t>(in_vectors(problem) ? vector_bytes / size_of(input.dtype) : 1);
  return row_thread_choices(*problem.gpu, input.numel() / width, width / per_pack, most_threads);
}

template <class T, int N, int kept>
auto kernel_for(bool centred) {
  return centred ? &norm<T, N, kept, true> : &norm<T, N, kept, false>;
}

Prepared prepare(const Case& problem, const Choice& choice) {
  const NormShape shape(problem);
  const TensorDesc& input = problem.inputs[0];
  Launcher<Params> launcher;
  launcher.params = {
      axes_loop<1>({&input}, 0, shape.first_axis), shape.width, 1 / static_cast<float>(shape.width),
      shape.eps,
      std::all_of(problem.inputs.begin() + 1, problem.inputs.end(),
                  [](const Case::Input& own) { return !own.given || own.constant; })};
  shape_row_grid(launcher, choice, launcher.params.rows.count, most_threads);
  launcher.kernel = with_float_type(input.dtype, [&]<class T>(T) {
    constexpr int width = vector_width<T>;
    if (!in_vectors(problem)) return kernel_for<T, 1, 0>(shape.centred);
    const int64_t each = divide_up<int64_t>(shape.width / width, launcher.threads.x);
    return each == 1           ? kernel_for<T, width, 1>(shape.centred)
           : each <= most_kept ? kernel_for<T, width, most_kept>(shape.centred)
                               : kernel_for<T, width, 0>(shape.centred);
  });
  return prepared_launch(launcher);
}

}  // namespace

void add_norm_kernels(KernelDefs& defs) {
  for (const auto op : {ops::RmsNorm::name, ops::LayerNorm::name}) {
    defs.push_back(own_kernel<Params>("cuda.norm", op,
                                      {.priority = 0,
                                       .supports = supports,
                                       .choices = choices,
                                       .prepare = prepare,
                                       .in_place = true}));
  }
}

}  // namespace runner::cuda
