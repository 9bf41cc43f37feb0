#include "src/kernels/cuda/attention/attention_split.cuh"

// The host side of split-KV decode: its tilings, scratch and launches.
namespace runner::cuda::flash {
namespace {

using Kernel = void (*)(SplitKvDecode::Params);

template <class T, int D, bool fp8>
Kernel instance(const AttentionShape& shape, int max_rows) {
  if constexpr (D > 128) {
    return split_kv_decode<T, D, 1, true, fp8>;
  } else {
    return shape.adjusts_scores() ? split_kv_decode<T, D, 2, true, fp8>
           : max_rows > 8         ? split_kv_decode<T, D, 2, false, fp8>
                                  : split_kv_decode<T, D, 1, false, fp8>;
  }
}

/// The kernel instance for a case, and the rows and columns that one block takes.
struct Blocking {
  Blocking(const Case& problem, int max_rows) {
    with_head_type(problem, [&]<class T, class Size>(T, Size) {
      columns = Size::value;
      combining = combine<T>;
      const AttentionShape shape(problem);
      kernel = shape.has_fp8_cache ? instance<T, Size::value, true>(shape, max_rows)
                                   : instance<T, Size::value, false>(shape, max_rows);
      rows = std::min(max_rows, Size::value > 128 ? 8 : 16);
      return 0;
    });
    row_tiles = divide_up(max_rows, rows);
  }

  [[nodiscard]] const void* address() const { return reinterpret_cast<const void*>(kernel); }

  [[nodiscard]] int cluster_limit() const {
    return largest_cluster(address(), SplitKvDecode::max_warps * warp_size);
  }

  /// How many warps of the kernel fit in the registers of an SM, which has four partitions.
  [[nodiscard]] int resident_warps() const {
    constexpr int lane_registers_per_partition = 512;
    cudaFuncAttributes attributes{};
    gpu::check(cudaFuncGetAttributes(&attributes, address()), "loading a kernel");
    return 4 * (lane_registers_per_partition / round_up(attributes.numRegs, 8));
  }

  Kernel kernel = nullptr;
  Kernel combining = nullptr;
  int columns = 0;
  int rows = 0;
  int row_tiles = 0;
};

}  // namespace

std::vector<SplitKvDecode::Tiling> SplitKvDecode::tilings(const Case& problem, int max_rows) {
  const AttentionShape shape(problem);
  const Blocking blocking(problem, max_rows);
  const int64_t sms = problem.gpu->multiprocessors;
  const int64_t resident = blocking.resident_warps();
  const int64_t unsplit = shape.batch * shape.kv_heads * blocking.row_tiles;
  const int64_t keys = shape.window > 0
                           ? std::min(shape.window + max_rows / shape.group() - 1, shape.slots)
                           : shape.slots;
  const auto steps = divide_up<int64_t>(keys, step_keys);

  // Take as many warps as the GPU holds at once, but no warp without a step of keys.
  const auto filled = [&](int64_t splits) {
    splits = std::clamp<int64_t>(splits, 1, std::min<int64_t>(steps, max_splits));
    if (splits < max_cluster_blocks) splits = std::bit_floor(static_cast<unsigned>(splits));
    const int64_t room = resident / divide_up(unsplit * splits, sms);
    const int64_t warps =
        std::min(std::clamp<int64_t>(room, 2, max_warps), divide_up(steps, splits));
    return Tiling{static_cast<int>(splits), static_cast<int>(warps)};
  };
  // More splits than fit in a cluster need the `combine` kernel, which pays only for many steps.
  const int64_t cluster = blocking.cluster_limit();
  int64_t splits = std::min(2 * sms / unsplit, divide_up<int64_t>(steps, 4));
  if (splits > cluster) {
    splits = steps <= 6 * max_warps * cluster ? cluster : std::min(splits, sms / unsplit);
  }
  Tiling even = filled(splits);
  // Large clusters leave some SMs unused, so nearly as many warps as fit would take a second wave.
  if (even.splits > 2 && even.splits <= cluster && unsplit * even.splits > sms &&
      8 * unsplit * even.splits * even.warps > 7 * resident * sms) {
    even = filled(even.splits / 2);
  }
  // Merging more warps takes longer than a few more steps.
  if (even.splits > 1 && steps <= 16 * even.splits) even.warps = std::min(even.warps, 4);

  std::vector<Tiling> all;
  const auto offer = [&](Tiling tiling) {
    if (std::find(all.begin(), all.end(), tiling) == all.end()) all.push_back(tiling);
  };
  // Splitting by length needs `combine` too, and pays once a single sequence could take long.
  constexpr int64_t max_balanced = 1024;
  const bool may_differ = shape.batch > 1 && shape.batch <= max_balanced &&
                          (shape.packed() || problem.has(shape.inputs.kv_lengths));
  const auto balanced = [&](int64_t waves) {
    constexpr int warps = 4;
    const int64_t blocks = waves * sms * (resident / warps);
    return Tiling{1, warps, static_cast<int>(divide_up(blocks * shape.batch, unsplit))};
  };
  // Each of its blocks reads all lengths, which takes an eighth of the time for hundreds of them.
  // By then, there is so much other work that a sequence must be longer to hold it up.
  const bool balances =
      may_differ && steps > std::max<int64_t>(16 * even.splits * even.warps, unsplit / 8);
  if (may_differ && steps > 32) even.warps = std::max(even.warps, 4);
  offer(balances ? balanced(2) : even);
  for (const int waves : {1, 2, 4}) {
    if (may_differ && steps > 8) offer(balanced(waves));
  }
  // Tuning sees equal lengths, and would pick a tiling that is several times slower on unequal
  // ones.
  if (balances && problem.scratch_limit == SIZE_MAX) return all;
  for (const int64_t other : {1, 2, 4, 8, 16, 32, 64}) {
    if (other > 1 && unsplit * other > 16 * sms) break;
    const Tiling tiling = filled(other);
    offer(tiling);
    for (const int warps : {4, 8}) {
      if (warps * tiling.splits <= steps) offer({tiling.splits, warps});
    }
  }
  return all;
}

SplitKvDecode::SplitKvDecode(const Case& problem, int max_rows, Tiling tiling,
                             const RaggedSchedule& schedule)
    : partials_offset_(schedule.scratch_bytes()),
      ranges_offset_(partials_offset_),
      scratch_bytes_(partials_offset_) {
  const Blocking blocking(problem, max_rows);
  Params params{AttentionParams(problem), max_rows,      blocking.rows,
                blocking.row_tiles,       tiling.splits, tiling.extra_splits};
  const bool clustered = tiling.splits <= blocking.cluster_limit();
  const int cluster = clustered ? tiling.splits : 1;
  params.schedule = schedule.sizes();
  params.schedule.blocks = round_up(params.schedule.blocks, cluster);
  const int columns = blocking.columns / cluster;
  const int sources = cluster * tiling.warps;
  const int spare_lanes = tiling.warps * warp_size / (blocking.rows * columns / 4);
  params.cluster_bits = std::countr_zero(static_cast<unsigned>(cluster));
  params.team_bits =
      std::bit_width(std::clamp<unsigned>(std::min(spare_lanes, sources / 2), 1, warp_size)) - 1;

  const int64_t heads = int64_t{params.batch} * params.kv_heads;
  const int64_t work_items = int64_t{params.batch} * params.splits + params.extra_splits;
  const int floats = barrier_floats + sources * blocking.rows * partial_floats(columns);
  attention_ = {
      blocking.kernel,
      blocks_for(params.schedule.blocks + work_items * params.kv_heads * params.row_tiles, 1),
      static_cast<unsigned>(tiling.warps * warp_size),
      floats * sizeof(float),
      params,
      cluster};
  attention_.load();
  const int64_t wave = int64_t{blocking.resident_warps()} * problem.gpu->multiprocessors;
  starts_early_ = int64_t{attention_.blocks} * tiling.warps < 2 * wave;
  if (params.splits == cluster && params.extra_splits == 0) return;
  combine_ = {
      blocking.combining,
      blocks_for(heads * max_rows * params.value_size / 4, combine_threads >> combine_team_bits),
      combine_threads, 0, params};
  combine_.load();
  ranges_offset_ +=
      sizeof(float) * work_items * params.kv_heads * max_rows * partial_floats(params.value_size);
  scratch_bytes_ = ranges_offset_ + sizeof(int2) * params.batch;
}

void SplitKvDecode::launch(const Arguments& arguments, Stream stream) const {
  Params params = attention_.params;
  params.bind(arguments);
  auto* scratch = static_cast<char*>(arguments.scratch);
  params.partials = reinterpret_cast<float*>(scratch + partials_offset_);
  params.split_ranges = reinterpret_cast<int2*>(scratch + ranges_offset_);
  attention_.launch(params, arguments.dependent && starts_early_, stream);
  if (combine_.kernel != nullptr) combine_.launch(params, arguments.dependent, stream);
}

}  // namespace runner::cuda::flash
