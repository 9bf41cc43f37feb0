#include "src/kernels/cuda/gemm/sm90/selection.h"

#include "src/kernels/common/epilogue_activation.h"
#include "src/kernels/common/matmul_shape.h"
#include "src/ops/fused/linear.h"

namespace runner::cuda::sm90 {

using policy::GemmKernel;

bool is_fp8(const Case& problem) {
  return problem.inputs[ops::At::weight].dtype == DType::f8e4m3 && problem.has(ops::At::scales) &&
         problem.inputs[ops::At::scales].dtype == DType::f32 &&
         problem.inputs[ops::At::scales].shape.back() == 1;
}

policy::GemmSizes sizes_of(const Case& problem) {
  const TensorDesc& input = problem.inputs[ops::At::input];
  const TensorDesc& weight = problem.inputs[ops::At::weight];
  const std::size_t k_axis = is_matmul(problem) ? 0 : 1;
  return {.rows = input.numel() / input.shape.back(),
          .columns = weight.shape[1 - k_axis],
          .channels = input.shape.back() / (is_fp8(problem) ? 2 : 1),
          .multiprocessors = problem.gpu->multiprocessors,
          .residual = problem.has(ops::At::residual),
          .smooth = !EpilogueActivation::of(problem.op).only_clamps(),
          .transposed_weight = weight.strides[k_axis] != 1};
}

bool needs_wide(const Case& problem) {
  return problem.op.name == ops::FusedQkv::name || problem.op.as<ops::FusedLinear>().gate ||
         is_fp8(problem);
}

bool narrow_is_fastest(const Case& problem) {
  constexpr std::int64_t one_tile = 64;
  const policy::GemmSizes sizes = sizes_of(problem);
  const GemmKernel rival = needs_wide(problem) ? GemmKernel::wide : GemmKernel::tiles;
  return sizes.rows <= one_tile ||
         (sizes.rows <= max_narrow_rows && policy::beats(GemmKernel::narrow, rival, sizes));
}

}  // namespace runner::cuda::sm90
