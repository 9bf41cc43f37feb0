#pragma once

#include <numeric>

#include "src/device/cuda/stubs.h"
#include "src/kernels/builtin.h"
#include "src/kernels/cuda/gemm/epilogue.cuh"
#include "src/kernels/cuda/gemm/sm90/pipeline.cuh"
#include "src/kernels/cuda/gemm/sm90/selection.h"
#include "src/kernels/cuda/primitives/cluster.cuh"

RUNNER_STUB(driver, cuTensorMapEncodeTiled)

// What the host code of the two products shares.
namespace runner::cuda::hopper {

/// Rows of 16-bit elements.
struct Matrix {
  int rows = 0;
  int depth = 0;
  int64_t stride = 0;

  Matrix() = default;
  /// For a tensor whose rows are evenly spaced.
  explicit Matrix(const TensorDesc& desc)
      : rows(static_cast<int>(desc.numel() / desc.shape.back())),
        depth(static_cast<int>(desc.shape.back())),
        stride(rows == 1 ? depth : axes_loop<1>({&desc}, 0, desc.rank() - 1).inner_strides()[0]) {}

  /// For boxes of `box_rows`. If `shuffled`, rows 8t + 2j + e of each 32 arrive as 8j + 2t + e,
  /// which gives a thread the sums of eight neighbouring columns.
  [[nodiscard]] CUtensorMap map(const void* data, int box_rows, bool shuffled = false) const {
    const auto step = static_cast<cuuint64_t>(2 * stride);
    const auto count = static_cast<cuuint64_t>(rows);
    const auto box = static_cast<cuuint32_t>(box_rows);
    const cuuint64_t sizes[]{static_cast<cuuint64_t>(depth), shuffled ? 2 : count, 4, 4,
                             count / 32};
    const cuuint64_t steps[]{step, 8 * step, 2 * step, 32 * step};
    const cuuint32_t boxes[]{tile_depth, shuffled ? 2 : box, 4, 4, box / 32};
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

/// The parameters that both products have.
struct Product {
  /// For whole tiles, and for the rows after those: the copy engine fills in absent rows so slowly
  /// that it would cost a product up to half of its time.
  CUtensorMap input_maps[2]{};
  CUtensorMap weight_map{};
  Matrix input{};
  Matrix weight{};
  int box_rows = 0;  ///< Of the input.
  int piece = 0;  ///< Rows of the weight in one copy: neighbours, all first or all second in pairs.
  bool shuffled = false;
  bool constant_weight = false;
  int steps = 0;  ///< Along the depth.
  int stages = 0;
  Divisor cluster{};
  Epilogue epilogue{};

  Product() = default;
  Product(const Case& problem, int tile_pairs)
      : input(problem.inputs[ops::At::input]),
        weight(problem.inputs[ops::At::weight]),
        constant_weight(problem.inputs[ops::At::weight].constant),
        steps(divide_up(input.depth, tile_depth)),
        epilogue(problem, tile_pairs) {
    piece = std::gcd(int{epilogue.distance}, tile_pairs);
  }

  /// The weight's row that is row `own` of a tile of `pairs` first columns and then their seconds.
  [[nodiscard]] __device__ int weight_row(int first_pair, int pairs, int own) const {
    const bool second = own >= pairs;
    return epilogue.first_column(first_pair + own - (second ? pairs : 0)) +
           (second ? epilogue.distance : 0);
  }

  /// The input's rows in the tile that starts at `first_row`, which may lie beyond them.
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
    weight_map = weight.map(arguments.inputs[ops::At::weight], piece, shuffled);
    epilogue.bind(arguments);
  }
};

/// For a kernel that takes the weight's rows in stretches of `grain`.
inline Support supports_product(const Case& problem, int grain) {
  const TensorDesc& input = problem.inputs[ops::At::input];
  const TensorDesc& weight = problem.inputs[ops::At::weight];
  const auto fused = problem.op.as<ops::FusedLinear>();
  if (problem.gpu->compute_capability != 90) return Support::no("it needs a GPU of sm_90");
  if (input.dtype == DType::f32) return Support::no("it takes f16 and bf16");
  if (fused.norm_eps || problem.has(ops::At::scales)) return Support::no("it has no such fusion");
  constexpr int64_t most = 1 << 24;
  const auto is_apart = [](const TensorDesc& desc) {
    return Matrix(desc).stride >= desc.shape.back();
  };
  if (input.numel() == 0 || weight.numel() == 0 || weight.shape[0] > most ||
      weight.shape[1] > most || input.numel() / weight.shape[1] > most) {
    return Support::no("a size is 0, or too large");
  }
  if (!has_vector_rows(weight) || !is_apart(weight) ||
      weight.shape[0] % (fused.gate ? 2 * grain : grain) != 0 ||
      (problem.op.name == ops::FusedQkv::name && !Heads::takes_vectors(problem, grain))) {
    return Support::no(text("it takes columns {} at a time, and rows of aligned vectors", grain));
  }
  if (!has_vector_rows(input) || axes_loop<1>({&input}, 0, input.rank() - 1).rank > 1 ||
      !is_apart(input)) {
    return Support::after_copy_of(ops::At::input);
  }
  return Epilogue::supports(problem);
}

/// Whether cuBLASLt would need a second kernel for this epilogue.
inline bool is_beyond_library(const Case& problem) {
  const auto fused = problem.op.as<ops::FusedLinear>();
  return problem.op.name == ops::FusedQkv::name || fused.gate ||
         (fused.activation != "none" &&
          (fused.activation != "gelu_tanh" || problem.has(ops::At::residual)));
}

inline Sizes sizes_of(const Case& problem) {
  const Matrix weight(problem.inputs[ops::At::weight]);
  return {Matrix(problem.inputs[ops::At::input]).rows, weight.rows, weight.depth,
          problem.gpu->multiprocessors};
}

/// Adds `def` for each op that it serves. Its `prepare` gives a Launcher<Params>.
template <class Params>
void add_product_kernel(KernelDefs& defs, const std::string& name, KernelDef def) {
  def.describe_fault = Heads::describe_fault;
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

}  // namespace runner::cuda::hopper
