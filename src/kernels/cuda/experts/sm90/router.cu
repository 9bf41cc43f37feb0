// cuda.router: the whole router of a mixture of experts for up to 8 tokens, on sm_90. That is any
// rms_norm, the linear that gives the scores, and the top-k, each of which alone is a launch of
// little more than latency.
//
// - Tiles: the blocks of one cluster take 16 experts at a time, as the A operand of mma.sync.
// - Warps: they split K, and their sums go through DSMEM to the first block. There, one warp for
//   each token selects the experts. The last block writes the normalised input.
//
// That input and the scores are rounded as the separate ops round them. Otherwise a token would
// often go to other experts than it does in a larger batch.
#include "src/kernels/cuda/experts/routing.cuh"
#include "src/kernels/cuda/primitives/cluster.cuh"
#include "src/kernels/cuda/primitives/prefetch.cuh"
#include "src/kernels/cuda/primitives/raw_vector.cuh"
#include "src/kernels/kernel_defs.h"
#include "src/ops/fused/linear.h"

namespace runner::cuda::sm90 {
namespace {

using ops::At;

constexpr int warps = 16;
constexpr int threads = warps * warp_size;
constexpr int max_tokens = 8;
constexpr int tile_experts = 16;
constexpr int max_experts = 12 * warp_size;

struct Params {
  int tokens = 0;
  int vectors = 0;  ///< In a row of the input or of the weight.
  int blocks = 1;
  std::optional<float> eps{};
  experts::Selection selection{};
  const uint4* input = nullptr;
  const uint4* weight = nullptr;
  const void* bias = nullptr;
  const uint4* norm_weight = nullptr;
  uint4* normed = nullptr;

  void bind(const Arguments& arguments) {
    input = arguments.input<uint4>(At::input);
    weight = arguments.input<uint4>(At::weight);
    bias = arguments.input<void>(At::bias);
    norm_weight = arguments.input<uint4>(At::norm_weight);
    normed = arguments.outputs.size() > 2 ? arguments.output<uint4>(2) : nullptr;
    selection.bind(arguments);
  }
};

/// What each warp has of a tile's scores, and of each token's sum of squares.
struct Sums {
  float scores[warps][max_tokens][tile_experts];
  float squares[warps][max_tokens];
};

/// K may be in any order that both operands share, so each lane loads whole vectors. The whole
/// block must call this.
template <class T>
__device__ void multiply_tile(const Params& p, int first_expert, Sums& sums) {
  constexpr int at_once = 4;
  constexpr int stride = warps * 4 * at_once;
  const auto warp = static_cast<int>(threadIdx.x / warp_size);
  const auto g = static_cast<int>(threadIdx.x % warp_size / 4);
  const auto t = static_cast<int>(threadIdx.x % 4);
  const auto row_of = [&](int expert) {
    return p.weight + min(expert, p.selection.length - 1) * p.vectors;
  };
  const uint4* const input = p.input + min(g, p.tokens - 1) * p.vectors;
  const uint4* const rows[4]{row_of(first_expert + g), row_of(first_expert + g + 8), input,
                             p.norm_weight};
  uint4 loaded[at_once][4];
  const auto load = [&](int first) {
#pragma unroll
    for (int i = 0; i < 4 * at_once; ++i) {
      const int vector = first + i / 4 * 4;
      loaded[i / 4][i % 4] =
          vector < p.vectors && rows[i % 4] != nullptr ? rows[i % 4][vector] : uint4{};
    }
  };
  int first = warp * 4 * at_once + t;
  load(first);

  float scale = 0;
  if (p.eps) {
    const auto add_squares = [&](const uint4& x) {
#pragma unroll
      for (int e = 0; e < 8; ++e) scale += elements_of<T>(x)[e] * elements_of<T>(x)[e];
    };
#pragma unroll
    for (const auto& own : loaded) add_squares(own[2]);
    for (int later = first + stride; later < p.vectors; later += stride) {
      for (int vector = later; vector < min(later + 4 * at_once, p.vectors); vector += 4)
        add_squares(input[vector]);
    }
    scale = warp_reduce<4>(scale, Sum{});
    if (t == 0) sums.squares[warp][g] = scale;
    __syncthreads();
    scale = 0;
#pragma unroll
    for (const auto& own : sums.squares) scale += own[g];
    scale = rsqrtf(scale / static_cast<float>(8 * p.vectors) + *p.eps);
  }

  const bool writes =
      p.normed != nullptr && g < p.tokens && first_expert == (p.blocks - 1) * tile_experts;
  float acc[4]{};
  for (;;) {
#pragma unroll
    for (int i = 0; i < at_once; ++i) {
      auto& [a, b, x, norm_weight] = loaded[i];
      if (p.eps && first + 4 * i < p.vectors) {
        float y[8];
#pragma unroll
        for (int e = 0; e < 8; ++e)
          y[e] = elements_of<T>(x)[e] * scale * elements_of<T>(norm_weight)[e];
        x = {pack_pair<T>(y[0], y[1]), pack_pair<T>(y[2], y[3]), pack_pair<T>(y[4], y[5]),
             pack_pair<T>(y[6], y[7])};
        if (writes) p.normed[g * p.vectors + first + 4 * i] = x;
      }
      mma<T>(acc, {a.x, b.x, a.y, b.y}, x.x, x.y);
      mma<T>(acc, {a.z, b.z, a.w, b.w}, x.z, x.w);
    }
    first += stride;
    if (first - t >= p.vectors) break;
    load(first);
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) sums.scores[warp][2 * t + i % 2][g + i / 2 * 8] = acc[i];
}

template <class T, int N>
__global__ void __launch_bounds__(threads, 1) router(const __grid_constant__ Params p) {
  __shared__ DsmemBarrier dsmem;
  __shared__ __align__(8) float scores[max_tokens][max_experts];
  __shared__ Sums sums;
  const auto thread = static_cast<int>(threadIdx.x);
  const auto block = static_cast<int>(blockIdx.x);
  const int experts = p.selection.length;
  dsmem.init(block == 0 ? p.tokens * ((experts + 1) / 2) * 8 : 0);
  for (int i = (block * threads + thread) * 8; i < experts * p.vectors; i += p.blocks * threads * 8)
    prefetch_to_l2(p.weight + i);
  if (p.norm_weight != nullptr && thread * 8 < p.vectors)
    prefetch_to_l2(p.norm_weight + thread * 8);
  begin_kernel();

  // A block without experts may still have the normalised input to write.
  const int end = max(experts, block * tile_experts + 1);
  for (int first = block * tile_experts; first < end; first += p.blocks * tile_experts) {
    const int token = thread / (tile_experts / 2);
    const int own = thread % (tile_experts / 2) * 2;
    const bool adds = token < p.tokens && first + own < experts;
    float bias[2]{};
    for (int i = 0; i < 2 && adds && p.bias != nullptr; ++i)
      bias[i] =
          static_cast<float>(static_cast<const T*>(p.bias)[min(first + own + i, experts - 1)]);
    __syncthreads();
    multiply_tile<T>(p, first, sums);
    __syncthreads();
    if (!adds) continue;
    float2 total{};
#pragma unroll
    for (const auto& part : sums.scores)
      total = {total.x + part[token][own], total.y + part[token][own + 1]};
    const auto rounded = RawVector<T, 2>::of({total.x + bias[0], total.y + bias[1]});
    DsmemBarrier::store_async(
        dsmem.in_block(0),
        static_cast<int>(shared_address(&scores[token][first + own]) - shared_address(&dsmem)),
        float2{rounded[0], rounded[1]});
  }
  if (block > 0 || thread / warp_size >= p.tokens) return;
  dsmem.wait();
  experts::select_largest<N>(p.selection, scores[thread / warp_size], thread / warp_size);
}

Support supports(const Case& problem) {
  const TensorDesc& input = problem.inputs[At::input];
  const TensorDesc& weight = problem.inputs[At::weight];
  if (problem.gpu->compute_capability != 90) return Support::no("it needs a GPU of sm_90");
  if (input.dtype == DType::f32) return Support::no("it takes f16 and bf16");
  if (input.numel() == 0 || input.numel() > max_tokens * weight.shape[1] ||
      weight.shape[1] > 1 << 16)
    return Support::no(text("it takes up to {} tokens", max_tokens));
  for (const std::size_t i : {At::input, At::weight, At::bias, At::norm_weight}) {
    if (problem.has(i) && !(problem.inputs[i].is_contiguous() &&
                            (i == At::bias || has_vector_rows(problem.inputs[i]))))
      return Support::no("it takes contiguous rows of aligned vectors");
  }
  return experts::Selection::supports(problem, weight.shape[0], max_experts);
}

Prepared prepare(const Case& problem, const Choice& /*choice*/) {
  const TensorDesc& input = problem.inputs[At::input];
  const Shape& weight = problem.inputs[At::weight].shape;
  // A launch without a cluster could not use DSMEM.
  const int blocks =
      std::clamp(divide_up<int>(static_cast<int>(weight[0]), tile_experts), 2, max_cluster_blocks);
  const Params params{static_cast<int>(input.numel() / weight[1]),
                      static_cast<int>(weight[1] / 8),
                      blocks,
                      problem.op.as<ops::FusedLinear>().norm_eps,
                      {problem, weight[0]}};
  const auto kernel = with_half_type(input.dtype, [&]<class T>(T) {
    return weight[0] <= 4 * warp_size ? &router<T, 4> : &router<T, max_experts / warp_size>;
  });
  return prepared_launch<Params>(
      {kernel, static_cast<unsigned>(blocks), threads, 0, params, blocks});
}

}  // namespace

void add_router_kernel(KernelDefs& defs) {
  defs.push_back(own_kernel<Params>("cuda.router", ops::Router::name,
                                    {.priority = 0, .supports = supports, .prepare = prepare}));
}

}  // namespace runner::cuda::sm90
