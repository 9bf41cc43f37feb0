#include <cfloat>

#include "kernels/cuda/any_dtype.cuh"
#include "kernels/cuda/attention.cuh"

// Attention without tensor cores, for f32 and for odd head sizes. A block takes one query; teams
// of 16 lanes each take every eighth key, and are merged at the end.
namespace runner::cuda {
namespace {

constexpr int team_lanes = 16;
constexpr int teams = 8;
constexpr int width = 4;
constexpr int pass = team_lanes * width;
constexpr int most_passes = 8;

struct Params : AttentionParams {
  DType dtype{};
  bool in_vectors = false;  ///< Only for f32.
};

/// Four elements of a row from `first` on, with zeros beyond its end.
__device__ Pack<float, width> load(const Params& p, const AttentionOperand& operand, int64_t row,
                                   int first, int size) {
  Pack<float, width> pack{};
  if (first >= size) return pack;
  if (p.in_vectors) return load_pack<width>(static_cast<const float*>(operand.data) + row + first);
#pragma unroll
  for (int e = 0; e < width; ++e) {
    if (first + e < size) pack.set(e, load_any<float>(operand.data, p.dtype, row + first + e));
  }
  return pack;
}

template <int passes>
__global__ void __launch_bounds__(teams* team_lanes) attention(const __grid_constant__ Params p) {
  __shared__ float sums[teams][passes * pass];
  __shared__ float greatests[teams];
  __shared__ float totals[teams];
  const auto thread = static_cast<int>(threadIdx.x);
  const int team = thread / team_lanes;
  const int first = thread % team_lanes * width;
  const auto token = static_cast<int>(blockIdx.x % p.tokens);
  const auto head = static_cast<int>(blockIdx.x / p.tokens % p.heads());
  const auto item = static_cast<int>(blockIdx.x / p.tokens / p.heads());
  begin_kernel();
  const int visible = p.lengths(item, thread + token + head == 0).visible(token);

  Pack<float, width> query[passes];
  Pack<float, width> sum[passes]{};
#pragma unroll
  for (int i = 0; i < passes; ++i) {
    query[i] = load(p, p.query, p.query.offset(item, head, token), first + i * pass, p.size);
  }
  float greatest = -FLT_MAX;
  float total = 0;
  for (int start = 0; start < visible; start += teams) {
    // Both teams of a warp take part in its shuffles, even if one has run out of keys.
    const int slot = min(start + team, visible - 1);
    Pack<float, width> value[passes];
    float score = 0;
#pragma unroll
    for (int i = 0; i < passes; ++i) {
      const int at = first + i * pass;
      const auto key = load(p, p.key, p.key.offset(item, head / p.group, slot), at, p.size);
      value[i] = load(p, p.value, p.value.offset(item, head / p.group, slot), at, p.value_size);
#pragma unroll
      for (int e = 0; e < width; ++e) score += query[i][e] * key[e];
    }
    score = reduce_lanes<team_lanes>(score, Sum{}) * p.scale;
    if (start + team >= visible) continue;
    const float next = fmaxf(greatest, score);
    const float shrink = expf(greatest - next);
    const float weight = expf(score - next);
    greatest = next;
    total = total * shrink + weight;
#pragma unroll
    for (int i = 0; i < passes; ++i) {
#pragma unroll
      for (int e = 0; e < width; ++e) sum[i].set(e, sum[i][e] * shrink + weight * value[i][e]);
    }
  }

#pragma unroll
  for (int i = 0; i < passes * width; ++i) {
    sums[team][first + i / width * pass + i % width] = sum[i / width][i % width];
  }
  if (first == 0) {
    greatests[team] = greatest;
    totals[team] = total;
  }
  __syncthreads();
  for (const float other : greatests) greatest = fmaxf(greatest, other);
  for (int e = thread; e < p.value_size; e += teams * team_lanes) {
    float all_sums = 0;
    float all_totals = 0;
    for (int from = 0; from < teams; ++from) {
      const float weight = expf(greatests[from] - greatest);
      all_sums += weight * sums[from][e];
      all_totals += weight * totals[from];
    }
    store_any(const_cast<void*>(p.output.data), p.dtype, p.output.offset(item, head, token) + e,
              all_totals == 0 ? 0 : all_sums / all_totals);
  }
}

Support supports(const Case& problem) {
  Support sizes = supports_attention_sizes(AttentionShape(problem), most_passes * pass);
  if (!sizes.supported) return sizes;
  for (std::size_t i = 0; i < 3; ++i) {
    if (problem.inputs[i].strides[3] != 1) return Support::after_copy_of(i);
  }
  return Support::reluctantly();
}

Prepared prepare(const Case& problem, const Choice& /*choice*/) {
  const auto& inputs = problem.inputs;
  const Params params{AttentionParams(problem), inputs[0].dtype,
                      inputs[0].dtype == DType::f32 &&
                          std::all_of(inputs.begin(), inputs.begin() + 3, has_vector_rows)};
  const bool small = std::max(params.size, params.value_size) <= 2 * pass;
  return prepared_launch<Params>(
      {small ? attention<2> : attention<most_passes>,
       static_cast<unsigned>(params.batch * params.heads() * params.tokens), teams * team_lanes, 0,
       params});
}

}  // namespace

void add_plain_attention_kernel(KernelDefs& defs) {
  defs.push_back(own_kernel<Params>("cuda.attention_plain", ops::Attention::name,
                                    {.priority = 0,
                                     .supports = supports,
                                     .prepare = prepare,
                                     .describe_fault = describe_attention_fault}));
}

}  // namespace runner::cuda
