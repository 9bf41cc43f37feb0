#include <cstring>

#include "src/base/loop.h"
#include "src/kernels/common/standalone_math.h"
#include "src/kernels/cuda/elementwise/transposed_operands.h"
#include "src/kernels/cuda/primitives/any_dtype.cuh"
#include "src/kernels/cuda/primitives/launch.cuh"
#include "src/kernels/cuda/primitives/vector_copy.cuh"

// Unary and binary elementwise ops: a vectorised kernel, and a fallback for any strides and dtypes.
namespace runner::cuda {
namespace {

constexpr int threads = 256;
/// Elements per thread of the vectorised kernel: one vector of 16-bit elements, or two of f32.
constexpr int width = 8;

struct Params {
  /// Over the output and the two operands. In the vectorised kernel, the inner axis counts packs.
  Loop<3> loop;
  /// In the vectorised kernel, how many elements the very last pack holds.
  int tail = width;
  bool binary = false;
  DType dtypes[3]{};
  std::size_t operands[2]{};
  alignas(8) char function[16]{};
  void* output = nullptr;
  const void* inputs[2]{};
  FaultSink fault{};

  void bind(const Arguments& arguments) {
    fault = arguments.fault;
    output = arguments.outputs[0];
    for (int i = 0; i < 2; ++i) inputs[i] = arguments.inputs[operands[i]];
  }

  template <class Function>
  [[nodiscard]] __device__ const Function& function_as() const {
    return *reinterpret_cast<const Function*>(function);
  }
};

template <class Function, class Number>
__global__ void strided_elementwise(const __grid_constant__ Params p) {
  begin_kernel();
  for (int64_t i = global_thread(); i < p.loop.count; i += grid_threads()) {
    const auto at = p.loop.offsets(i);
    const auto a = load_any<Number>(p.inputs[0], p.dtypes[1], at[1]);
    const auto b = p.binary ? load_any<Number>(p.inputs[1], p.dtypes[2], at[2]) : a;
    if constexpr (math::CanFault<Function, Number>) {
      if (Function::is_fault(a, b)) report_once(p.fault, Function::reported(a, b));
    }
    store_any(p.output, p.dtypes[0], at[0], p.function_as<Function>()(a, b));
  }
}

/// Each operand is either aligned packs of `In`, or of any dtype and broadcast along the inner
/// axis.
template <class Function, class In, class Out>
__global__ void __launch_bounds__(threads)
    vectorized_elementwise(const __grid_constant__ Params p) {
  const int64_t index = global_thread();
  const auto at = p.loop.offsets(index);
  begin_kernel();
  if (index >= p.loop.count) return;
  const Function& function = p.function_as<Function>();
  const bool packed[2] = {p.loop.strides[p.loop.rank - 1][1] != 0,
                          p.binary && p.loop.strides[p.loop.rank - 1][2] != 0};
  const In* rows[2] = {static_cast<const In*>(p.inputs[0]) + at[1],
                       static_cast<const In*>(p.inputs[1]) + at[2]};
  Out* output = static_cast<Out*>(p.output) + at[0];
  const bool whole = index + 1 < p.loop.count || p.tail == width;

  Pack<In, width> packs[2]{};
  float single[2]{};
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    if (packed[i] && whole) packs[i] = load_pack<width>(rows[i]);
    if (!packed[i] && (i == 0 || p.binary)) {
      single[i] = load_any<float>(p.inputs[i], p.dtypes[i + 1], at[i + 1]);
    }
  }
  if (!whole) {
#pragma unroll 1
    for (int e = 0; e < p.tail; ++e) {
      output[e] =
          static_cast<Out>(function(packed[0] ? static_cast<float>(rows[0][e]) : single[0],
                                    packed[1] ? static_cast<float>(rows[1][e]) : single[1]));
    }
    return;
  }
  Pack<Out, width> result;
#pragma unroll
  for (int e = 0; e < width; ++e) {
    result.set(e,
               function(packed[0] ? packs[0][e] : single[0], packed[1] ? packs[1][e] : single[1]));
  }
  store_pack(output, result);
}

bool is_arithmetic_float(DType dtype) { return is_floating(dtype) && dtype != DType::f8e4m3; }

/// The operands' common dtype, if the vectorised kernel can take this layout.
std::optional<DType> packed_dtype(const Params& params,
                                  const std::array<const TensorDesc*, 3>& descs) {
  const Loop<3>& loop = params.loop;
  if (loop.inner_strides()[0] != 1 || (loop.rank > 1 && loop.inner_size() % width != 0) ||
      loop.count / (width * threads) >= INT32_MAX) {
    return std::nullopt;
  }
  std::optional<DType> dtype;
  for (std::size_t t = 0; t < 3; ++t) {
    if (loop.inner_strides()[t] == 0) continue;
    const TensorDesc& desc = *descs[t];
    const bool packs = is_arithmetic_float(desc.dtype) || (t == 0 && desc.dtype == DType::boolean);
    if (loop.inner_strides()[t] != 1 || desc.alignment < vector_bytes || !packs ||
        (t > 0 && dtype.value_or(desc.dtype) != desc.dtype)) {
      return std::nullopt;
    }
    for (int axis = 0; axis + 1 < loop.rank; ++axis) {
      if (loop.strides[axis][t] * size_of(desc.dtype) % vector_bytes != 0) return std::nullopt;
    }
    if (t > 0) dtype = desc.dtype;
  }
  return dtype.value_or(descs[0]->dtype);
}

/// The vectorised instance, or null. Only copies, casts and comparisons have one that changes the
/// dtype.
template <class Function>
void (*packed_kernel(DType in, DType out))(Params) {
  constexpr bool compares = std::is_same_v<Function, math::Comparison>;
  if (!is_arithmetic_float(in) || compares != (out == DType::boolean)) return nullptr;
  return with_float_type(in, [&]<class In>(In) -> void (*)(Params) {
    if constexpr (std::is_same_v<Function, math::Identity>) {
      return with_float_type(
          out, []<class Out>(Out) { return &vectorized_elementwise<Function, In, Out>; });
    } else if constexpr (compares) {
      return &vectorized_elementwise<Function, In, bool>;
    } else {
      return in == out ? &vectorized_elementwise<Function, In, In> : nullptr;
    }
  });
}

Support supports(const Case& problem) {
  const auto [a, b] = math::operands_of(problem);
  return a == b ? Support::yes() : untransposed_operand(problem).value_or(Support::yes());
}

template <class Function>
Prepared prepare(const Case& problem, const Function& function) {
  const auto [a, b] = math::operands_of(problem);
  const std::array<const TensorDesc*, 3> descs{problem.outputs.data(), &problem.inputs[a],
                                               &problem.inputs[b]};
  Launcher<Params> launcher{
      .threads = threads,
      .params = {.loop = broadcast_loop<3>(descs),
                 .binary = a != b,
                 .dtypes = {descs[0]->dtype, descs[1]->dtype, descs[2]->dtype},
                 .operands = {a, b}}};
  Params& params = launcher.params;
  static_assert(sizeof function <= sizeof params.function);
  std::memcpy(params.function, &function, std::is_empty_v<Function> ? 0 : sizeof function);

  if (const auto dtype = packed_dtype(params, descs)) {
    launcher.kernel = packed_kernel<Function>(*dtype, descs[0]->dtype);
  }
  if (launcher.kernel != nullptr) {
    params.tail = static_cast<int>((params.loop.inner_size() + width - 1) % width) + 1;
    params.loop.widen_inner(width);
  } else {
    launcher.kernel = strided_elementwise<Function, float>;
    if constexpr (math::TakesIntegers<Function>) {
      if (math::is_all_integers(problem)) launcher.kernel = strided_elementwise<Function, int64_t>;
    }
  }
  launcher.blocks = blocks_for(params.loop.count, threads);
  return prepared_launch(launcher);
}

}  // namespace

void add_elementwise_kernels(KernelDefs& defs) {
  const auto add = [&](std::string_view op, auto pick) {
    const auto prepare_op = [pick](const Case& problem, const Choice&) {
      return pick(problem, [&](auto function) { return prepare(problem, function); });
    };
    defs.push_back(own_kernel<Params>("cuda.elementwise", op,
                                      {.priority = 0,
                                       .supports = supports,
                                       .prepare = prepare_op,
                                       .describe_fault = math::describe_elementwise_fault,
                                       .in_place = true}));
  };
  math::for_all_elementwise_ops(add);
  add(ops::Gated::name,
      [](const Case& problem, const auto& use) { return math::with_gate(problem, use); });
}

}  // namespace runner::cuda
