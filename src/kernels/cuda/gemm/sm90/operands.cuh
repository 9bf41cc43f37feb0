#pragma once

#include <numeric>

#include "src/device/cuda/stubs.h"
#include "src/kernels/builtin.h"
#include "src/kernels/cuda/gemm/epilogue.cuh"
#include "src/kernels/cuda/gemm/sm90/pipeline.cuh"
#include "src/kernels/cuda/gemm/sm90/selection.h"
#include "src/kernels/cuda/primitives/cluster.cuh"

RUNNER_STUB(driver, cuTensorMapEncodeTiled)

// The parameters and host code that the split-K and the persistent GEMM share.
namespace runner::cuda::sm90 {

/// A K-major matrix of 16-bit elements.
struct Matrix {
  int rows = 0;
  int k = 0;
  int64_t stride = 0;

  Matrix() = default;
  /// The tensor's rows must be evenly spaced.
  explicit Matrix(const TensorDesc& desc)
      : rows(static_cast<int>(desc.numel() / desc.shape.back())),
        k(static_cast<int>(desc.shape.back())),
        stride(rows == 1 ? k : axes_loop<1>({&desc}, 0, desc.rank() - 1).inner_strides()[0]) {}

  /// The tensor map for boxes of `box_rows` rows. If `shuffled`, row 8t + 2j + e of each 32 arrives
  /// as row 8j + 2t + e, which gives a thread the accumulators of eight adjacent columns.
  [[nodiscard]] CUtensorMap map(const void* data, int box_rows, bool shuffled = false) const {
    const auto step = static_cast<cuuint64_t>(2 * stride);
    const auto count = static_cast<cuuint64_t>(rows);
    const auto box = static_cast<cuuint32_t>(box_rows);
    const cuuint64_t sizes[]{static_cast<cuuint64_t>(k), shuffled ? 2 : count, 4, 4, count / 32};
    const cuuint64_t steps[]{step, 8 * step, 2 * step, 32 * step};
    const cuuint32_t boxes[]{tile_k, shuffled ? 2 : box, 4, 4, box / 32};
    const cuuint32_t ones[]{1, 1, 1, 1, 1};
    CUtensorMap result;
    const CUresult status = stub::cuTensorMapEncodeTiled(
        &result, CU_TENSOR_MAP_DATA_TYPE_UINT16, shuffled ? 5 : 2, const_cast<void*>(data), sizes,
        steps, boxes, ones, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
        CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    if (status != CUDA_SUCCESS) {
      fail(Code::device, "describing a matrix to the copy engine failed with code {}",
           static_cast<int>(status));
    }
    return result;
  }
};

/// The parameters that both GEMM kernels have.
struct GemmParams {
  /// One map for full tiles, and one for the last, partial tile. TMA fills out-of-bounds rows with
  /// zeros so slowly that it would cost a GEMM up to half of its time.
  CUtensorMap input_maps[2]{};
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
  Epilogue epilogue{};

  GemmParams() = default;
  GemmParams(const Case& problem, int tile_pairs)
      : input(problem.inputs[ops::At::input]),
        weight(problem.inputs[ops::At::weight]),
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
    return input_maps[rows < box_rows ? 1 : 0];
  }

  void bind(const Arguments& arguments) {
    const void* const data = arguments.inputs[ops::At::input];
    input_maps[0] = input.map(data, box_rows);
    const int rest = input.rows % box_rows;
    input_maps[1] = rest == 0 ? input_maps[0] : input.map(data, rest);
    weight_map = weight.map(arguments.inputs[ops::At::weight], weight_box_rows, shuffled);
    epilogue.bind(arguments);
  }
};

/// The checks of both kernels. N, or each half of it if gated, must be a multiple of
/// `column_multiple`.
inline Support supports_gemm(const Case& problem, int column_multiple) {
  const TensorDesc& input = problem.inputs[ops::At::input];
  const TensorDesc& weight = problem.inputs[ops::At::weight];
  const auto fused = problem.op.as<ops::FusedLinear>();
  if (problem.gpu->compute_capability != 90) return Support::no("it needs a GPU of sm_90");
  if (input.dtype == DType::f32) return Support::no("it takes f16 and bf16");
  if (fused.norm_eps || problem.has(ops::At::scales)) return Support::no("it has no such fusion");
  constexpr int64_t most = 1 << 24;
  const auto has_disjoint_rows = [](const TensorDesc& desc) {
    return Matrix(desc).stride >= desc.shape.back();
  };
  if (input.numel() == 0 || weight.numel() == 0 || weight.shape[0] > most ||
      weight.shape[1] > most || input.numel() / weight.shape[1] > most) {
    return Support::no("a size is 0, or too large");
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

/// Whether cuBLASLt would need a second kernel for this epilogue.
inline bool needs_own_epilogue(const Case& problem) {
  const auto fused = problem.op.as<ops::FusedLinear>();
  return problem.op.name == ops::FusedQkv::name || fused.gate ||
         (fused.activation != Activation::none &&
          (fused.activation != Activation::gelu_tanh || problem.has(ops::At::residual)));
}

inline GemmSizes sizes_of(const Case& problem) {
  const Matrix weight(problem.inputs[ops::At::weight]);
  return {Matrix(problem.inputs[ops::At::input]).rows, weight.rows, weight.k,
          problem.gpu->multiprocessors};
}

/// Registers `def` for each op that it serves. Its `prepare` must give a Launcher<Params>.
template <class Params>
void add_gemm_kernel(KernelDefs& defs, const std::string& name, KernelDef def) {
  def.describe_fault = QkvWriter::describe_fault;
  for (const auto op : {ops::Linear::name, ops::FusedLinear::name, ops::FusedQkv::name}) {
    defs.push_back(own_kernel<Params>(name, op, def));
    defs.back().launch = [](const Arguments& arguments, Stream stream) {
      const auto& launcher = arguments.data<Launcher<Params>>();
      Params params = launcher.params;
      params.bind(arguments);
      launch_clusters(launcher, params.cluster, params, arguments.dependent, stream);
    };
  }
}

}  // namespace runner::cuda::sm90
