#include <bit>

#include "kernels/cuda/attention_tiles.cuh"

namespace runner::cuda {
namespace {

using tiles::Params;

constexpr int most_splits = 64;
/// Up to this many queries, cuDNN's faster inner loop does not repay its extra launches.
constexpr int64_t short_prompt = 256;

struct Launchers {
  Launcher<Params> attention;
  Launcher<Params> combine;
};

int64_t blocks_of(const AttentionShape& shape, int64_t block_rows) {
  return shape.batch * shape.kv_heads * divide_up(shape.tokens * shape.group(), block_rows);
}

/// For decoding, and for prompts too small to give every multiprocessor a wide block.
Support supports_split(const Case& problem) {
  const AttentionShape shape(problem);
  const bool few_rows = shape.tokens == 1 || shape.tokens * shape.group() <= 2 * tiles::warp_rows;
  const bool few_blocks =
      shape.tokens <= short_prompt &&
      2 * blocks_of(shape, tiles::Layout<64, true>::block_rows) <= problem.gpu->multiprocessors;
  if (!few_rows && !few_blocks) return Support::no("it is for a few queries");
  return supports_tensor_core_attention(problem);
}

Support supports_wide(const Case& problem) {
  Support support = supports_tensor_core_attention(problem);
  support.reluctant = problem.inputs[0].shape[2] > short_prompt;
  return support;
}

/// Splits to fill the GPU, once a block would otherwise have more tiles than `combine` costs.
std::vector<Choice> split_choices(const Case& problem, std::size_t /*most*/) {
  const AttentionShape shape(problem);
  const int64_t all_tiles = divide_up<int64_t>(shape.slots, tiles::tile_keys);
  const int64_t most = std::min<int64_t>(all_tiles, most_splits);
  const int64_t filling = 2 * problem.gpu->multiprocessors / blocks_of(shape, tiles::warp_rows);
  const auto even = [&](int64_t splits) {
    return divide_up(all_tiles, divide_up(all_tiles, std::clamp<int64_t>(splits, 1, most)));
  };
  return numbered_choices("splits", all_tiles <= 4 ? 1 : even(filling),
                          {1, even(2), even(filling / 2), even(filling), even(2 * filling)});
}

template <class T, int D, bool wide>
Launchers launchers_for(Params params) {
  using Layout = tiles::Layout<D, wide>;
  params.row_tiles = divide_up(params.rows(), Layout::block_rows);
  const int64_t kv_rows = int64_t{params.batch} * params.kv_heads;
  return {{tiles::attention<T, D, wide>, blocks_for(kv_rows * params.row_tiles * params.splits, 1),
           tiles::threads, Layout::shared_bytes, params},
          {tiles::combine<T>,
           blocks_for(kv_rows * params.rows() * params.value_size / 8, tiles::threads),
           tiles::threads, 0, params}};
}

template <bool wide>
Prepared prepare(const Case& problem, const Choice& choice) {
  Params params{AttentionParams(problem)};
  if (!wide) params.splits = number_in(choice, most_splits);
  // Exact for every row below 2^31.
  params.group_shift = 31 + std::bit_width(params.group - 1U);
  params.group_multiplier = static_cast<unsigned>(
      divide_up<std::uint64_t>(std::uint64_t{1} << params.group_shift, params.group));
  const int size = std::max(params.size, params.value_size);
  const auto by_size = [&]<class T>(T) {
    return size <= 64    ? launchers_for<T, 64, wide>(params)
           : size <= 128 ? launchers_for<T, 128, wide>(params)
                         : launchers_for<T, 256, wide>(params);
  };
  const Launchers launchers =
      problem.inputs[0].dtype == DType::f16 ? by_size(__half{}) : by_size(__nv_bfloat16{});
  launchers.attention.load();
  if (params.splits == 1) return Prepared::of(launchers);
  launchers.combine.load();
  return Prepared::of(launchers, sizeof(float) * params.batch * params.kv_heads * params.rows() *
                                     params.splits * params.partial_floats());
}

void launch(const Arguments& arguments, Stream stream) {
  const auto& [attention, combine] = arguments.data<Launchers>();
  Params params = attention.params;
  params.bind(arguments);
  params.partials = static_cast<float*>(arguments.scratch);
  attention.launch(params, arguments.dependent, stream);
  if (params.splits > 1) combine.launch(params, arguments.dependent, stream);
}

}  // namespace

void add_tiled_attention_kernels(KernelDefs& defs) {
  KernelDef def{.name = "cuda.attention_split",
                .op = std::string(ops::Attention::name),
                .priority = 40,
                .supports = supports_split,
                .choices = split_choices,
                .prepare = prepare<false>,
                .launch = launch,
                .describe_fault = describe_attention_fault,
                .dependent_launch = true};
  defs.push_back(def);
  def.name = "cuda.attention_tiled";
  def.priority = 30;
  def.supports = supports_wide;
  def.choices = nullptr;
  def.prepare = prepare<true>;
  defs.push_back(def);
}

}  // namespace runner::cuda
