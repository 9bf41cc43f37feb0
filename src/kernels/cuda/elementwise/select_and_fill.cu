#include "src/kernels/common/addressing.h"
#include "src/kernels/cuda/primitives/any_dtype.cuh"
#include "src/kernels/cuda/primitives/launch.cuh"

// The ops that select or generate each output element: where, clamp, full and arange.
namespace runner::cuda {
namespace {

constexpr int threads = 256;
constexpr int width = 8;

struct TernaryParams {
  Ternary select;  ///< In `select_packs`, the inner axis of its loop counts packs.
  DType dtypes[4]{};
  bool packed[3]{};  ///< Whether an operand is aligned packs of the output's type.
  int64_t steps[3]{};
  void* output = nullptr;
  const void* inputs[3]{};

  void bind(const Arguments& arguments) {
    output = arguments.outputs[0];
    for (int i = 0; i < 3; ++i) inputs[i] = arguments.inputs[select.operands.at(i)];
  }
};

template <class Number>
__global__ void select_one(const __grid_constant__ TernaryParams p) {
  begin_kernel();
  for (int64_t i = global_thread(); i < p.select.loop.count; i += grid_threads()) {
    const auto at = p.select.loop.offsets(i);
    const auto operand = [&](int which) {
      return load_any<Number>(p.inputs[which], p.dtypes[which + 1], at[which + 1]);
    };
    store_any(p.output, p.dtypes[0], at[0], p.select(operand(0), operand(1), operand(2)));
  }
}

template <class T>
__global__ void __launch_bounds__(threads) select_packs(const __grid_constant__ TernaryParams p) {
  begin_kernel();
  for (int64_t i = global_thread(); i < p.select.loop.count; i += grid_threads()) {
    const auto at = p.select.loop.offsets(i);
    float values[3][width];
#pragma unroll
    for (int which = 0; which < 3; ++which) {
      const void* input = p.inputs[which];
      const DType dtype = p.dtypes[which + 1];
      const int64_t first = at[which + 1];
      const auto pack = p.packed[which] ? load_pack<width>(static_cast<const T*>(input) + first)
                                        : Pack<T, width>{};
      const float single = p.steps[which] == 0 ? load_any<float>(input, dtype, first) : 0;
#pragma unroll
      for (int e = 0; e < width; ++e) {
        values[which][e] =
            p.packed[which] ? pack[e]
            : p.steps[which] == 0
                ? single
                : static_cast<const std::uint8_t*>(input)[first + e * p.steps[which]] != 0;
      }
    }
    Pack<T, width> result;
#pragma unroll
    for (int e = 0; e < width; ++e)
      result.set(e, p.select(values[0][e], values[1][e], values[2][e]));
    store_pack(static_cast<T*>(p.output) + at[0], result);
  }
}

Prepared prepare_ternary(const Case& problem, const Choice& /*choice*/) {
  TernaryParams params{Ternary(problem)};
  Loop<4>& loop = params.select.loop;
  const TensorDesc& output = problem.outputs[0];
  const auto in_packs = [&](const TensorDesc& desc, std::size_t t) {
    return desc.dtype == output.dtype && desc.alignment >= vector_bytes &&
           loop.inner_strides()[t] == 1 &&
           std::all_of(loop.strides.begin(), loop.strides.begin() + loop.rank - 1,
                       [&](const auto& steps) { return steps[t] % width == 0; });
  };
  params.dtypes[0] = output.dtype;
  // For `select_packs`, each operand must be packs, broadcast along the inner axis, or bool.
  bool fast = is_floating(output.dtype) && loop.inner_size() % width == 0 && in_packs(output, 0);
  for (std::size_t i = 0; i < 3; ++i) {
    const TensorDesc& desc = problem.inputs[params.select.operands.at(i)];
    params.dtypes[i + 1] = desc.dtype;
    params.packed[i] = in_packs(desc, i + 1);
    params.steps[i] = loop.inner_strides()[i + 1];
    fast = fast && (params.packed[i] || params.steps[i] == 0 || desc.dtype == DType::boolean);
  }
  auto kernel = is_floating(output.dtype) ? &select_one<float> : &select_one<int64_t>;
  if (fast) {
    kernel = with_float_type(output.dtype, []<class T>(T) { return &select_packs<T>; });
    loop.widen_inner(width);
  }
  return prepared_launch<TernaryParams>(
      {kernel, blocks_for(loop.count, threads), threads, 0, params});
}

struct ProgressionParams {
  Progression values;
  int64_t count = 0;
  DType dtype{};
  void* output = nullptr;

  void bind(const Arguments& arguments) { output = arguments.outputs[0]; }
};

__global__ void progression(const __grid_constant__ ProgressionParams p) {
  begin_kernel();
  for (int64_t i = global_thread(); i < p.count; i += grid_threads()) {
    if (is_floating(p.dtype)) {
      store_any(p.output, p.dtype, i,
                p.values.is_real ? p.values.real : static_cast<float>(p.values.at(i)));
    } else {
      store_any(p.output, p.dtype, i, p.values.at(i));
    }
  }
}

Prepared prepare_progression(const Case& problem, const Choice& /*choice*/) {
  const TensorDesc& output = problem.outputs[0];
  return prepared_launch<ProgressionParams>({progression,
                                             blocks_for(output.numel(), int64_t{4} * threads),
                                             threads,
                                             0,
                                             {Progression(problem), output.numel(), output.dtype}});
}

}  // namespace

void add_selection_kernels(KernelDefs& defs) {
  for (const auto op : {ops::Where::name, ops::Clamp::name}) {
    defs.push_back(own_kernel<TernaryParams>(
        "cuda.select", op,
        {.priority = 0, .supports = any_strides, .prepare = prepare_ternary, .in_place = true}));
  }
  for (const auto op : {ops::Full::name, ops::Arange::name}) {
    defs.push_back(own_kernel<ProgressionParams>(
        "cuda.progression", op,
        {.priority = 0, .supports = any_strides, .prepare = prepare_progression}));
  }
}

}  // namespace runner::cuda
