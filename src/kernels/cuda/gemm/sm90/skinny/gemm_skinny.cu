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

Params params_of(const Case& problem) {
  Params p{{problem, band_pairs}};
  p.spans = divide_up(p.vectors, span_vectors);
  return p;
}

/// How many clusters the GPU holds with one block on each SM. It may be none.
int clusters_in_wave(int cluster) {
  const auto* kernel =
      reinterpret_cast<const void*>(&skinny_gemm<__half, WeightFormat::dense, false>);
  load_kernel(kernel, lone_bytes);
  if (cluster > largest_cluster(kernel, threads, lone_bytes)) return 0;
  cudaLaunchAttribute attribute{};
  attribute.id = cudaLaunchAttributeClusterDimension;
  attribute.val.clusterDim = {static_cast<unsigned>(cluster), 1, 1};
  const cudaLaunchConfig_t config{
      static_cast<unsigned>(cluster), threads, lone_bytes, nullptr, &attribute, 1};
  int count = 0;
  gpu::check(cudaOccupancyMaxActiveClusters(&count, kernel, &config), "sizing clusters");
  return count;
}

/// The launch in which `cluster` blocks, and `warp_splits` warps of each, split K. It lacks the
/// kernel.
Launcher<Params> tiled(const Case& problem, Params p, int cluster, int64_t wave, int warp_splits) {
  const int each = expansion(format_of(problem));
  p.cluster = Divisor(cluster);
  p.warp_splits = Divisor(warp_splits);
  const auto bands = divide_up<int64_t>(p.epilogue.pairs(), band_pairs);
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
  const Params p = params_of(problem);
  std::vector<std::pair<double, Choice>> timed;
  for (int cluster = 1; cluster <= std::min(p.spans, max_cluster_blocks); cluster *= 2) {
    const int wave = clusters_in_wave(cluster);
    for (int splits = 1; wave > 0 && splits <= warps; splits *= 2) {
      const Launcher<Params> launcher = tiled(problem, p, cluster, wave, splits);
      if (launcher.shared_bytes > lone_bytes || splits / 2 * cluster >= p.spans) continue;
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

bool is_fastest(const Case& problem, const Params& p) {
  const bool is_large =
      std::min<int64_t>(p.epilogue.columns, problem.inputs[At::input].shape.back()) >=
      least_large_side;
  const WeightFormat format = format_of(problem);
  if (format == WeightFormat::dense) return is_large;
  // cuda.matvec takes no groups of 8-bit weights.
  return (format != WeightFormat::int4 && p.groups > 1) || p.rows > (is_large ? 1 : 2);
}

Support supports(const Case& problem) {
  const DType dtype = problem.inputs[At::input].dtype;
  if (problem.gpu->compute_capability != 90) return Support::no("it needs a GPU of sm_90");
  if (dtype == DType::f32) return Support::no("it takes f16 and bf16");
  Support support =
      FewRowOperands::supports(problem, problem.has(At::scales) ? max_rows : max_matvec_rows);
  if (!support.supported) return support;
  const Params p = params_of(problem);
  if (p.groups == 1 && format_of(problem) == WeightFormat::fp8)
    return Support::no("the other kernels are faster for fp8 without groups");
  if (p.groups != 1 &&
      (p.vectors % (p.groups * step_vectors) != 0 || problem.inputs[At::scales].dtype != dtype))
    return Support::no("it takes groups that are multiples of 64 bytes");
  if ((p.epilogue.distance != 1 && p.epilogue.distance % band_pairs != 0) ||
      p.epilogue.columns < 2 * band_pairs || p.weight_stride < p.vectors) {
    return Support::no(text("it takes distinct rows of the weight, {} at a time", band_pairs));
  }
  if (p.vectors > 1 << 20 || choices(problem, 1).empty())
    return Support::no("its tiles do not fit in shared memory");
  support.reluctant = !is_fastest(problem, p);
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
  const auto cluster = static_cast<int>(choice.data[0]);
  Launcher<Params> launcher = tiled(problem, params_of(problem), cluster, clusters_in_wave(cluster),
                                    static_cast<int>(choice.data[1]));
  Params& p = launcher.params;
  if (p.groups > 1) p.group_steps = Divisor(p.vectors / p.groups / step_vectors);
  // The norm's weight is prefetched too.
  if (problem.has(At::norm_weight) && !problem.inputs[At::norm_weight].constant)
    p.constant_weight = false;
  launcher.kernel = with_half_type(problem.inputs[At::input].dtype, [&]<class T>(T) {
    return kernel_for<T>(format_of(problem), p.groups > 1);
  });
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
