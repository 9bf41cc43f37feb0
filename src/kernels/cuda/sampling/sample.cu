#include <cfloat>

#include "src/base/loop.h"
#include "src/kernels/common/power_of_two.h"
#include "src/kernels/common/sampling.h"
#include "src/kernels/common/serving.h"
#include "src/kernels/cuda/primitives/any_dtype.cuh"
#include "src/kernels/cuda/primitives/cluster.cuh"

// A cluster of blocks passes over one row a few times, and sorts nothing. Top-k finds its bound
// digit by digit. Top-p takes the best draw, and while the likelier tokens outweigh p, the best
// among those: that ends at the best of the tokens that top-p keeps. Weights add up as integers, so
// the number of blocks, and hence the batch, has no bearing on a draw.
namespace runner::cuda {
namespace {

using sampling::quad;
using std::uint64_t;

constexpr int threads = 1024;
constexpr int digit_bits = 10;  ///< A thread for each bin.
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

/// An integer that orders as the value does, with NaN above all and the two zeros equal.
__device__ unsigned rank_of(float value) {
  const unsigned bits = __float_as_uint(value + 0.F);
  return isnan(value) ? UINT32_MAX : value < 0 ? ~bits : bits | 0x80000000U;
}

__device__ float value_of(unsigned rank) {
  return __uint_as_float((rank & 0x80000000U) != 0 ? rank & 0x7FFFFFFFU : ~rank);
}

struct Tally {
  uint64_t best = 0;  ///< A rank, above the complement of an id: the first of equals wins.
  uint64_t mass = 0;  ///< The likeliest token has 2^mass_bits.

  [[nodiscard]] __device__ int id() const { return static_cast<int>(~best); }
  [[nodiscard]] __device__ unsigned rank() const { return static_cast<unsigned>(best >> 32U); }
  __device__ void offer(float score, int id) {
    best = max(best, uint64_t{rank_of(score)} << 32U | ~static_cast<unsigned>(id));
  }
  __device__ void merge_lanes() {
    for (int distance = warp_size / 2; distance > 0; distance /= 2) {
      best = max(best, __shfl_xor_sync(all_lanes, best, distance));
      mass += __shfl_xor_sync(all_lanes, mass, distance);
    }
  }
};

/// What a row's draws share.
struct Lottery {
  uint64_t seed;
  uint64_t position;
  float greatest;
  float coldness;  ///< 1 / temperature.
  /// The likeliest token is always kept, so only those that could beat it need their noise, which
  /// is at most -log(u). Their bits are below their weight times this, which has room for rounding.
  float odds = 0;

  __device__ Lottery(uint64_t key, uint64_t step, const Tally& likeliest, float temperature)
      : seed(key),
        position(step),
        greatest(value_of(likeliest.rank())),
        coldness(fminf(1 / temperature, FLT_MAX)) {
    const auto [a, b, c, d] = bits(likeliest.id());
    const int word = likeliest.id() % quad;
    const float noise = sampling::gumbel(word == 0 ? a : word == 1 ? b : word == 2 ? c : d);
    odds = 1.01F * power_of_two(32 - mass_bits - noise * log2_e);
  }

  [[nodiscard]] __device__ sampling::Bits bits(int id) const {
    return sampling::random_bits(seed, position, static_cast<unsigned>(id) / quad);
  }
};

/// What other blocks read is held twice and used in turn, so one barrier serves each exchange.
struct Shared {
  ulonglong2 of_warps[warp_size];
  ulonglong2 of_block[2];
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
  int turn = 0;

  [[nodiscard]] __device__ float logit(int id) const {
    return static_cast<float>(logits[id * p.token_stride]);
  }

  __device__ void sync() const { p.cluster > 1 ? sync_cluster() : __syncthreads(); }

  template <class Value>
  [[nodiscard]] __device__ Value of_block(const Value& own, int block) const {
    return p.cluster > 1 ? read_in_block(own, block) : own;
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

  /// Over the whole cluster, for every thread.
  __device__ Tally merged(Tally tally) {
    tally.merge_lanes();
    if (lane == 0) shared.of_warps[thread / warp_size] = {tally.best, tally.mass};
    __syncthreads();
    ulonglong2* own = &shared.of_block[turn++ % 2];
    if (thread < warp_size) {
      tally = {shared.of_warps[lane].x, shared.of_warps[lane].y};
      tally.merge_lanes();
      if (lane == 0) *own = {tally.best, tally.mass};
    }
    sync();
    const ulonglong2 theirs = lane < p.cluster ? of_block(*own, lane) : ulonglong2{};
    tally = {theirs.x, theirs.y};
    tally.merge_lanes();
    return tally;
  }

  __device__ Tally likeliest() {
    Tally tally;
    for_quads<4>([&](int first, const float (&values)[quad]) {
#pragma unroll
      for (int e = 0; e < quad; ++e) tally.offer(values[e], first + e);
    });
    return merged(tally);
  }

  /// The sum of `count` over the threads before this one.
  [[nodiscard]] __device__ unsigned sum_before(unsigned count) const {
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

  /// A rank that the `k` greatest logits and their equals reach, and no others.
  __device__ unsigned rank_of_top(unsigned k) {
    // A 16-bit type's values differ within the first two digits.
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
          const unsigned rank = rank_of(value);
          if ((rank & known) == prefix) atomicAdd(&bins[(rank >> shift) % threads], 1U);
        }
      });
      sync();
      const unsigned bin = threads - 1 - thread;
      unsigned count = 0;
#pragma unroll
      for (int block = 0; block < most_cluster_blocks; ++block) {
        if (block < p.cluster) count += of_block(bins[bin], block);
      }
      const unsigned above = sum_before(count);
      if (above < k && k <= above + count) shared.found = {bin, k - above, count};
      __syncthreads();
      prefix |= shared.found.x << shift;
      known |= (threads - 1U) << shift;
      k = shared.found.y;
      if (k == shared.found.z) break;
    }
    return prefix;
  }

  /// The best draw among the logits of `least` or more, and their mass.
  __device__ Tally draw(float least, const Lottery& lottery) {
    Tally tally;
    for_quads<2>([&](int first, const float (&values)[quad]) {
      if (fmaxf(fmaxf(values[0], values[1]), fmaxf(values[2], values[3])) < least) return;
      const sampling::Bits bits = lottery.bits(first);
#pragma unroll
      for (int e = 0; e < quad; ++e) {
        const float scaled = (values[e] - lottery.greatest) * lottery.coldness;
        const float weight = values[e] < least ? 0 : power_of_two(scaled * log2_e + mass_bits);
        tally.mass += __float2uint_rn(weight);
        if (static_cast<float>(bits[e]) < weight * lottery.odds) {
          tally.offer(scaled + sampling::gumbel(bits[e]), first + e);
        }
      }
    });
    return merged(tally);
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
  const Tally likeliest = row.likeliest();
  const float greatest = value_of(likeliest.rank());
  int id = likeliest.id();
  if (!(temperature <= 0) || !isfinite(greatest)) {
    const float top_p = setting(sampling::top_p, 1.F);
    const int64_t top_k = setting(sampling::top_k, int64_t{0});
    const uint64_t seed = setting(sampling::seed, int64_t{0});
    const uint64_t position = setting(sampling::position, int64_t{0});
    if (isnan(temperature) || isnan(top_p) || !isfinite(greatest)) {
      if (leads)
        p.fault.report(index, isfinite(greatest) ? sampling::bad_setting : sampling::bad_logits);
    } else {
      unsigned least = rank_of(-INFINITY) + 1;
      if (top_k > 0 && top_k < p.vocabulary) {
        least = max(least, row.rank_of_top(static_cast<unsigned>(top_k)));
      }
      const Lottery lottery(seed, position, likeliest, temperature);
      double allowed = -1;
      for (;;) {
        const Tally drawn = row.draw(value_of(least), lottery);
        const auto mass = static_cast<double>(drawn.mass);
        if (mass < allowed) break;
        if (allowed < 0) allowed = fmaxf(top_p, 0) * mass;
        id = drawn.id();
        least = rank_of(row.logit(id)) + 1;
        if (top_p >= 1 || least > likeliest.rank()) break;
      }
    }
  }
  if (leads) p.output[index] = id;
  // Others may still be reading this block's shared memory.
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

/// As many blocks to a row as there are multiprocessors for, but none without a few quads. Clusters
/// cannot fill every multiprocessor, since each lies within one group of them.
std::vector<Choice> choices(const Case& problem, std::size_t /*most*/) {
  if (!has_clusters(reinterpret_cast<const void*>(kernel_for(problem)))) {
    return numbered_choices("blocks", 1, {});
  }
  const Shape& shape = problem.inputs[0].shape;
  const int64_t wanted =
      std::min(problem.gpu->multiprocessors * 7 / 8 / shape[0], shape[1] / (2 * threads * quad));
  return numbered_choices("blocks", std::clamp<int64_t>(wanted, 1, most_cluster_blocks),
                          {1, 2, 4, most_cluster_blocks});
}

Prepared prepare(const Case& problem, const Choice& choice) {
  const TensorDesc& logits = problem.inputs[0];
  Params params{.vocabulary = static_cast<int>(logits.shape[1]),
                .token_stride = logits.strides[1],
                .cluster = number_in(choice, most_cluster_blocks)};
  for (std::size_t i = 0; i < problem.inputs.size(); ++i) {
    const TensorDesc& desc = problem.inputs[i];
    if (problem.has(i))
      params.inputs[i] = {{}, desc.dtype, broadcast_stride(desc, 0, i == 0 ? 2 : 1)};
  }
  return prepared_launch<Params>(
      {kernel_for(problem), blocks_for(logits.shape[0] * params.cluster, 1), threads, 0, params});
}

void launch(const Arguments& arguments, Stream stream) {
  const auto& launcher = arguments.data<Launcher<Params>>();
  Params params = launcher.params;
  for (std::size_t i = 0; i < arguments.inputs.size(); ++i)
    params.inputs[i].data = arguments.inputs[i];
  params.output = arguments.output<int64_t>(0);
  params.fault = arguments.fault;
  launch_clusters(launcher, params.cluster, params, arguments.dependent, stream);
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
