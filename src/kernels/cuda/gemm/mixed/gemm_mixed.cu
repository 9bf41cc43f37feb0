// cuda.gemm_mixed: linears with quantised weights, on the kernel of kernel.cuh.
#include "src/kernels/cuda/gemm/mixed/gemm.cuh"
#include "src/kernels/cuda/gemm/sm90/selection.h"
#include "src/kernels/cuda/quant/quantize.cuh"
#include "src/kernels/kernel_defs.h"

namespace runner::cuda {
namespace {

using mixed::Gemm;
using mixed::Tiling;
using mixed::Weight;
using ops::At;

/// With more rows, it pays to round the input to fp8 for cuBLASLt. Our own kernels for that take
/// over earlier.
constexpr int64_t most_fp8_rows = 128;
/// With more rows, cuBLASLt on an unpacked weight is faster than the instances with mma.sync.
constexpr int64_t most_warp_rows = 256;

int64_t rows_of(const Case& problem) {
  const TensorDesc& input = problem.inputs[At::input];
  return input.numel() / std::max<int64_t>(input.shape.back(), 1);
}

Support supports(const Case& problem) {
  if (!problem.has(At::scales)) return Support::no("it is for quantised weights");
  if (problem.op.as<ops::FusedLinear>().norm_eps) return Support::no("it has no such fusion");
  const Weight weight(problem, false);
  const bool may_round_input = problem.inputs[At::scales].dtype == DType::f32;
  const int generation = problem.gpu->compute_capability;
  const bool has_own_kernel = generation == 90 && rounds_in_gemm(problem.inputs[At::input]) &&
                              fp8_rows_bytes(rows_of(problem), weight.k) <= problem.scratch_limit;
  const int64_t unrounded_rows = has_own_kernel ? sm90::max_unrounded_rows : most_fp8_rows;
  // cuBLASLt's fp8 GEMM takes only aligned results.
  const int64_t most_rows = may_round_input && generation >= 89 && weight.columns % 8 == 0
                                ? unrounded_rows
                            : may_round_input || generation == 90 ? 1 << 24
                                                                  : most_warp_rows;
  if (rows_of(problem) > most_rows) return Support::no(text("it takes up to {} rows", most_rows));
  if (Support epilogue = Epilogue::supports(problem); !epilogue.supported) return epilogue;
  return mixed::supports_operands(problem, weight);
}

std::vector<Choice> choices(const Case& problem, std::size_t /*most*/) {
  std::vector<Choice> all;
  for (const Tiling& tiling :
       mixed::tilings(problem, Weight(problem, false), 1, rows_of(problem), max_cluster_blocks)) {
    all.push_back(tiling.choice());
  }
  return all;
}

Prepared prepare(const Case& problem, const Choice& choice) {
  require_among(choices(problem, SIZE_MAX), choice);
  const TensorDesc& input = problem.inputs[At::input];
  const Tiling tiling = Tiling::of(choice);
  const int64_t stride = axes_loop<1>({&input}, 0, input.rank() - 1).inner_strides()[0];
  const mixed::Params params{.rows = static_cast<int>(rows_of(problem)),
                             .prefetches = true,
                             .input_stride = static_cast<unsigned>(stride / 8),
                             .epilogue = Epilogue(problem, mixed::tile_pairs)};
  const Gemm gemm(problem, Weight(problem, false), tiling, divide_up(params.rows, tiling.rows),
                  params);
  return Prepared::of(gemm, gemm.scratch_bytes());
}

void launch(const Arguments& arguments, Stream stream) {
  const Gemm& gemm = arguments.data<Gemm>();
  mixed::Params params = gemm.bound(arguments);
  params.epilogue.bind(arguments);
  gemm.launch(params, arguments.dependent, stream);
}

}  // namespace

void add_mixed_gemm_kernel(KernelDefs& defs) {
  for (const auto op : {ops::FusedLinear::name, ops::FusedQkv::name}) {
    defs.push_back({.name = "cuda.gemm_mixed",
                    .op = std::string(op),
                    .priority = 18,
                    .supports = supports,
                    .choices = choices,
                    .prepare = prepare,
                    .launch = launch,
                    .describe_fault = QkvWriter::describe_fault,
                    .dependent_launch = true});
  }
}

}  // namespace runner::cuda
