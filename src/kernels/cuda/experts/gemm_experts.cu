// cuda.gemm_experts: the grouped GEMM of a mixture of experts, on the kernel of
// gemm/mixed/kernel.cuh. It reads the chosen experts in place, in any format.
//
// With few tokens, each (token, choice) pair is a tile of its own, and a thread-block cluster adds
// up a token's choices. Otherwise the pairs are first sorted by expert, so that each is read once.
#include "src/kernels/common/portable/expert_linear.h"
#include "src/kernels/cuda/experts/steps.cuh"
#include "src/kernels/cuda/gemm/mixed/gemm.cuh"
#include "src/kernels/kernel_defs.h"
#include "src/ops/fused/experts.h"

namespace runner::cuda {
namespace {

using At = ops::ExpertsAt;
using mixed::Routing;
using mixed::Tiling;

static_assert(At::scales == mixed::Weight::scales && At::zero_points == mixed::Weight::zero_points);

/// What the memory reads in the time of the sort and of a separate sum.
constexpr int64_t sorting_bytes = 12 << 20;
constexpr int64_t most_direct_pairs = 256;

struct Sizes {
  explicit Sizes(const Case& problem)
      : weight(problem, problem.op.as<ops::ExpertLinear>().fp4),
        experts(problem.inputs[At::weight].shape[0]),
        tokens(problem.inputs[At::ids].shape[0]),
        choices(problem.inputs[At::ids].shape[1]),
        pairs(tokens * choices) {}

  mixed::Weight weight;
  int64_t experts, tokens, choices, pairs;
};

struct Launches {
  mixed::Gemm gemm;
  Launcher<experts::SortParams> sort;
  Launcher<experts::PermuteParams> permute;
  Launcher<experts::SumParams> sum;
  /// Offsets in the scratch.
  std::size_t tiles = 0, order = 0, permuted = 0, results = 0;
};

Support supports(const Case& problem) {
  const Sizes sizes(problem);
  if (sizes.experts < 1 || sizes.experts > experts::max_experts || sizes.pairs < 1 ||
      sizes.pairs * std::max(sizes.weight.k, sizes.weight.columns) / 8 > INT32_MAX / 4) {
    return Support::no(text("it takes 1 to {} experts, and at least one id", experts::max_experts));
  }
  if (Support operands = mixed::supports_operands(problem, sizes.weight); !operands.supported)
    return operands;
  for (const std::size_t i : {At::ids, At::bias, At::permutation, At::shares, At::residual}) {
    const bool is_aligned =
        i != At::residual || !problem.has(i) || problem.inputs[i].alignment >= vector_bytes;
    if (problem.has(i) && !(problem.inputs[i].is_contiguous() && is_aligned))
      return Support::after_copy_of(i);
  }
  return Support::yes();
}

/// A choice's data is a Tiling's, and then the Routing.
std::vector<Choice> choices(const Case& problem, std::size_t /*most*/) {
  const Sizes sizes(problem);
  std::vector<Choice> direct;
  std::vector<Choice> sorted;
  const auto offer = [](std::vector<Choice>& list, std::string_view word, Routing routing,
                        const Tiling& tiling) {
    Choice& choice = list.emplace_back(tiling.choice());
    choice.name = text("{}_{}", word, choice.name);
    choice.data.push_back(static_cast<int64_t>(routing));
  };
  if (sizes.pairs <= most_direct_pairs) {
    if (problem.has(At::shares) && problem.gpu->compute_capability == 90 &&
        sizes.choices <= max_cluster_blocks) {
      offer(direct, "summed", Routing::summed,
            {mixed::warpgroup_rows[0], static_cast<int>(sizes.choices), true});
    }
    for (const Tiling& tiling :
         mixed::tilings(problem, sizes.weight, sizes.pairs, 1, max_cluster_blocks)) {
      offer(direct, "direct", Routing::direct, tiling);
    }
  }
  // The busier experts decide, since a tile that is too small reads its weights again.
  const int64_t used = std::min(sizes.experts, sizes.pairs);
  const int64_t rows = std::min(sizes.tokens, divide_up(sizes.pairs * 3 / 2, used));
  for (const Tiling& tiling : mixed::tilings(problem, sizes.weight, used, rows, 1)) {
    if (tiling.rows <= 128) offer(sorted, "sorted", Routing::sorted, tiling);
  }
  // About so many pairs choose an expert that an earlier token has chosen too.
  const double repeats = static_cast<double>(sizes.pairs * (sizes.pairs - sizes.choices)) /
                         static_cast<double>(2 * sizes.experts);
  if (repeats * static_cast<double>(sizes.weight.bytes()) > sorting_bytes) direct.swap(sorted);
  direct.insert(direct.end(), sorted.begin(), sorted.end());
  return direct;
}

Prepared prepare(const Case& problem, const Choice& choice) {
  require_among(choices(problem, SIZE_MAX), choice);
  const Sizes sizes(problem);
  const TensorDesc& input = problem.inputs[At::input];
  const Tiling tiling = Tiling::of(choice);
  const auto pairs = static_cast<int>(sizes.pairs);
  const auto experts = static_cast<int>(sizes.experts);
  const auto routing = static_cast<Routing>(choice.data.back());
  const auto per_input = static_cast<int>(input.rank() == 2 ? sizes.choices : 1);
  const int64_t stride = axes_loop<1>({&input}, 0, input.rank() - 1).inner_strides()[0];
  const bool permutes = problem.has(At::permutation);
  // An input for each choice comes from an earlier layer of the same experts, so the ids are there.
  const mixed::Params params{
      .prefetches = routing != Routing::sorted && input.rank() == 3,
      .input_stride = static_cast<unsigned>((permutes ? sizes.weight.k : stride) / 8),
      .routing = routing,
      .experts = experts,
      .pairs_per_input = Divisor(permutes ? 1 : per_input),
      .share_type = problem.has(At::shares) ? problem.inputs[At::shares].dtype : DType::f32,
      .epilogue = Epilogue(problem, mixed::tile_pairs)};

  Launches launches;
  if (routing == Routing::sorted) launches.sort = experts::sorting(pairs, experts, tiling.rows);
  const int tiles = launches.sort.params.tile_count;
  launches.gemm = {problem, sizes.weight, tiling,
                   routing == Routing::sorted   ? tiles
                   : routing == Routing::direct ? pairs
                                                : sizes.tokens,
                   params};
  std::size_t scratch = launches.gemm.scratch_bytes();
  const auto reserve = [&](std::size_t bytes) {
    return std::exchange(scratch, scratch + round_up<std::size_t>(bytes, 256));
  };
  if (routing == Routing::sorted) {
    launches.tiles = reserve(tiles * sizeof(mixed::ExpertTile));
    launches.order = reserve(pairs * sizeof(int));
  }
  if (permutes) {
    launches.permute =
        experts::permuting(pairs, {static_cast<int>(sizes.weight.k), experts, per_input, stride});
    launches.permuted = reserve(2 * sizes.pairs * sizes.weight.k);
  }
  if (problem.has(At::shares) && routing != Routing::summed) {
    launches.sum =
        experts::summing(input.dtype, {problem.outputs[0].numel(), sizes.weight.columns,
                                       static_cast<int>(sizes.choices), params.share_type});
    launches.results = reserve(2 * sizes.pairs * sizes.weight.columns);
  }
  return Prepared::of(launches, scratch);
}

void launch(const Arguments& arguments, Stream stream) {
  const auto& launches = arguments.data<Launches>();
  char* const scratch = static_cast<char*>(arguments.scratch);
  mixed::Params p = launches.gemm.bound(arguments);
  p.ids = indices(arguments, At::ids);
  p.expert_bias = arguments.input<void>(At::bias);
  p.shares = arguments.input<void>(At::shares);
  p.epilogue.residual = arguments.input<void>(At::residual);
  p.epilogue.output = arguments.outputs[0];
  if (launches.permute.kernel != nullptr) {
    experts::PermuteParams own = launches.permute.params;
    own.ids = p.ids;
    own.permutation = indices(arguments, At::permutation);
    own.input = arguments.input<std::uint16_t>(At::input);
    own.output = reinterpret_cast<std::uint16_t*>(scratch + launches.permuted);
    own.fault = arguments.fault;
    launches.permute.launch(own, arguments.dependent, stream);
    p.input = reinterpret_cast<const uint4*>(own.output);
  }
  if (launches.sort.kernel != nullptr) {
    experts::SortParams own = launches.sort.params;
    own.ids = p.ids;
    p.tiles = own.tiles = reinterpret_cast<mixed::ExpertTile*>(scratch + launches.tiles);
    p.order = own.order = reinterpret_cast<int*>(scratch + launches.order);
    own.fault = arguments.fault;
    launches.sort.launch(own, arguments.dependent, stream);
  }
  if (launches.sum.kernel == nullptr) return launches.gemm.launch(p, arguments.dependent, stream);
  experts::SumParams own = launches.sum.params;
  own.shares = p.shares;
  own.residual = std::exchange(p.epilogue.residual, nullptr);
  own.output = std::exchange(p.epilogue.output, scratch + launches.results);
  own.input = p.epilogue.output;
  launches.gemm.launch(p, arguments.dependent, stream);
  launches.sum.launch(own, arguments.dependent, stream);
}

}  // namespace

void add_expert_gemm_kernel(KernelDefs& defs) {
  for (const auto op : {ops::ExpertLinear::name, ops::FusedExperts::name}) {
    defs.push_back({.name = "cuda.gemm_experts",
                    .op = std::string(op),
                    .priority = 10,
                    .supports = supports,
                    .choices = choices,
                    .prepare = prepare,
                    .launch = launch,
                    .describe_fault = portable::ExpertLinear::describe_fault,
                    .dependent_launch = true});
  }
}

}  // namespace runner::cuda
