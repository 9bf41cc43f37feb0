#include "src/base/loop.h"
#include "src/kernels/cuda/primitives/non_finite.cuh"
#include "src/kernels/cuda/primitives/row_reduction.cuh"
#include "src/ops/fused/linear.h"

// cuda.norm: rms_norm and layer_norm, optionally fused with a preceding residual add.
//
// A block of up to 512 threads takes one row, or several if a warp or less is enough for each. Each
// thread caches up to four 16-byte packs in registers, and longer or unaligned rows are reloaded in
// each pass. The passes are the mean (for layer_norm), the variance, and the output. Each reduction
// is warp shuffles, and then one exchange through shared memory if the row has several warps.
namespace runner::cuda {
namespace {

constexpr int max_threads = 512;
constexpr std::size_t addend_input = 3;

struct Params {
  Loop<2> rows;  ///< Over the input and the addend.
  int64_t width = 0;
  float inverse_width = 0;
  float eps = 0;
  bool constant_weights = false;
  bool launches_next_early = false;  ///< Release the next kernel before the previous one has ended.
  const void* input = nullptr;
  const void* weight = nullptr;
  const void* bias = nullptr;
  const void* addend = nullptr;
  void* output = nullptr;
  void* sum = nullptr;
  std::uint32_t* non_finite = nullptr;

  void bind(const Arguments& arguments) {
    input = arguments.inputs[0];
    weight = arguments.input<void>(1);
    bias = arguments.input<void>(2);
    addend = arguments.input<void>(addend_input);
    output = arguments.outputs[0];
    non_finite = arguments.non_finite;
    if (arguments.outputs.size() > 1) sum = arguments.outputs[1];
  }
};

template <class T, int N, int cached, bool centred>
__global__ void __launch_bounds__(max_threads) norm(const __grid_constant__ Params p) {
  // One pack per thread is chosen for few rows, where it pays to preload the weights.
  using Weights = RowFragment<T, N, cached == 1 ? 1 : 0>;
  const int64_t packs = p.width / N;
  const bool scales = p.weight != nullptr;
  const bool shifts = centred && p.bias != nullptr;
  if (!p.constant_weights) wait_for_previous_kernel();
  const Weights weights(static_cast<const T*>(p.weight), N, scales ? packs : 0);
  const Weights biases(static_cast<const T*>(p.bias), N, shifts ? packs : 0);
  if (p.launches_next_early) allow_next_kernel();
  begin_kernel();

  for (int64_t row = first_row(); row < p.rows.count; row += row_step()) {
    const auto at = p.rows.offsets(row);
    RowFragment<T, N, cached> x(static_cast<const T*>(p.input) + at[0], N, packs);
    if constexpr (cached > 0) {
      if (p.addend != nullptr)
        x.update(decltype(x){static_cast<const T*>(p.addend) + at[1], N, packs}, Sum{});
      if (p.sum != nullptr) {
        x.for_each([&](const Pack<T, N>& pack, int i) {
          store_pack(static_cast<T*>(p.sum) + row * p.width + i * N, pack);
        });
      }
    }
    T* output = static_cast<T*>(p.output) + row * p.width;
    const float mean =
        centred ? x.reduce(0, Sum{}, [](float v) { return v; }) * p.inverse_width : 0;
    const float squares = x.reduce(0, Sum{}, [&](float v) { return (v - mean) * (v - mean); });
    const float scale = rsqrtf(squares * p.inverse_width + p.eps);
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
      // A sum that is not finite spoils its row of the result too.
      mark_non_finite(result, p.non_finite);
    });
  }
}

bool in_vectors(const Case& problem) {
  return std::all_of(problem.inputs.begin(), problem.inputs.end(), [](const Case::Input& input) {
    return !input.given || has_vector_rows(input);
  });
}

/// The addend with the input's shape, or the input if there is none.
TensorDesc addend_of(const Case& problem) {
  TensorDesc desc = problem.inputs[0];
  for (std::size_t axis = 0; problem.has(addend_input) && axis < desc.rank(); ++axis) {
    desc.strides[axis] = broadcast_stride(problem.inputs[addend_input], axis, desc.rank());
  }
  return desc;
}

bool has_gaps(const TensorDesc& desc, std::size_t first_axis) {
  const Loop<1> row = axes_loop<1>({&desc}, first_axis, desc.rank());
  return row.count > 1 && (row.rank > 1 || row.inner_strides()[0] != 1);
}

Support supports(const Case& problem) {
  const NormShape shape(problem);
  if (problem.has(addend_input)) {
    const auto bytes = static_cast<int64_t>(shape.width * size_of(problem.inputs[0].dtype));
    if (!in_vectors(problem) || bytes > max_threads * max_cached_packs * vector_bytes ||
        has_gaps(problem.inputs[0], shape.first_axis) ||
        has_gaps(addend_of(problem), shape.first_axis)) {
      return Support::no("it adds only rows of aligned vectors that fit in its registers");
    }
  }
  for (std::size_t i = 0; i < addend_input; ++i) {
    if (problem.has(i) && has_gaps(problem.inputs[i], i == 0 ? shape.first_axis : 0))
      return Support::after_copy_of(i);
  }
  return Support::yes();
}

std::vector<Choice> choices(const Case& problem, std::size_t /*most*/) {
  const TensorDesc& input = problem.inputs[0];
  const int64_t width = NormShape(problem).width;
  const auto per_pack =
      static_cast<int64_t>(in_vectors(problem) ? vector_bytes / size_of(input.dtype) : 1);
  return row_thread_choices(*problem.gpu, input.numel() / width, width / per_pack, max_threads,
                            min_row_threads);
}

template <class T, int N, int cached>
auto kernel_for(bool centred) {
  return centred ? &norm<T, N, cached, true> : &norm<T, N, cached, false>;
}

Prepared prepare(const Case& problem, const Choice& choice) {
  const NormShape shape(problem);
  const TensorDesc& input = problem.inputs[0];
  Launcher<Params> launcher;
  const TensorDesc addend = addend_of(problem);
  const auto is_constant = [&](std::size_t i) {
    return !problem.has(i) || problem.inputs[i].constant;
  };
  launcher.params = {axes_loop<2>({&input, &addend}, 0, shape.first_axis), shape.width,
                     1 / static_cast<float>(shape.width), shape.eps,
                     is_constant(1) && is_constant(2)};
  shape_row_grid(launcher, choice, launcher.params.rows.count, max_threads, min_row_threads);
  // The fewest rows hand over late if they go on to cuda.matvec, which is slower as a third kernel
  // on the GPU. That kernel would have taken in an rms_norm in bf16.
  const int64_t rows = launcher.params.rows.count;
  const bool feeds_matvec =
      rows <= max_matvec_rows && (shape.centred || input.dtype != DType::bf16);
  const Handover handover(*problem.gpu, rows);
  launcher.params.launches_next_early = handover.is_early && !feeds_matvec;
  launcher.prefers_shared = launcher.params.launches_next_early && handover.takes_most_sms;
  launcher.kernel = with_float_type(input.dtype, [&]<class T>(T) {
    constexpr int width = vector_width<T>;
    if (!in_vectors(problem)) return kernel_for<T, 1, 0>(shape.centred);
    const int64_t each = divide_up<int64_t>(shape.width / width, launcher.threads.x);
    if (each > max_cached_packs && problem.has(addend_input)) {
      fail(Code::unsupported, "{} are too few", choice.name);
    }
    return each == 1                  ? kernel_for<T, width, 1>(shape.centred)
           : each <= max_cached_packs ? kernel_for<T, width, max_cached_packs>(shape.centred)
                                      : kernel_for<T, width, 0>(shape.centred);
  });
  return prepared_launch(launcher);
}

}  // namespace

void add_norm_kernels(KernelDefs& defs) {
  for (const auto op :
       {ops::RmsNorm::name, ops::LayerNorm::name, ops::AddRmsNorm::name, ops::AddLayerNorm::name}) {
    defs.push_back(own_kernel<Params>("cuda.norm", op,
                                      {.priority = 0,
                                       .supports = supports,
                                       .choices = choices,
                                       .prepare = prepare,
                                       .in_place = true,
                                       .marks_non_finite = true}));
  }
}

}  // namespace runner::cuda
