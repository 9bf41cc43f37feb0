#include <bit>

#include "src/kernels/cuda/gemm/matvec.cuh"
#include "src/kernels/kernel_defs.h"

namespace runner::cuda {
namespace {

using matvec::block_pairs;
using matvec::block_rows;
using matvec::max_warps;
using matvec::Params;
using ops::At;

/// With more rows, cuda.gemm_mixed is faster.
constexpr int64_t max_quantised_rows = 2;
/// More shared memory would take away the L1 cache that loads in flight need.
constexpr std::size_t max_shared_bytes = 40 << 10;

WeightFormat format_of(const Case& problem) {
  const TensorDesc& weight = problem.inputs[At::weight];
  if (!problem.has(At::scales)) return WeightFormat::dense;
  if (weight.dtype == DType::i8) return WeightFormat::int8;
  if (weight.dtype == DType::f8e4m3) return WeightFormat::fp8;
  const int64_t groups = problem.inputs[At::scales].shape[1];
  return groups == 1 || weight.shape[1] / groups >= 4 * vector_bytes
             ? WeightFormat::int4
             : WeightFormat::int4_small_groups;
}

Params params_of(const Case& problem) {
  Params p{{problem, block_pairs}};
  p.stage_rows = p.rows + (problem.has(At::norm_weight) ? 1 : 0);
  p.group_shift =
      p.groups == 1 ? 31 : std::countr_zero(static_cast<unsigned>(p.vectors / p.groups));
  return p;
}

/// The epilogue needs a thread for each pair of each row.
int min_warps(const Params& p) { return divide_up(p.rows * block_pairs, warp_size); }

std::size_t shared_bytes(const Case& problem, const Params& p, int warps) {
  return sizeof(uint4) * warps * p.stage_rows * matvec::stage_vectors(format_of(problem));
}

Support supports(const Case& problem) {
  const TensorDesc& input = problem.inputs[At::input];
  const bool has_split_k_gemm = problem.gpu->compute_capability == 90 && input.dtype != DType::f32;
  const int64_t max_rows = problem.has(At::scales) ? max_quantised_rows
                           : has_split_k_gemm      ? max_matvec_rows
                                                   : block_rows;
  if (Support support = FewRowOperands::supports(problem, max_rows); !support.supported)
    return support;
  const Params p = params_of(problem);
  if (p.groups != 1 && (problem.inputs[At::weight].dtype != DType::u8 || p.vectors < p.groups ||
                        p.vectors != p.groups << p.group_shift)) {
    return Support::no("it takes a scale for each row, or int4 groups of 32, 64, 128 and so on");
  }
  return Support::yes();
}

/// Prefers as many warps as the GPU holds at once, to saturate the memory, but no idle ones.
std::vector<Choice> choices(const Case& problem, std::size_t /*most*/) {
  const Params p = params_of(problem);
  const int64_t blocks = divide_up<int64_t>(problem.inputs[At::weight].shape[0], 2 * block_pairs);
  std::vector<int64_t> all;
  int64_t best = min_warps(p);
  for (int warps = min_warps(p); warps <= max_warps; warps *= 2) {
    if (!all.empty() && shared_bytes(problem, p, warps) > max_shared_bytes) break;
    all.push_back(warps);
    const bool has_room = blocks * warps <= 2 * max_warps * int64_t{problem.gpu->multiprocessors};
    // A single warp saves instructions, which limit the speed of quantised weights only.
    if ((warps == 2 && !problem.has(At::scales)) ||
        (has_room && warps / 2 * matvec::warp_k_vectors < p.vectors))
      best = warps;
  }
  return numbered_choices("warps", best, all);
}

Prepared prepare(const Case& problem, const Choice& choice) {
  const Params p = params_of(problem);
  const int warps = std::max(number_in(choice, max_warps), min_warps(p));
  const auto kernel = with_float_type(problem.inputs[At::input].dtype, [&]<class T>(T) {
    if constexpr (!std::is_same_v<T, float>) {
      if (format_of(problem) == WeightFormat::int8) return &matvec::gemv<T, WeightFormat::int8>;
      if (format_of(problem) == WeightFormat::fp8) return &matvec::gemv<T, WeightFormat::fp8>;
      if (format_of(problem) == WeightFormat::int4) return &matvec::gemv<T, WeightFormat::int4>;
      if (format_of(problem) == WeightFormat::int4_small_groups)
        return &matvec::gemv<T, WeightFormat::int4_small_groups>;
    }
    return &matvec::gemv<T, WeightFormat::dense>;
  });
  return prepared_launch<Params>({kernel, blocks_for(p.epilogue.pairs(), block_pairs),
                                  static_cast<unsigned>(warps * warp_size),
                                  shared_bytes(problem, p, warps), p});
}

}  // namespace

void add_matvec_kernels(KernelDefs& defs) {
  for (const auto op : {ops::Linear::name, ops::FusedLinear::name, ops::FusedQkv::name}) {
    defs.push_back(own_kernel<Params>("cuda.matvec", op,
                                      {.priority = 20,
                                       .supports = supports,
                                       .choices = choices,
                                       .prepare = prepare,
                                       .describe_fault = QkvWriter::describe_fault}));
  }
}

}  // namespace runner::cuda
