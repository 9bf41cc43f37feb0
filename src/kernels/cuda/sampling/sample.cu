#include <cfloat>

#include "src/base/loop.h"
#include "src/kernels/common/power_of_two.h"
#include "src/kernels/common/sampling.h"
#include "src/kernels/common/serving.h"
#include "src/kernels/cuda/primitives/any_dtype.cuh"
#include "src/kernels/cuda/primitives/cluster.cuh"

// cuda.sample: Gumbel-max sampling with temperature, top-k and top-p, without sorting.
//
// A cluster of up to 8 blocks of 1,024 threads takes one row. All warps make the same passes over
// the logits, four tokens (a quad) at a time, and reduce through shuffles, shared memory and DSMEM:
// - The first pass finds the greatest logit.
// - Top-k finds its threshold by radix select, with a pass for each 10-bit digit.
// - Top-p is rejection sampling. A pass draws a token. While the likelier tokens outweigh p, the
//   next pass draws again among those, which ends at the best draw of the tokens that top-p keeps.
//
// Probability mass is summed in integers, so a draw depends on neither the number of blocks nor the
// batch.
namespace runner::cuda {
namespace {

using sampling::quad;
using std::uint64_t;

constexpr int threads = 1024;
constexpr int digit_bits = 10;  ///< The histogram has one bin for each thread.
constexpr float mass_bits = 31;
constexpr float log2_e = 1.44269504F;

struct Params {
  struct Setting {
    const void* data = nullptr;
    DType dtype{};
    int64_t stride = 0;
  };
  Setting inputs[6]{};
  int vocabulary = 0;
  int64_t token_stride = 0;
  int cluster = 1;
  int64_t* output = nullptr;
  FaultSink fault{};
};

/// An integer key with the same order as the value, where NaN is the greatest and -0 equals +0.
__device__ unsigned ordered_key(float value) {
  const unsigned bits = __float_as_uint(value + 0.F);
  return isnan(value) ? UINT32_MAX : value < 0 ? ~bits : bits | 0x80000000U;
}

__device__ float value_of(unsigned key) {
  return __uint_as_float((key & 0x80000000U) != 0 ? key & 0x7FFFFFFFU : ~key);
}

/// What a pass reduces: the token with the best score, and the total probability mass.
struct BestAndMass {
  uint64_t best = 0;  ///< The key above the complement of the id, so that ties go to the lowest id.
  uint64_t mass = 0;  ///< In fixed point, where the likeliest token has 2^mass_bits.

  [[nodiscard]] __device__ int id() const { return static_cast<int>(~best); }
  [[nodiscard]] __device__ unsigned key() const { return static_cast<unsigned>(best >> 32U); }
  __device__ void offer(float score, int id) {
    best = max(best, uint64_t{ordered_key(score)} << 32U | ~static_cast<unsigned>(id));
  }
  __device__ void merge_warp() {
    for (int distance = warp_size / 2; distance > 0; distance /= 2) {
      best = max(best, __shfl_xor_sync(all_lanes, best, distance));
      mass += __shfl_xor_sync(all_lanes, mass, distance);
    }
  }
};

/// The state that all draws of a row share.
struct GumbelState {
  uint64_t seed;
  uint64_t position;
  float max_logit;
  float inverse_temperature;  ///< At most FLT_MAX.
  /// The likeliest token is always kept, so only tokens that could beat it need their Gumbel noise,
  /// which is at most -log(u). Those have random bits below their weight times this factor, which
  /// includes a margin for rounding.
  float odds = 0;

  __device__ GumbelState(uint64_t key, uint64_t step, const BestAndMass& likeliest,
                         float temperature)
      : seed(key),
        position(step),
        max_logit(value_of(likeliest.key())),
        inverse_temperature(fminf(1 / temperature, FLT_MAX)) {
    const auto [a, b, c, d] = bits(likeliest.id());
    const int word = likeliest.id() % quad;
    const float noise = sampling::gumbel(word == 0 ? a : word == 1 ? b : word == 2 ? c : d);
    odds = 1.01F * power_of_two(32 - mass_bits - noise * log2_e);
  }

  [[nodiscard]] __device__ sampling::Bits bits(int id) const {
    return sampling::random_bits(seed, position, static_cast<unsigned>(id) / quad);
  }
};

/// What other blocks read is double-buffered, so that each exchange needs only one cluster barrier.
struct Shared {
  ulonglong2 per_warp[warp_size];
  ulonglong2 per_block[2];
  unsigned bins[2][threads];
  unsigned warp_counts[warp_size];
  uint3 found;
};

template <class T>
struct Row {
  const Params& p;
  Shared& shared;
  const T* logits;
  int thread = static_cast<int>(threadIdx.x);
  int lane = thread % warp_size;
  int exchanges = 0;

  [[nodiscard]] __device__ float logit(int id) const {
    return static_cast<float>(logits[id * p.token_stride]);
  }

  __device__ void sync() const { p.cluster > 1 ? sync_cluster() : __syncthreads(); }

  template <class Value>
  [[nodiscard]] __device__ Value load_from_block(const Value& own, int block) const {
    return p.cluster > 1 ? load_dsmem(own, block) : own;
  }

  /// Calls `visit(first id, logits)` for this thread's quads, with -inf beyond the vocabulary.
  template <int at_once, class Visitor>
  __device__ void for_quads(const Visitor& visit) const {
    const int stride = p.cluster * threads * quad;
    for (int first = (static_cast<int>(blockIdx.x) % p.cluster * threads + thread) * quad;
         first < p.vocabulary; first += at_once * stride) {
      T given[at_once][quad];
#pragma unroll
      for (int i = 0; i < at_once * quad; ++i) {
        const int id = min(first + i / quad * stride + i % quad, p.vocabulary - 1);
        given[i / quad][i % quad] = logits[id * p.token_stride];
      }
#pragma unroll
      for (int u = 0; u < at_once; ++u) {
        float values[quad];
#pragma unroll
        for (int e = 0; e < quad; ++e) {
          const bool real = first + u * stride + e < p.vocabulary;
          values[e] = real ? static_cast<float>(given[u][e]) : -INFINITY;
        }
        visit(first + u * stride, values);
      }
    }
  }

  /// Reduces over the whole cluster. Every thread gets the result.
  __device__ BestAndMass cluster_reduce(BestAndMass partial) {
    partial.merge_warp();
    if (lane == 0) shared.per_warp[thread / warp_size] = {partial.best, partial.mass};
    __syncthreads();
    ulonglong2* own = &shared.per_block[exchanges++ % 2];
    if (thread < warp_size) {
      partial = {shared.per_warp[lane].x, shared.per_warp[lane].y};
      partial.merge_warp();
      if (lane == 0) *own = {partial.best, partial.mass};
    }
    sync();
    const ulonglong2 theirs = lane < p.cluster ? load_from_block(*own, lane) : ulonglong2{};
    partial = {theirs.x, theirs.y};
    partial.merge_warp();
    return partial;
  }

  __device__ BestAndMass likeliest() {
    BestAndMass partial;
    for_quads<4>([&](int first, const float (&values)[quad]) {
#pragma unroll
      for (int e = 0; e < quad; ++e) partial.offer(values[e], first + e);
    });
    return cluster_reduce(partial);
  }

  /// The sum of `count` over the block's threads before this one.
  [[nodiscard]] __device__ unsigned block_exclusive_sum(unsigned count) const {
    unsigned sum = count;
    for (int distance = 1; distance < warp_size; distance *= 2) {
      const unsigned other = __shfl_up_sync(all_lanes, sum, distance);
      if (lane >= distance) sum += other;
    }
    if (lane == warp_size - 1) shared.warp_counts[thread / warp_size] = sum;
    __syncthreads();
    const unsigned earlier = lane < thread / warp_size ? shared.warp_counts[lane] : 0;
    return __reduce_add_sync(all_lanes, earlier) + sum - count;
  }

  /// Finds a key that the `k` greatest logits and their equals reach, and no others.
  __device__ unsigned radix_select(unsigned k) {
    // The values of a 16-bit type already differ within the first two digits.
    constexpr int digits = sizeof(T) == 2 ? 2 : 4;
    unsigned prefix = 0;
    unsigned known = 0;
    for (int digit = 0; digit < digits; ++digit) {
      const int shift = max(32 - (digit + 1) * digit_bits, 0);
      unsigned* bins = shared.bins[digit % 2];
      bins[thread] = 0;
      __syncthreads();
      for_quads<4>([&](int /*first*/, const float (&values)[quad]) {
#pragma unroll
        for (const float value : values) {
          const unsigned key = ordered_key(value);
          if ((key & known) == prefix) atomicAdd(&bins[(key >> shift) % threads], 1U);
        }
      });
      sync();
      const unsigned bin = threads - 1 - thread;
      unsigned count = 0;
#pragma unroll
      for (int block = 0; block < max_cluster_blocks; ++block) {
        if (block < p.cluster) count += load_from_block(bins[bin], block);
      }
      const unsigned above = block_exclusive_sum(count);
      if (above < k && k <= above + count) shared.found = {bin, k - above, count};
      __syncthreads();
      prefix |= shared.found.x << shift;
      known |= (threads - 1U) << shift;
      k = shared.found.y;
      if (k == shared.found.z) break;
    }
    return prefix;
  }

  /// Draws among the logits of `threshold` or more, and sums their mass.
  __device__ BestAndMass draw(float threshold, const GumbelState& noise_state) {
    BestAndMass partial;
    for_quads<2>([&](int first, const float (&values)[quad]) {
      if (fmaxf(fmaxf(values[0], values[1]), fmaxf(values[2], values[3])) < threshold) return;
      const sampling::Bits bits = noise_state.bits(first);
#pragma unroll
      for (int e = 0; e < quad; ++e) {
        const float scaled = (values[e] - noise_state.max_logit) * noise_state.inverse_temperature;
        const float weight = values[e] < threshold ? 0 : power_of_two(scaled * log2_e + mass_bits);
        partial.mass += __float2uint_rn(weight);
        if (static_cast<float>(bits[e]) < weight * noise_state.odds) {
          partial.offer(scaled + sampling::gumbel(bits[e]), first + e);
        }
      }
    });
    return cluster_reduce(partial);
  }
};

template <class T>
__global__ void __launch_bounds__(threads) sample(const __grid_constant__ Params p) {
  __shared__ Shared shared;
  const auto index = static_cast<int>(blockIdx.x) / p.cluster;
  const bool leads = threadIdx.x == 0 && blockIdx.x % p.cluster == 0;
  const auto setting = [&]<class Number>(sampling::Input input, Number otherwise) {
    const auto& [data, dtype, stride] = p.inputs[input];
    return data != nullptr ? load_any<Number>(data, dtype, index * stride) : otherwise;
  };
  Row<T> row{p, shared, static_cast<const T*>(p.inputs[0].data) + index * p.inputs[0].stride};
  begin_kernel();

  const float temperature = setting(sampling::temperature, 1.F);
  const BestAndMass likeliest = row.likeliest();
  const float max_logit = value_of(likeliest.key());
  int id = likeliest.id();
  if (!(temperature <= 0) || !isfinite(max_logit)) {
    const float top_p = setting(sampling::top_p, 1.F);
    const int64_t top_k = setting(sampling::top_k, int64_t{0});
    const uint64_t seed = setting(sampling::seed, int64_t{0});
    const uint64_t position = setting(sampling::position, int64_t{0});
    if (isnan(temperature) || isnan(top_p) || !isfinite(max_logit)) {
      if (leads)
        p.fault.report(index, isfinite(max_logit) ? sampling::bad_setting : sampling::bad_logits);
    } else {
      unsigned threshold = ordered_key(-INFINITY) + 1;
      if (top_k > 0 && top_k < p.vocabulary) {
        threshold = max(threshold, row.radix_select(static_cast<unsigned>(top_k)));
      }
      const GumbelState noise_state(seed, position, likeliest, temperature);
      double allowed = -1;
      for (;;) {
        const BestAndMass drawn = row.draw(value_of(threshold), noise_state);
        const auto mass = static_cast<double>(drawn.mass);
        if (mass < allowed) break;
        if (allowed < 0) allowed = fmaxf(top_p, 0) * mass;
        id = drawn.id();
        threshold = ordered_key(row.logit(id)) + 1;
        if (top_p >= 1 || threshold > likeliest.key()) break;
      }
    }
  }
  if (leads) p.output[index] = id;
  // Do not exit while other blocks may still be reading this block's shared memory.
  if (p.cluster > 1) sync_cluster();
}

auto kernel_for(const Case& problem) {
  return with_float_type(problem.inputs[0].dtype, []<class T>(T) { return &sample<T>; });
}

Support supports(const Case& problem) {
  constexpr int64_t most = 1 << 27;
  const Shape& shape = problem.inputs[0].shape;
  return shape[0] <= most && shape[1] <= most
             ? Support::yes()
             : Support::no(text("it takes up to {} rows and tokens", most));
}

/// Prefers as many blocks per row as there are SMs for, with at least two quads per thread.
/// Clusters cannot fill every SM, since each must lie within one GPC.
std::vector<Choice> choices(const Case& problem, std::size_t /*most*/) {
  const int most = largest_cluster(reinterpret_cast<const void*>(kernel_for(problem)), threads);
  const Shape& shape = problem.inputs[0].shape;
  const int64_t wanted =
      std::min(problem.gpu->multiprocessors * 7 / 8 / shape[0], shape[1] / (2 * threads * quad));
  return numbered_choices("blocks", std::clamp<int64_t>(wanted, 1, most),
                          {1, std::min(2, most), std::min(4, most), most});
}

Prepared prepare(const Case& problem, const Choice& choice) {
  const TensorDesc& logits = problem.inputs[0];
  Params params{.vocabulary = static_cast<int>(logits.shape[1]),
                .token_stride = logits.strides[1],
                .cluster = number_in(choice, max_cluster_blocks)};
  for (std::size_t i = 0; i < problem.inputs.size(); ++i) {
    const TensorDesc& desc = problem.inputs[i];
    if (problem.has(i))
      params.inputs[i] = {{}, desc.dtype, broadcast_stride(desc, 0, i == 0 ? 2 : 1)};
  }
  return prepared_launch<Params>({kernel_for(problem),
                                  blocks_for(logits.shape[0] * params.cluster, 1), threads, 0,
                                  params, params.cluster});
}

void launch(const Arguments& arguments, Stream stream) {
  const auto& launcher = arguments.data<Launcher<Params>>();
  Params params = launcher.params;
  for (std::size_t i = 0; i < arguments.inputs.size(); ++i)
    params.inputs[i].data = arguments.inputs[i];
  params.output = arguments.output<int64_t>(0);
  params.fault = arguments.fault;
  launcher.launch(params, arguments.dependent, stream);
}

}  // namespace

void add_sample_kernel(KernelDefs& defs) {
  defs.push_back({.name = "cuda.sample",
                  .op = std::string(ops::Sample::name),
                  .priority = 0,
                  .supports = supports,
                  .choices = choices,
                  .prepare = prepare,
                  .launch = launch,
                  .describe_fault = describe_sample_fault,
                  .dependent_launch = true});
}

}  // namespace runner::cuda
