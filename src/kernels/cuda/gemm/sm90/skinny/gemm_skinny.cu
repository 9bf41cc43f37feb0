// The host side of cuda.gemm_skinny; see kernel.cuh.
#include <bit>
#include <utility>

#include "src/kernels/cuda/gemm/sm90/skinny/kernel.cuh"
#include "src/kernels/kernel_defs.h"

namespace runner::cuda::sm90::skinny {
namespace {

using ops::At;

/// Two blocks of `paired_bytes` fit on an SM, and so does one beside one of `lone_bytes`. Two of
/// those do not.
constexpr int paired_bytes = 112 << 10;
constexpr std::size_t lone_bytes = 114 << 10;
/// cuda.matvec starts sooner, which is worth more while a side of the weight is shorter than this.
constexpr int64_t least_large_side = 3072;

WeightFormat format_of(const Case& problem) {
  if (!problem.has(At::scales)) return WeightFormat::dense;
  const DType dtype = problem.inputs[At::weight].dtype;
  return dtype == DType::i8       ? WeightFormat::int8
         : dtype == DType::f8e4m3 ? WeightFormat::fp8
                                  : WeightFormat::int4;
}

int64_t rows_of(const Case& problem) {
  const TensorDesc& input = problem.inputs[At::input];
  return input.numel() / std::max<int64_t>(input.shape.back(), 1);
}

int vectors_of(const TensorDesc& weight) {
  return static_cast<int>(weight.shape[1] * size_of(weight.dtype) / vector_bytes);
}

int groups_of(const Case& problem) {
  return problem.has(At::scales) ? static_cast<int>(problem.inputs[At::scales].shape[1]) : 1;
}

/// How many clusters the GPU holds with one block on each SM.
int clusters_in_wave(int cluster) {
  const auto* kernel =
      reinterpret_cast<const void*>(&skinny_gemm<__half, WeightFormat::dense, false>);
  load_kernel(kernel, lone_bytes);
  cudaLaunchAttribute attribute{};
  attribute.id = cudaLaunchAttributeClusterDimension;
  attribute.val.clusterDim = {static_cast<unsigned>(cluster), 1, 1};
  const cudaLaunchConfig_t config{
      static_cast<unsigned>(cluster), threads, lone_bytes, nullptr, &attribute, 1};
  int count = 0;
  gpu::check(cudaOccupancyMaxActiveClusters(&count, kernel, &config), "sizing clusters");
  return std::max(count, 1);
}

/// The launch in which `cluster` blocks, and at most `warp_splits` warps of each, split K. It lacks
/// the kernel, and what is no matter of tiling.
Launcher<Params> tiled(const Case& problem, int cluster, int warp_splits) {
  const int each = expansion(format_of(problem));
  Params p{.rows = static_cast<int>(rows_of(problem)),
           .vectors = vectors_of(problem.inputs[At::weight]),
           .cluster = Divisor(cluster),
           .warp_splits = Divisor(warp_splits),
           .normed = problem.op.as<ops::FusedLinear>().norm_eps.has_value(),
           .epilogue = Epilogue(problem, band_pairs)};
  p.spans = divide_up(p.vectors, span_vectors);
  const auto bands = divide_up<int64_t>(p.epilogue.pairs(), band_pairs);
  const int64_t wave = clusters_in_wave(cluster);
  const int64_t tiles =
      std::min(round_up(divide_up<int64_t>(bands, warps / warp_splits * warp_bands), wave), bands);
  p.tile_bands = static_cast<int>(bands / tiles);
  p.longer_tiles = static_cast<int>(bands % tiles);
  const auto most_bands = static_cast<int>(divide_up(bands, tiles));
  p.busy_warps = divide_up(most_bands, warp_bands) * warp_splits;
  p.owner_pairs = Divisor(divide_up(most_bands * band_pairs, cluster));
  p.team_bits = std::countr_zero(threads / std::bit_ceil(static_cast<unsigned>(p.rows)));
  p.stage_stride = warp_splits * span_vectors * each + row_padding(format_of(problem));
  const int block_spans = divide_up(p.spans, cluster);
  const int inputs = (block_spans > warp_splits ? 2 : 1) * p.rows * p.stage_stride;
  const int norm_weight = problem.has(At::norm_weight) ? block_spans * span_vectors * each : 0;
  const int partials = divide_up(cluster * (warp_splits * p.rows * p.owner_pairs + warps), 2);
  const int others = (inputs + norm_weight + partials) * vector_bytes + int{sizeof(Barriers)};
  const int needed = divide_up(block_spans, warp_splits) * span_stages;
  p.stages = std::clamp((paired_bytes - others) / (p.busy_warps * stage_bytes), 2,
                        std::min(needed, max_stages));
  p.input_offset = p.busy_warps * p.stages * stage_bytes / vector_bytes;
  p.norm_offset = p.input_offset + inputs;
  p.partials_offset = p.norm_offset + norm_weight;
  p.barriers_offset = p.partials_offset + partials;
  return {nullptr, static_cast<unsigned>(tiles * cluster),
          threads, sizeof(uint4) * p.barriers_offset + sizeof(Barriers),
          p,       cluster};
}

/// A rough time for ranking.
double cycles(const Case& problem, const Launcher<Params>& launcher) {
  const Params& p = launcher.params;
  const double waves = divide_up<int>(launcher.blocks, problem.gpu->multiprocessors);
  const int chunks = divide_up<int>(divide_up<int>(p.spans, p.cluster), p.warp_splits);
  const double input = 16. * p.rows * p.stage_stride;
  return waves * (chunks * (1500 + input / 20) + 1500) + (p.cluster > 1 ? 900 : 0) +
         (p.cluster > 2 ? 400 * p.cluster : 0);
}

std::vector<Choice> choices(const Case& problem, std::size_t /*most*/) {
  const int spans = divide_up(vectors_of(problem.inputs[At::weight]), span_vectors);
  std::vector<std::pair<double, Choice>> timed;
  for (int cluster = 1; cluster <= std::min(spans, max_cluster_blocks); cluster *= 2) {
    for (int splits = 1; splits <= warps; splits *= 2) {
      const Launcher<Params> launcher = tiled(problem, cluster, splits);
      if (launcher.shared_bytes > lone_bytes || splits / 2 * cluster >= spans) continue;
      timed.emplace_back(cycles(problem, launcher),
                         Choice{text("cluster{}_warps{}", cluster, splits), {cluster, splits}});
    }
  }
  std::ranges::stable_sort(timed, {}, &std::pair<double, Choice>::first);
  std::vector<Choice> all;
  all.reserve(timed.size());
  for (const auto& [time, choice] : timed) all.push_back(choice);
  return all;
}

Support supports_quantised(const Case& problem) {
  const TensorDesc& weight = problem.inputs[At::weight];
  const int groups = groups_of(problem);
  if (problem.inputs[At::scales].numel() > INT32_MAX) return Support::no("a size is above 32 bits");
  if (groups == 1 && weight.dtype == DType::f8e4m3)
    return Support::no("the other kernels are faster for fp8 without groups");
  if (groups != 1 && (vectors_of(weight) % (groups * step_vectors) != 0 ||
                      problem.inputs[At::scales].dtype != problem.inputs[At::input].dtype))
    return Support::no("it takes groups that are multiples of 64 bytes");
  for (const std::size_t i : {At::scales, At::zero_points}) {
    if (problem.has(i) && !problem.inputs[i].is_contiguous()) return Support::after_copy_of(i);
  }
  return Support::yes();
}

bool is_fastest(const Case& problem) {
  const bool is_large = std::min(problem.inputs[At::weight].shape[0],
                                 problem.inputs[At::input].shape.back()) >= least_large_side;
  const WeightFormat format = format_of(problem);
  if (format == WeightFormat::dense) return is_large;
  // cuda.matvec takes no groups of 8-bit weights.
  return (format != WeightFormat::int4 && groups_of(problem) > 1) ||
         rows_of(problem) > (is_large ? 1 : 2);
}

Support supports(const Case& problem) {
  const TensorDesc& input = problem.inputs[At::input];
  const TensorDesc& weight = problem.inputs[At::weight];
  if (problem.gpu->compute_capability != 90) return Support::no("it needs a GPU of sm_90");
  if (input.dtype == DType::f32) return Support::no("it takes f16 and bf16");
  if (input.numel() == 0 || rows_of(problem) > max_rows)
    return Support::no(text("it takes up to {} rows", max_rows));
  if (weight.numel() == 0 || !has_vector_rows(weight) || weight.shape[1] > INT32_MAX / 64 ||
      weight.shape[0] > INT32_MAX / 4) {
    return Support::no("the weight's rows must be whole, aligned 16-byte vectors");
  }
  if (problem.op.as<ops::FusedLinear>().norm_eps && input.dtype == DType::f16)
    return Support::no("an input that is not yet normalised may leave the range of f16");
  if (!problem.has(At::scales) && rows_of(problem) > max_matvec_rows)
    return Support::no(text("it takes up to {} rows without scales", max_matvec_rows));
  if (problem.has(At::scales)) {
    if (Support quantised = supports_quantised(problem); !quantised.supported) return quantised;
  }
  if (!has_vector_rows(input) || axes_loop<1>({&input}, 0, input.rank() - 1).rank > 1)
    return Support::after_copy_of(At::input);
  if (problem.has(At::norm_weight) && !has_vector_rows(problem.inputs[At::norm_weight]))
    return Support::after_copy_of(At::norm_weight);
  if (Support epilogue = Epilogue::supports(problem); !epilogue.supported) return epilogue;
  const int distance = Epilogue(problem, band_pairs).distance;
  if ((distance != 1 && distance % band_pairs != 0) || weight.shape[0] < 2 * band_pairs ||
      weight.strides[0] < weight.shape[1]) {
    return Support::no(text("it takes distinct rows of the weight, {} at a time", band_pairs));
  }
  if (choices(problem, 1).empty()) return Support::no("its tiles do not fit in shared memory");
  Support support = Support::yes();
  support.reluctant = !is_fastest(problem);
  return support;
}

template <class T>
auto kernel_for(WeightFormat format, bool grouped) {
  using enum WeightFormat;
  if (format == int8) return grouped ? &skinny_gemm<T, int8, true> : &skinny_gemm<T, int8, false>;
  if (format == fp8) return &skinny_gemm<T, fp8, true>;
  if (format == int4) return &skinny_gemm<T, int4, true>;
  return &skinny_gemm<T, dense, false>;
}

Prepared prepare(const Case& problem, const Choice& choice) {
  require_among(choices(problem, SIZE_MAX), choice);
  const TensorDesc& input = problem.inputs[At::input];
  const TensorDesc& weight = problem.inputs[At::weight];
  const auto in_vectors = [](const TensorDesc& desc, int64_t stride) {
    return stride * static_cast<int64_t>(size_of(desc.dtype)) / vector_bytes;
  };
  Launcher<Params> launcher =
      tiled(problem, static_cast<int>(choice.data[0]), static_cast<int>(choice.data[1]));
  Params& p = launcher.params;
  p.input_stride =
      in_vectors(input, axes_loop<1>({&input}, 0, input.rank() - 1).inner_strides()[0]);
  p.weight_stride = in_vectors(weight, weight.strides[0]);
  p.groups = groups_of(problem);
  if (p.groups > 1) p.group_steps = Divisor(p.vectors / p.groups / step_vectors);
  p.eps = static_cast<float>(problem.op.as<ops::FusedLinear>().norm_eps.value_or(0));
  p.inverse_k = 1 / static_cast<float>(input.shape.back());
  p.constant_weight = true;
  for (const std::size_t i : {At::weight, At::scales, At::zero_points, At::norm_weight})
    p.constant_weight = p.constant_weight && (!problem.has(i) || problem.inputs[i].constant);
  p.has_f32_scales = problem.has(At::scales) && problem.inputs[At::scales].dtype == DType::f32;
  launcher.kernel = with_half_type(
      input.dtype, [&]<class T>(T) { return kernel_for<T>(format_of(problem), p.groups > 1); });
  // A launch that starts early puts two blocks on an SM that its predecessor leaves free, and those
  // take twice as long. A GEMM with a norm usually follows one without, which leaves none free.
  if (!p.normed && std::cmp_less_equal(launcher.blocks, problem.gpu->multiprocessors))
    launcher.shared_bytes = lone_bytes;
  launcher.prefers_shared = true;
  return prepared_launch(launcher);
}

}  // namespace
}  // namespace runner::cuda::sm90::skinny

namespace runner::cuda::sm90 {

void add_skinny_gemm_kernel(KernelDefs& defs) {
  for (const auto op : {ops::Linear::name, ops::FusedLinear::name, ops::FusedQkv::name}) {
    defs.push_back(own_kernel<skinny::Params>("cuda.gemm_skinny", op,
                                              {.priority = 21,
                                               .supports = skinny::supports,
                                               .choices = skinny::choices,
                                               .prepare = skinny::prepare,
                                               .describe_fault = QkvWriter::describe_fault}));
  }
}

}  // namespace runner::cuda::sm90
