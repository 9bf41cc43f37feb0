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

/// Fills in the sizes. The weight's rows must be whole 16-byte vectors.
Params sizes_of(const Case& problem) {
  const TensorDesc& input = problem.inputs[At::input];
  const TensorDesc& weight = problem.inputs[At::weight];
  Params p{.rows = static_cast<int>(input.numel() / input.shape.back())};
  p.stage_rows = p.rows + (problem.has(At::norm_weight) ? 1 : 0);
  p.vectors = static_cast<int>(weight.shape[1] * size_of(weight.dtype) / vector_bytes);
  if (problem.has(At::scales)) p.groups = static_cast<int>(problem.inputs[At::scales].shape[1]);
  p.group_shift =
      p.groups == 1 ? 31 : std::countr_zero(static_cast<unsigned>(p.vectors / p.groups));
  return p;
}

/// The epilogue needs a thread for each pair of each row.
int min_warps(const Params& p) { return divide_up(p.rows * block_pairs, warp_size); }

std::size_t shared_bytes(const Case& problem, const Params& p, int warps) {
  return sizeof(uint4) * warps * p.stage_rows * matvec::stage_vectors(format_of(problem));
}

Support supports_quantised(const Case& problem) {
  const DType dtype = problem.inputs[At::weight].dtype;
  if (problem.inputs[At::input].dtype == DType::f32)
    return Support::no("it unpacks weights into f16 and bf16");
  if (problem.inputs[At::scales].numel() > INT32_MAX) return Support::no("a size is above 32 bits");
  const Params p = sizes_of(problem);
  if (p.groups != 1 &&
      (dtype != DType::u8 || p.vectors < p.groups || p.vectors != p.groups << p.group_shift)) {
    return Support::no("it takes a scale for each row, or int4 groups of 32, 64, 128 and so on");
  }
  for (const std::size_t i : {At::scales, At::zero_points}) {
    if (problem.has(i) && !problem.inputs[i].is_contiguous()) return Support::after_copy_of(i);
  }
  return Support::yes();
}

Support supports(const Case& problem) {
  const TensorDesc& input = problem.inputs[At::input];
  const TensorDesc& weight = problem.inputs[At::weight];
  const bool has_split_k_gemm = problem.gpu->compute_capability == 90 && input.dtype != DType::f32;
  const int64_t max_rows = problem.has(At::scales) ? max_quantised_rows
                           : has_split_k_gemm      ? max_matvec_rows
                                                   : block_rows;
  if (input.numel() == 0 || input.numel() > max_rows * input.shape.back()) {
    return Support::no(text("it takes up to {} rows", max_rows));
  }
  if (weight.numel() == 0 || !has_vector_rows(weight) || weight.shape[1] > INT32_MAX / 4 ||
      weight.shape[0] > INT32_MAX / 4) {
    return Support::no("the weight's rows must be whole, aligned 16-byte vectors");
  }
  if (problem.op.as<ops::FusedLinear>().norm_eps && input.dtype == DType::f16) {
    return Support::no("an input that is not yet normalised may leave the range of f16");
  }
  if (problem.has(At::scales)) {
    if (Support quantised = supports_quantised(problem); !quantised.supported) return quantised;
  }
  if (!has_vector_rows(input) || axes_loop<1>({&input}, 0, input.rank() - 1).rank > 1) {
    return Support::after_copy_of(At::input);
  }
  if (problem.has(At::norm_weight) && !has_vector_rows(problem.inputs[At::norm_weight])) {
    return Support::after_copy_of(At::norm_weight);
  }
  return Epilogue::supports(problem);
}

/// Prefers as many warps as the GPU holds at once, to saturate the memory, but no idle ones.
std::vector<Choice> choices(const Case& problem, std::size_t /*most*/) {
  const Params p = sizes_of(problem);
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
  const TensorDesc& input = problem.inputs[At::input];
  const TensorDesc& weight = problem.inputs[At::weight];
  const auto in_vectors = [](const TensorDesc& desc, int64_t stride) {
    return stride * static_cast<int64_t>(size_of(desc.dtype)) / vector_bytes;
  };
  const auto eps = problem.op.as<ops::FusedLinear>().norm_eps;
  Params p = sizes_of(problem);
  const int warps = std::max(number_in(choice, max_warps), min_warps(p));
  p.input_stride =
      in_vectors(input, axes_loop<1>({&input}, 0, input.rank() - 1).inner_strides()[0]);
  p.weight_stride = in_vectors(weight, weight.strides[0]);
  p.normed = eps.has_value();
  p.eps = static_cast<float>(eps.value_or(0));
  p.inverse_k = 1 / static_cast<float>(input.shape.back());
  const auto is_constant = [&](std::size_t i) {
    return !problem.has(i) || problem.inputs[i].constant;
  };
  p.constant_weight =
      is_constant(At::weight) && is_constant(At::scales) && is_constant(At::zero_points);
  p.has_f32_scales = problem.has(At::scales) && problem.inputs[At::scales].dtype == DType::f32;
  p.epilogue = Epilogue(problem, block_pairs);
  const auto kernel = with_float_type(input.dtype, [&]<class T>(T) {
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
