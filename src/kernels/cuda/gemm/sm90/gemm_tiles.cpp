// cuda.gemm_tiles: `linear`, and `matmul` by a matrix, on the kernel of tile_gemm.cuh.
#include "runner/ops/nn.h"
#include "src/core/layout.h"
#include "src/kernels/builtin.h"
#include "src/kernels/common/matmul_shape.h"
#include "src/kernels/cuda/gemm/sm90/selection.h"
#include "src/kernels/cuda/gemm/sm90/tile_gemm.h"
#include "src/ops/fused/linear.h"

namespace runner::cuda::sm90 {
namespace {

using ops::At;

/// Whether TMA can read rows of `length` elements that lie `stride` apart.
bool has_tma_rows(const TensorDesc& desc, std::int64_t length, std::int64_t step,
                  std::int64_t stride) {
  return desc.alignment >= 16 && step == 1 && stride >= length && stride % 8 == 0;
}

TileGemm describe(const Case& problem) {
  const MatmulShape shape(problem);
  const policy::GemmSizes sizes = sizes_of(problem);
  const std::int64_t weight_stride = sizes.transposed_weight ? shape.b_k
                                     : shape.columns == 1    ? shape.k
                                                             : shape.b_column;
  return {sizes, {{sizes.channels, 1, shape.rows == 1 ? shape.k : shape.a_row, weight_stride}}};
}

Support with_tma_operands(const Case& problem) {
  const MatmulShape shape(problem);
  const TileGemm gemm = describe(problem);
  const TensorDesc& weight = problem.inputs[At::weight];
  if (gemm.sizes.transposed_weight
          ? !has_tma_rows(weight, shape.columns, shape.b_column, shape.b_k)
          : !has_tma_rows(weight, shape.k, shape.b_k, gemm.products[0].weight_stride)) {
    if (!problem.inputs[At::weight].constant)
      return Support::no("it takes a weight of aligned rows");
    return Support::after_copy_of(At::weight, is_matmul(problem) ? Shape{1, 0} : Shape{});
  }
  if (shape.batch.count > 1 ||
      !has_tma_rows(problem.inputs[At::input], shape.k, shape.a_k, gemm.products[0].input_stride)) {
    return Support::after_copy_of(At::input);
  }
  for (const std::size_t i : {At::bias, At::residual}) {
    if (problem.has(i) && !is_plain(problem.inputs[i])) return Support::after_copy_of(i);
  }
  return Support::yes();
}

Support supports(const Case& problem) {
  constexpr std::int64_t most = 1 << 24;
  constexpr std::int64_t few_rows = 64;
  if (Support basics = supports_tile_gemm(problem); !basics.supported) return basics;
  if (needs_wide(problem) || problem.op.as<ops::FusedLinear>().norm_eps || problem.has(At::scales))
    return Support::no("it has no such fusion");
  if (problem.inputs[At::weight].rank() != 2) return Support::no("it takes one matrix of weights");
  const policy::GemmSizes sizes = sizes_of(problem);
  if (std::max({sizes.rows, sizes.columns, sizes.channels}) > most || sizes.channels % 8 != 0)
    return Support::no("it takes sizes up to 2^24, and K in multiples of 8");
  if (sizes.residual && !sizes.has_aligned_rows())
    return Support::no("it adds a residual only if N is a multiple of 8");
  // The GEMM then runs on a kernel for few rows, and the steps as a chain.
  if (problem.op.region && sizes.rows <= few_rows) return Support::no("it is slow for so few rows");
  Support support = with_tma_operands(problem);
  support.reluctant = sizes.rows <= few_rows;
  return support;
}

}  // namespace

void add_tile_gemm_kernel(KernelDefs& defs) {
  for (const auto op :
       {ops::Linear::name, ops::FusedLinear::name, ops::Matmul::name, ops::FusedMatmul::name}) {
    defs.push_back(tile_gemm_kernel(
        {.name = "cuda.gemm_tiles", .op = std::string(op), .priority = 15, .supports = supports},
        describe));
  }
}

}  // namespace runner::cuda::sm90
