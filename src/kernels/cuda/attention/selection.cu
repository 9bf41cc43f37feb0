#include <optional>

#include "src/kernels/common/serving.h"
#include "src/kernels/cuda/attention/flash_common.cuh"

// Which of the tensor-core kernels take a case, and with what tilings.
namespace runner::cuda {
namespace {

using tiles::Narrow;
using tiles::Wide;

/// Up to this many queries, cuDNN's inner loop does not repay its extra launches.
constexpr int64_t short_prompt = 256;
constexpr int narrow_block_rows = 16;

struct Launches {
  Schedule schedule{};
  std::optional<Narrow> narrow{};
  std::optional<Wide> wide{};
};

Support supports_tiles(const Case& problem) {
  const AttentionShape shape(problem);
  for (const AttentionShape::Steps& steps : {shape.key, shape.value}) {
    if (std::max(steps.token, shape.paged() ? steps.item : 0) > INT32_MAX) {
      return Support::no("it takes keys, and pages, that are less than 4 GiB apart");
    }
  }
  return supports_tensor_core_attention(problem);
}

/// The most rows of a sequence that the narrow kernel takes. With as many sequences as packed
/// tokens, it is for single tokens; otherwise also for the few that speculation adds.
int narrow_rows(const AttentionShape& shape) {
  const int64_t few = shape.tokens <= shape.batch ? 1 : narrow_block_rows / shape.group();
  const int64_t tokens = shape.packed() ? std::clamp<int64_t>(few, 1, shape.tokens) : shape.tokens;
  return static_cast<int>(tokens * shape.group());
}

/// For decoding, and for a few queries over many keys, which would leave wide blocks few and long.
Support supports_split(const Case& problem) {
  const AttentionShape shape(problem);
  if (shape.packed()) return Support::no("it takes no offsets");
  const int64_t rows = shape.tokens * shape.group();
  const int64_t wide_blocks =
      shape.batch * shape.kv_heads * divide_up<int64_t>(rows, 4 * Wide::warp_rows);
  const bool few_blocks = shape.tokens <= short_prompt && shape.slots > short_prompt &&
                          2 * wide_blocks <= problem.gpu->multiprocessors;
  if (shape.tokens > 1 && rows > 2 * narrow_block_rows && !few_blocks) {
    return Support::no("it is for a few queries");
  }
  return supports_tiles(problem);
}

Support supports_tiled(const Case& problem) {
  Support support = supports_tiles(problem);
  const AttentionShape shape(problem);
  // With warpgroup products, cuDNN is ahead only for the largest heads.
  support.reluctant = shape.tokens > short_prompt &&
                      (std::max(shape.size, shape.value_size) > 128 || !Wide::has_warpgroups());
  return support;
}

Support supports_mixed(const Case& problem) {
  return AttentionShape(problem).packed() ? supports_tiles(problem)
                                          : Support::no("it is for packed tokens");
}

// A choice's data is the wide kernel's warps, then the narrow one's tiling; 0 for a kernel that
// does not run.

std::vector<Choice> split_choices(const Case& problem, std::size_t /*most*/) {
  std::vector<Choice> choices;
  for (const auto [splits, warps, spare] :
       Narrow::tilings(problem, narrow_rows(AttentionShape(problem)))) {
    const std::string how = spare > 0 ? text("balanced{}", spare) : text("splits{}", splits);
    choices.push_back({text("{}_warps{}", how, warps), {0, splits, warps, spare}});
  }
  return choices;
}

std::vector<Choice> tiled_choices(const Case& problem, std::size_t /*most*/) {
  std::vector<Choice> choices;
  for (const int warps : Wide::warp_counts(problem)) {
    choices.push_back({text("rows{}", warps * Wide::warp_rows), {warps, 0, 0, 0}});
  }
  return choices;
}

/// The first choice of either kernel, with each of the other's.
std::vector<Choice> mixed_choices(const Case& problem, std::size_t most) {
  const AttentionShape shape(problem);
  std::vector<Choice> splits = split_choices(problem, most);
  if (shape.tokens * shape.group() <= narrow_rows(shape)) return splits;
  const std::vector<Choice> tiled = tiled_choices(problem, most);
  std::vector<Choice> choices;
  const auto add = [&](const Choice& narrow, const Choice& wide) {
    choices.push_back({narrow.name + "_" + wide.name, narrow.data});
    choices.back().data[0] = wide.data[0];
  };
  for (const Choice& wide : tiled) add(splits[0], wide);
  for (std::size_t i = 1; i < splits.size(); ++i) add(splits[i], tiled[0]);
  return choices;
}

template <auto choices>
Prepared prepare(const Case& problem, const Choice& choice) {
  require_among(choices(problem, SIZE_MAX), choice);
  const AttentionShape shape(problem);
  const auto number = [&](std::size_t i) { return static_cast<int>(choice.data[i]); };
  const int warps = number(0);
  const Narrow::Tiling tiling{number(1), number(2), number(3)};
  Launches launches;
  if (shape.packed()) {
    launches.schedule =
        Schedule(problem, std::max(warps, 1) * Wide::warp_rows, narrow_rows(shape) + 1);
  }
  const std::size_t scheduled = launches.schedule.scratch_bytes();
  if (tiling.splits > 0) launches.narrow.emplace(problem, narrow_rows(shape), tiling, scheduled);
  if (warps > 0) launches.wide.emplace(problem, warps, launches.schedule);
  return Prepared::of(launches, launches.narrow ? launches.narrow->scratch_bytes() : scheduled);
}

void launch(const Arguments& arguments, Stream stream) {
  const auto& [schedule, narrow, wide] = arguments.data<Launches>();
  schedule.launch(arguments, stream);
  if (narrow) narrow->launch(arguments, stream);
  if (wide) wide->launch(arguments, stream);
}

template <auto choices>
KernelDef define(const char* name, std::string_view op, int priority,
                 Support (*supports)(const Case&)) {
  return {.name = name,
          .op = std::string(op),
          .priority = priority,
          .supports = supports,
          .choices = choices,
          .prepare = prepare<choices>,
          .launch = launch,
          .describe_fault = describe_attention_fault,
          .dependent_launch = true};
}

}  // namespace

void add_tiled_attention_kernels(KernelDefs& defs) {
  for (const auto op : {ops::Attention::name, ops::PagedAttention::name}) {
    defs.push_back(define<split_choices>("cuda.attention_split", op, 40, supports_split));
  }
  defs.push_back(
      define<tiled_choices>("cuda.attention_tiled", ops::Attention::name, 30, supports_tiled));
  for (const auto op : {ops::PagedAttention::name, ops::RaggedAttention::name}) {
    defs.push_back(define<mixed_choices>("cuda.attention_mixed", op, 30, supports_mixed));
  }
}

}  // namespace runner::cuda
