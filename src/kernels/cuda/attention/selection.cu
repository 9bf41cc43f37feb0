#include <optional>

#include "src/kernels/common/serving.h"
#include "src/kernels/cuda/attention/flash_common.cuh"

// Selects between split-KV decode (cuda.attention_split) and FlashAttention prefill
// (cuda.attention_tiled), and lists their tilings.
//
// cuda.attention_mixed serves packed tokens in two steps: decode for the sequences with few
// rows, along with the ragged schedule, and then prefill for the others.
namespace runner::cuda {
namespace {

using flash::FlashPrefill;
using flash::SplitKvDecode;

constexpr int64_t short_prompt = 256;
/// Up to this many queries, cuDNN's faster inner loop does not repay the copies of its operands.
constexpr int64_t long_prompt = 4096;
constexpr int decode_block_rows = 16;

struct Launches {
  RaggedSchedule schedule{};
  std::optional<SplitKvDecode> decode{};
  std::optional<FlashPrefill> prefill{};
};

Support supports_flash(const Case& problem) { return flash::supports_located_keys(problem, 256); }

/// The most rows that a sequence may have to go to the decode kernel. With no more packed tokens
/// than sequences, that is one token. Otherwise it also covers the few of speculative decoding.
int decode_rows(const AttentionShape& shape) {
  const int64_t few = shape.tokens <= shape.batch ? 1 : decode_block_rows / shape.group();
  const int64_t tokens = shape.packed() ? std::clamp<int64_t>(few, 1, shape.tokens) : shape.tokens;
  return static_cast<int>(tokens * shape.group());
}

/// Accepts decoding, and a few queries over many keys, where prefill would have few, long blocks.
Support supports_split(const Case& problem) {
  const AttentionShape shape(problem);
  if (shape.packed()) return Support::no("it takes no offsets");
  if (shape.window > 0 && !shape.causal) return Support::no("it takes only causal windows");
  const int64_t rows = shape.tokens * shape.group();
  const int64_t prefill_blocks =
      shape.batch * shape.kv_heads * divide_up<int64_t>(rows, 4 * FlashPrefill::warp_rows);
  const bool few_blocks = shape.tokens <= short_prompt && shape.slots > short_prompt &&
                          2 * prefill_blocks <= problem.gpu->multiprocessors;
  if (shape.tokens > 1 && rows > 2 * decode_block_rows && !few_blocks) {
    return Support::no("it is for a few queries");
  }
  return supports_flash(problem);
}

Support supports_tiled(const Case& problem) {
  Support support = supports_flash(problem);
  const AttentionShape shape(problem);
  // cuDNN is faster where our kernels have no wgmma, but it takes no sinks.
  support.reluctant =
      shape.tokens > long_prompt && !shape.has_sinks() && problem.gpu->compute_capability != 90;
  return support;
}

Support supports_mixed(const Case& problem) {
  return AttentionShape(problem).packed() ? supports_flash(problem)
                                          : Support::no("it is for packed tokens");
}

// A choice's data is the prefill kernel's warps, and then the decode kernel's tiling. Zeros mean
// that the kernel does not run.

std::vector<Choice> split_choices(const Case& problem, std::size_t /*most*/) {
  std::vector<Choice> choices;
  for (const auto [splits, warps, extra] :
       SplitKvDecode::tilings(problem, decode_rows(AttentionShape(problem)))) {
    const std::string how = extra > 0 ? text("balanced{}", extra) : text("splits{}", splits);
    choices.push_back({text("{}_warps{}", how, warps), {0, splits, warps, extra}});
  }
  return choices;
}

std::vector<Choice> tiled_choices(const Case& problem, std::size_t /*most*/) {
  std::vector<Choice> choices;
  for (const int warps : FlashPrefill::warp_counts(problem)) {
    choices.push_back({text("rows{}", warps * FlashPrefill::warp_rows), {warps, 0, 0, 0}});
  }
  return choices;
}

/// Combines the first choice of either kernel with every choice of the other.
std::vector<Choice> mixed_choices(const Case& problem, std::size_t most) {
  const AttentionShape shape(problem);
  std::vector<Choice> splits = split_choices(problem, most);
  if (shape.tokens * shape.group() <= decode_rows(shape)) return splits;
  const std::vector<Choice> tiled = tiled_choices(problem, most);
  std::vector<Choice> choices;
  const auto add = [&](const Choice& decode, const Choice& prefill) {
    choices.push_back({decode.name + "_" + prefill.name, decode.data});
    choices.back().data[0] = prefill.data[0];
  };
  for (const Choice& prefill : tiled) add(splits[0], prefill);
  for (std::size_t i = 1; i < splits.size(); ++i) add(splits[i], tiled[0]);
  return choices;
}

template <auto choices>
Prepared prepare(const Case& problem, const Choice& choice) {
  require_among(choices(problem, SIZE_MAX), choice);
  const AttentionShape shape(problem);
  const auto number = [&](std::size_t i) { return static_cast<int>(choice.data[i]); };
  const int warps = number(0);
  const SplitKvDecode::Tiling tiling{number(1), number(2), number(3)};
  Launches launches;
  if (shape.packed()) {
    launches.schedule = RaggedSchedule(problem, std::max(warps, 1) * FlashPrefill::warp_rows,
                                       decode_rows(shape) + 1);
  }
  const std::size_t scheduled = launches.schedule.scratch_bytes();
  if (tiling.splits > 0)
    launches.decode.emplace(problem, decode_rows(shape), tiling, launches.schedule);
  if (warps > 0) launches.prefill.emplace(problem, warps, launches.schedule);
  return Prepared::of(launches, launches.decode ? launches.decode->scratch_bytes() : scheduled);
}

void launch(const Arguments& arguments, Stream stream) {
  const auto& [schedule, decode, prefill] = arguments.data<Launches>();
  decode ? decode->launch(arguments, stream) : schedule.launch(arguments, stream);
  if (prefill) prefill->launch(arguments, stream);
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

void add_flash_attention_kernels(KernelDefs& defs) {
  for (const auto op : {ops::Attention::name, ops::PagedAttention::name}) {
    defs.push_back(define<split_choices>("cuda.attention_split", op, 40, supports_split));
  }
  defs.push_back(
      define<tiled_choices>("cuda.attention_tiled", ops::Attention::name, 30, supports_tiled));
  defs.back().marks_non_finite = true;
  for (const auto op : {ops::PagedAttention::name, ops::RaggedAttention::name}) {
    defs.push_back(define<mixed_choices>("cuda.attention_mixed", op, 30, supports_mixed));
  }
}

}  // namespace runner::cuda
