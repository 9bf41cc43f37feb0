#include <cfloat>

#include "src/kernels/common/serving.h"
#include "src/kernels/cuda/attention/attention.cuh"
#include "src/kernels/cuda/primitives/any_dtype.cuh"

// cuda.attention_plain: the fallback without tensor cores, for f32 and odd head sizes.
//
// A block of 128 threads takes one query of one head. Each of its 8 teams of 16 lanes takes every
// eighth key, loads it straight from global memory, and keeps an online softmax. The teams' results
// are merged through shared memory at the end.
namespace runner::cuda {
namespace {

constexpr int team_lanes = 16;
constexpr int teams = 8;
constexpr int width = 4;
constexpr int pass_elements = team_lanes * width;
constexpr int max_passes = 9;

struct Params : AttentionParams {
  DType dtype{};
  bool in_vectors = false;  ///< Only for f32.
  int places = 0;           ///< Blocks per head: a sequence's tokens, or the schedule's tiles.
};

struct Launches {
  RaggedSchedule schedule;
  Launcher<Params> attention;
};

/// Loads four elements of a row from `first` on, with zeros beyond the row's end.
__device__ Pack<float, width> load(const Params& p, const AttentionOperand& operand, int64_t row,
                                   int first, int size) {
  Pack<float, width> pack{};
  if (first >= size) return pack;
  const DType dtype = &operand != &p.query && p.kv_bytes == 1 ? DType::f8e4m3 : p.dtype;
  if (p.in_vectors) return load_pack<width>(static_cast<const float*>(operand.data) + row + first);
#pragma unroll
  for (int e = 0; e < width; ++e) {
    if (first + e < size) pack.set(e, load_any<float>(operand.data, dtype, row + first + e));
  }
  return pack;
}

template <int passes>
__global__ void __launch_bounds__(teams* team_lanes)
    fallback_attention(const __grid_constant__ Params p) {
  __shared__ float acc[teams][passes * pass_elements];
  __shared__ float maxima[teams];
  __shared__ float row_sums[teams];
  const auto thread = static_cast<int>(threadIdx.x);
  const int team = thread / team_lanes;
  const int first = thread % team_lanes * width;
  const auto place = static_cast<int>(blockIdx.x % p.places);
  const auto head = static_cast<int>(blockIdx.x / p.places % p.heads());
  const int kv_head = head / p.group;
  begin_kernel();
  const auto [item, token] =
      p.packed ? p.tiles()[place]
               : RowTile{static_cast<int>(blockIdx.x / p.places / p.heads()), place};
  if (token < 0) return;
  const Sequence seq = p.packed ? p.sequences[item] : p.sequence(item, thread + token + head == 0);
  const KeyRange seen = p.visible(seq, token);
  const auto own_row = [&, item = item, token = token](const AttentionOperand& operand) {
    return operand.offset(item, head, seq.first_query + token);
  };
  const int64_t mask_row =
      p.mask.offset(p.mask_period.remainder(item), head, seq.first_query + token);

  Pack<float, width> query[passes];
  Pack<float, width> output_acc[passes]{};
#pragma unroll
  for (int i = 0; i < passes; ++i) {
    query[i] = load(p, p.query, own_row(p.query), first + i * pass_elements, p.size);
  }
  float row_max = -FLT_MAX;
  float row_sum = 0;
  for (int start = seen.begin; start < seen.end; start += teams) {
    // Both teams of a warp take part in its shuffles, even if one has run out of keys.
    const int slot = min(start + team, seen.end - 1);
    const int64_t page = p.paged ? p.block_table.at(item, slot / p.page_size) : item;
    const bool exists = !p.paged || (page >= 0 && page < p.pages);
    if (!exists && first == 0) p.fault.report(page, bad_page);
    const int in_page = p.paged ? slot % p.page_size : seq.first_key + slot;
    Pack<float, width> value[passes];
    float score = 0;
#pragma unroll
    for (int i = 0; i < passes; ++i) {
      const int at = exists ? first + i * pass_elements : INT32_MAX;
      const auto key = load(p, p.key, p.key.offset(page, kv_head, in_page), at, p.size);
      value[i] = load(p, p.value, p.value.offset(page, kv_head, in_page), at, p.value_size);
#pragma unroll
      for (int e = 0; e < width; ++e) score += query[i][e] * key[e];
    }
    const float bias = p.mask.term(mask_row, slot) + p.key_term(item, slot);
    score = p.score(warp_reduce<team_lanes>(score, Sum{})) + bias;
    if (start + team >= seen.end || bias == -INFINITY) continue;
    const float next = fmaxf(row_max, score);
    const float rescale = expf(row_max - next);
    const float weight = expf(score - next);
    row_max = next;
    row_sum = row_sum * rescale + weight;
#pragma unroll
    for (int i = 0; i < passes; ++i) {
#pragma unroll
      for (int e = 0; e < width; ++e)
        output_acc[i].set(e, output_acc[i][e] * rescale + weight * value[i][e]);
    }
  }

#pragma unroll
  for (int i = 0; i < passes * width; ++i) {
    acc[team][first + i / width * pass_elements + i % width] = output_acc[i / width][i % width];
  }
  if (first == 0) {
    maxima[team] = row_max;
    row_sums[team] = row_sum;
  }
  __syncthreads();
  const float sink = p.sinks.data != nullptr ? p.sinks.term(0, head) : -INFINITY;
  row_max = fmaxf(row_max, sink);
  for (const float other : maxima) row_max = fmaxf(row_max, other);
  for (int e = thread; e < p.value_size; e += teams * team_lanes) {
    float merged_acc = 0;
    float merged_sum = expf(sink - row_max);
    for (int from = 0; from < teams; ++from) {
      const float weight = expf(maxima[from] - row_max);
      merged_acc += weight * acc[from][e];
      merged_sum += weight * row_sums[from];
    }
    store_any(const_cast<void*>(p.output.data), p.dtype, own_row(p.output) + e,
              merged_sum == 0 ? 0 : merged_acc / merged_sum);
  }
}

Support supports(const Case& problem) {
  Support sizes =
      supports_attention_sizes(AttentionShape(problem), max_passes * pass_elements, true);
  if (!sizes.supported) return sizes;
  for (std::size_t i = 0; i < 3; ++i) {
    if (problem.inputs[i].strides.back() != 1) return Support::after_copy_of(i);
  }
  return Support::reluctantly();
}

Prepared prepare(const Case& problem, const Choice& /*choice*/) {
  const auto& inputs = problem.inputs;
  Params params{AttentionParams(problem), inputs[0].dtype,
                inputs[1].dtype == DType::f32 &&
                    std::all_of(inputs.begin(), inputs.begin() + 3, has_vector_rows)};
  const RaggedSchedule schedule =
      params.packed ? RaggedSchedule(problem, params.group, 1) : RaggedSchedule();
  params.places = std::max(params.packed ? schedule.tile_count() : params.tokens, 1);
  const bool small = std::max(params.size, params.value_size) <= 2 * pass_elements;
  const int items = params.packed ? std::min(params.batch, 1) : params.batch;
  const Launches launches{schedule,
                          {small ? fallback_attention<2> : fallback_attention<max_passes>,
                           static_cast<unsigned>(items * params.heads() * params.places),
                           teams * team_lanes, 0, params}};
  launches.attention.load();
  return Prepared::of(launches, schedule.scratch_bytes());
}

void launch(const Arguments& arguments, Stream stream) {
  const auto& [schedule, attention] = arguments.data<Launches>();
  schedule.launch(arguments, stream);
  Params params = attention.params;
  params.bind(arguments);
  if (attention.blocks > 0) attention.launch(params, arguments.dependent, stream);
}

}  // namespace

void add_fallback_attention_kernel(KernelDefs& defs) {
  for (const auto op : attention_ops) {
    defs.push_back({.name = "cuda.attention_plain",
                    .op = std::string(op),
                    .priority = 0,
                    .supports = supports,
                    .prepare = prepare,
                    .launch = launch,
                    .describe_fault = describe_attention_fault,
                    .dependent_launch = true,
                    .fallback = true});
  }
}

}  // namespace runner::cuda
