#pragma once

#include <numeric>
#include <utility>

#include "src/kernels/cuda/gemm/epilogue.cuh"
#include "src/kernels/cuda/gemm/sm90/selection.h"
#include "src/kernels/cuda/primitives/tma.cuh"
#include "src/kernels/cuda/primitives/wgmma.cuh"
#include "src/kernels/cuda/quant/quantize.cuh"
#include "src/kernels/kernel_defs.h"

// What the split-K and the persistent GEMM share: their operands, pipeline and host-side checks.
// With fp8 weights, a small kernel first rounds the input to fp8 in the scratch, after any
// rms_norm. The main loop is then the same on half as many bytes, and the epilogue applies both
// scales.
namespace runner::cuda::sm90 {

/// A K step is one row of a TMA box.
inline constexpr int tile_k = tma_box_width;
inline constexpr int row_bytes = 2 * tile_k;
inline constexpr int max_stages = 16;

/// The block's StageBarriers, in static shared memory, by an address that stays in one register.
class StaticBarriers {
 public:
  __device__ StaticBarriers() {
    __shared__ StageBarriers<max_stages> barriers;
    // The asm hides the address from the compiler, which would otherwise recompute it at each use.
    asm volatile("mov.u32 %0, %1;" : "=r"(first_) : "r"(shared_address(&barriers)));
  }

  [[nodiscard]] __device__ Mbarrier& full(int stage) const {
    return *shared_pointer<Mbarrier>(first_ + 8 * stage);
  }
  [[nodiscard]] __device__ Mbarrier& empty(int stage) const { return full(max_stages + stage); }

 private:
  unsigned first_;
};

using Pipeline = TmaPipeline<StaticBarriers>;

/// One thread calls this, before a barrier. The input and the weight each have a producer.
__device__ inline void init_pipeline(const Pipeline& pipeline, int stages, int consumers) {
  for (int stage = 0; stage < stages; ++stage) pipeline.init(stage, 2, consumers);
  fence_mbarrier_init();
}

/// The first address in the block's dynamic shared memory that is aligned for a swizzled tile.
__device__ inline unsigned first_tile(const void* shared) {
  return (shared_address(shared) + swizzle_bytes - 1) & ~(swizzle_bytes - 1U);
}

template <class T, bool fp8, int count>
__device__ void multiply(float (&acc)[count], std::uint64_t a, std::uint64_t b, bool accumulate) {
  if constexpr (fp8) {
    wgmma_fp8(acc, a, b, accumulate);
  } else {
    wgmma<T>(acc, a, b, accumulate);
  }
}

/// A K-major matrix of 16-bit words, each of which is one element or two of fp8.
struct Matrix {
  int rows = 0;
  int k = 0;
  int64_t stride = 0;

  Matrix() = default;
  /// The tensor's rows must be evenly spaced.
  explicit Matrix(const TensorDesc& desc, int word_elements = 1)
      : rows(static_cast<int>(desc.numel() / desc.shape.back())),
        k(static_cast<int>(desc.shape.back() / word_elements)),
        stride(rows == 1
                   ? k
                   : axes_loop<1>({&desc}, 0, desc.rank() - 1).inner_strides()[0] / word_elements) {
  }

  /// The tensor map for boxes of `box_rows` rows. If `shuffled`, row 8t + 2j + e of each 32 arrives
  /// as row 8j + 2t + e, which gives a thread the accumulators of eight adjacent columns.
  [[nodiscard]] CUtensorMap map(const void* data, int box_rows, bool shuffled) const {
    constexpr auto promotion = CU_TENSOR_MAP_L2_PROMOTION_L2_256B;
    if (!shuffled) return tiled_tensor_map({data, 2, {k, rows}, {stride}}, {box_rows}, promotion);
    const TmaTensor tensor{
        data, 5, {k, 2, 4, 4, rows / 32}, {stride, 8 * stride, 2 * stride, 32 * stride}};
    return tiled_tensor_map(tensor, {2, 4, 4, box_rows / 32}, promotion);
  }
};

/// The parameters that both GEMM kernels have.
struct GemmParams {
  RowTileMaps input_maps{};
  CUtensorMap weight_map{};
  Matrix input{};
  Matrix weight{};
  int box_rows = 0;  ///< The input's rows in one TMA box.
  /// The weight's rows in one TMA box. They are adjacent, and all first or all second in their
  /// pairs.
  int weight_box_rows = 0;
  bool shuffled = false;
  bool constant_weight = false;
  int k_steps = 0;  ///< K divided by `tile_k`, rounded up.
  int stages = 0;
  Divisor cluster{};
  const float* row_scales = nullptr;  ///< These two are for fp8.
  const float* column_scales = nullptr;
  Epilogue epilogue{};

  GemmParams() = default;
  GemmParams(const Case& problem, int tile_pairs)
      : input(problem.inputs[ops::At::input], is_fp8(problem) ? 2 : 1),
        weight(problem.inputs[ops::At::weight], is_fp8(problem) ? 2 : 1),
        constant_weight(problem.inputs[ops::At::weight].constant),
        k_steps(divide_up(input.k, tile_k)),
        epilogue(problem, tile_pairs) {
    weight_box_rows = std::gcd(int{epilogue.distance}, tile_pairs);
  }

  /// The weight's row for row `tile_row` of a tile. A tile holds the first columns of its `pairs`
  /// pairs, and then their second columns.
  [[nodiscard]] __device__ int weight_row(int first_pair, int pairs, int tile_row) const {
    const bool second = tile_row >= pairs;
    return epilogue.first_column(first_pair + tile_row - (second ? pairs : 0)) +
           (second ? epilogue.distance : 0);
  }

  /// How many input rows the tile at `first_row` has: 0 if it starts beyond the last row.
  [[nodiscard]] __device__ int rows_from(int first_row) const {
    return max(min(input.rows - first_row, box_rows), 0);
  }
  [[nodiscard]] __device__ const CUtensorMap& input_map(int rows) const {
    return input_maps.maps[rows < box_rows ? 1 : 0];
  }

  /// Multiplies the sums for N adjacent pairs of one row by their fp8 scales.
  template <int N>
  __device__ void scale(float (&x)[2][N], int row, int column) const {
    const float row_scale = row_scales[row];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int first = min(column + half * epilogue.distance, epilogue.columns - N);
      const auto scales = load_pack<N>(column_scales + first);
#pragma unroll
      for (int i = 0; i < N; ++i) x[half][i] *= row_scale * scales[i];
    }
  }

  /// Brings the scales for `scale` into the L1 cache, ahead of the main loop.
  __device__ void prefetch_scales(int row, int column) const {
    prefetch_to_l1(row_scales + min(row, input.rows - 1));
    prefetch_to_l1(column_scales + min(column, epilogue.columns - 1));
    prefetch_to_l1(column_scales + min(column + epilogue.distance, epilogue.columns - 1));
  }

  void bind(const Arguments& arguments, const void* data) {
    input_maps = {{data, 2, {input.k, input.rows}, {input.stride}}, box_rows};
    weight_map = weight.map(arguments.inputs[ops::At::weight], weight_box_rows, shuffled);
    epilogue.bind(arguments);
  }
};

inline Support supports_fp8(const Case& problem) {
  using ops::At;
  const TensorDesc& input = problem.inputs[At::input];
  if (!is_fp8(problem) || !rounds_in_gemm(input))
    return Support::no("its only quantised format is fp8, with bf16 rows that fit in registers");
  if (input.numel() <= max_unrounded_rows * input.shape.back())
    return Support::no(text("up to {} rows are not rounded to fp8", max_unrounded_rows));
  if (problem.has(At::norm_weight) && !problem.inputs[At::norm_weight].constant)
    return Support::no("its norm needs a constant weight");
  for (const std::size_t i : {At::input, At::scales, At::norm_weight}) {
    if (problem.has(i) &&
        (!problem.inputs[i].is_contiguous() || problem.inputs[i].alignment < vector_bytes))
      return Support::after_copy_of(i);
  }
  return Support::yes();
}

/// The checks of both kernels. N, or each half of it if gated, must be a multiple of
/// `column_multiple`.
inline Support supports_gemm(const Case& problem, int column_multiple) {
  const TensorDesc& input = problem.inputs[ops::At::input];
  const TensorDesc& weight = problem.inputs[ops::At::weight];
  const auto fused = problem.op.as<ops::FusedLinear>();
  if (problem.gpu->compute_capability != 90) return Support::no("it needs a GPU of sm_90");
  if (input.dtype == DType::f32) return Support::no("it takes f16 and bf16");
  if (problem.has(ops::At::scales)) {
    if (Support fp8 = supports_fp8(problem); !fp8.supported) return fp8;
  } else if (fused.norm_eps) {
    return Support::no("it has no such fusion");
  }
  constexpr int64_t most = 1 << 24;
  const auto has_disjoint_rows = [](const TensorDesc& desc) {
    return Matrix(desc).stride >= desc.shape.back();
  };
  if (input.numel() == 0 || weight.numel() == 0 || weight.shape[0] > most ||
      weight.shape[1] > most || input.numel() / weight.shape[1] > most) {
    return Support::no("a size is 0, or too large");
  }
  // ONNX files store weights as [K, N]. No kernel that takes that layout has the gate or fp8.
  if ((fused.gate || is_fp8(problem)) && problem.inputs[ops::At::weight].constant &&
      !weight.is_contiguous() && !has_vector_rows(weight)) {
    return Support::after_copy_of(ops::At::weight);
  }
  if (!has_vector_rows(weight) || !has_disjoint_rows(weight) ||
      weight.shape[0] % (fused.gate ? 2 * column_multiple : column_multiple) != 0 ||
      (problem.op.name == ops::FusedQkv::name &&
       !QkvWriter::takes_vectors(problem, column_multiple))) {
    return Support::no(
        text("it takes columns {} at a time, and rows of aligned vectors", column_multiple));
  }
  if (!has_vector_rows(input) || axes_loop<1>({&input}, 0, input.rank() - 1).rank > 1 ||
      !has_disjoint_rows(input)) {
    return Support::after_copy_of(ops::At::input);
  }
  return Epilogue::supports(problem);
}

/// The launches of either kernel.
template <class Params>
class Gemm {
 public:
  static Prepared prepare(const Case& problem, const Launcher<Params>& launcher) {
    Gemm gemm;
    gemm.gemm_ = launcher;
    const int64_t rows = launcher.params.input.rows;
    const Handover handover(*problem.gpu, rows);
    gemm.gemm_.prefers_shared = handover.takes_most_sms;
    launcher.load();
    if (!is_fp8(problem)) return Prepared::of(gemm);
    const TensorDesc& input = problem.inputs[ops::At::input];
    const auto eps = problem.op.as<ops::FusedLinear>().norm_eps;
    gemm.rounding_ =
        fp8_row_quantizer(*problem.gpu, input.dtype, rows, input.shape.back(), eps.has_value());
    gemm.rounding_.params.eps = static_cast<float>(eps.value_or(0));
    gemm.rounding_.params.launches_next_early = handover.is_early;
    gemm.rounding_.prefers_shared = handover.is_early && handover.takes_most_sms;
    gemm.rounding_.load();
    return Prepared::of(gemm, fp8_rows_bytes(rows, input.shape.back()));
  }

  static void launch(const Arguments& arguments, Stream stream) {
    const auto& gemm = arguments.data<Gemm>();
    Params params = gemm.gemm_.params;
    const void* input = arguments.inputs[ops::At::input];
    if (gemm.rounding_.kernel != nullptr) {
      QuantizeParams rounding = gemm.rounding_.params;
      rounding.input = std::exchange(input, arguments.scratch);
      rounding.norm_weight = arguments.input<void>(ops::At::norm_weight);
      rounding.values = static_cast<std::uint8_t*>(arguments.scratch);
      rounding.scales = rounding.values + rounding.groups * rounding.size;
      gemm.rounding_.launch(rounding, arguments.dependent, stream);
      params.row_scales = static_cast<const float*>(rounding.scales);
      params.column_scales = arguments.input<float>(ops::At::scales);
    }
    params.bind(arguments, input);
    gemm.gemm_.launch(params, arguments.dependent, stream);
  }

 private:
  Launcher<QuantizeParams> rounding_;
  Launcher<Params> gemm_;
};

/// Registers `def` for each op that it serves. Its `prepare` must end in Gemm<Params>::prepare.
template <class Params>
void add_gemm_kernel(KernelDefs& defs, KernelDef def) {
  def.launch = Gemm<Params>::launch;
  def.describe_fault = QkvWriter::describe_fault;
  def.dependent_launch = true;
  for (const auto op : {ops::Linear::name, ops::FusedLinear::name, ops::FusedQkv::name}) {
    def.op = op;
    defs.push_back(def);
  }
}

}  // namespace runner::cuda::sm90
