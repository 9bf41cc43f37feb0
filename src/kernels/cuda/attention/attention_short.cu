#include <cfloat>

#include "src/kernels/cuda/attention/attention.cuh"
#include "src/kernels/cuda/attention/fragments.cuh"
#include "src/kernels/kernel_defs.h"

// cuda.attention_short: many sequences of up to 64 tokens, such as the windows of an image.
//
// - Tiles: one head of one sequence is a single tile. A block takes several sequences that have the
//   same mask, which it keeps in registers together with the causal mask and the window.
// - Pipeline: cp.async loads the next sequence's queries, keys and values during this one's work.
// - Warps: each of the 4 warps owns 16 queries, and runs mma.sync.
namespace runner::cuda {
namespace {

constexpr int threads = 4 * warp_size;
constexpr int max_tokens = 64;
constexpr int max_size = 64;

struct Params : AttentionParams {
  int repeats = 0;        ///< How many sequences share each mask.
  int block_repeats = 0;  ///< How many of those a block takes.
};

/// The queries, keys and values of one sequence. The padding avoids bank conflicts.
template <int D>
using Stage = uint4[3][max_tokens][D / 8 + 1];

template <class T, int D>
__device__ void load_sequence(const Params& p, Stage<D>& stage, int item, int head) {
  const auto load = [&](int part, const AttentionOperand& operand, int own_head, int rows,
                        int size) {
    const int vector = static_cast<int>(threadIdx.x) % (D / 8);
    const T* first = operand.row<const T>(item, own_head, 0);
#pragma unroll
    for (int pass = 0; pass < D / 16; ++pass) {
      const int row = (static_cast<int>(threadIdx.x) + pass * threads) / (D / 8);
      const bool valid = row < rows && vector * 8 < size;
      cp_async(&stage[part][row][vector], valid ? first + row * operand.token + vector * 8 : first,
               valid);
    }
  };
  load(0, p.query, head, p.tokens, p.size);
  load(1, p.key, p.by_group.divide(head), p.slots, p.size);
  load(2, p.value, p.by_group.divide(head), p.slots, p.value_size);
}

/// Turns one of the thread's rows into unnormalised probabilities, and returns its part of their
/// sum.
__device__ float weigh_row(float (&scores)[32], const float (&biases)[32], int half, float scale) {
  const auto at = [&](int i) { return i / 2 * 4 + 2 * half + i % 2; };
  float most = -FLT_MAX;
#pragma unroll
  for (int i = 0; i < 16; ++i) {
    const float bias = biases[at(i)];
    scores[at(i)] = bias == -INFINITY ? bias : scores[at(i)] * scale + bias;
    most = fmaxf(most, scores[at(i)]);
  }
  most = warp_reduce<4>(most, Max{});
  float sum = 0;
#pragma unroll
  for (int i = 0; i < 16; ++i) sum += scores[at(i)] = power_of_two((scores[at(i)] - most) * log2_e);
  return sum;
}

template <class T, int D>
__global__ void __launch_bounds__(threads, 4) short_attention(const __grid_constant__ Params p) {
  extern __shared__ uint4 short_memory[];
  auto* stages = reinterpret_cast<Stage<D>*>(short_memory);
  const int lane = static_cast<int>(threadIdx.x) % warp_size;
  const int warp_row = static_cast<int>(threadIdx.x) / warp_size * 16;
  const int head = static_cast<int>(blockIdx.x) % p.heads();
  const int mask_item = p.mask_period.remainder(static_cast<int>(blockIdx.x) / p.heads());
  const int first =
      p.mask_period.divide(static_cast<int>(blockIdx.x) / p.heads()) * p.block_repeats;
  const int end = min(first + p.block_repeats, p.repeats);
  const auto item_of = [&](int repeat) { return repeat * p.mask_period + mask_item; };
  begin_kernel();
  load_sequence<T, D>(p, stages[0], item_of(first), head);
  cp_async_commit();

  float biases[32];
  const auto fill_biases = [&](const auto& term) {
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      const int token = warp_row + lane / 4 + i % 4 / 2 * 8;
      const int slot = i / 4 * 8 + lane % 4 * 2 + i % 2;
      const KeyRange seen = p.visible({0, p.tokens, 0, p.slots}, token);
      const float bias = term(p.mask.offset(mask_item, head, min(token, p.tokens - 1)) +
                              min(slot, p.slots - 1) * p.mask.element);
      biases[i] = slot >= seen.begin && slot < seen.end ? bias : -INFINITY;
    }
  };
  // One loop for each type, so that its loads overlap.
  if (p.mask.data == nullptr) {
    fill_biases([](int64_t) { return 0.F; });
  } else if (p.mask.dtype == DType::boolean) {
    fill_biases([&](int64_t at) {
      return static_cast<const std::uint8_t*>(p.mask.data)[at] != 0 ? 0 : -INFINITY;
    });
  } else if (p.mask.dtype == DType::f32) {
    fill_biases([&](int64_t at) { return static_cast<const float*>(p.mask.data)[at]; });
  } else {
    fill_biases(
        [&](int64_t at) { return static_cast<float>(static_cast<const T*>(p.mask.data)[at]); });
  }

  for (int repeat = first; repeat < end; ++repeat) {
    const Stage<D>& stage = stages[(repeat - first) % 2];
    cp_async_wait<0>();
    __syncthreads();
    if (repeat + 1 < end)
      load_sequence<T, D>(p, stages[(repeat + 1 - first) % 2], item_of(repeat + 1), head);
    cp_async_commit();
    if (warp_row >= p.tokens) continue;

    const auto tile = [](float* values, int n) -> float (&)[4] {
      return reinterpret_cast<float (&)[4]>(values[4 * n]);
    };
    float scores[32]{};
#pragma unroll
    for (int v = 0; v < D / 8; v += 2) {
      const uint4 q = ldmatrix<false>(&stage[0][warp_row + lane % 16][v + lane / 16]);
#pragma unroll
      for (int n = 0; n < 8; n += 2) {
        const uint4 k =
            ldmatrix<false>(&stage[1][n * 8 + lane % 8 + lane / 16 * 8][v + lane / 8 % 2]);
        mma<T>(tile(scores, n), q, k.x, k.y);
        mma<T>(tile(scores, n + 1), q, k.z, k.w);
      }
    }
    const float weights[2]{weigh_row(scores, biases, 0, p.scale),
                           weigh_row(scores, biases, 1, p.scale)};
    uint4 probabilities[4];
    as_operands<T>(scores, probabilities);
    float sums[D / 2]{};
#pragma unroll
    for (int k = 0; k < 4; ++k) {
#pragma unroll
      for (int n = 0; n < D / 8; n += 2) {
        const uint4 v = ldmatrix<true>(&stage[2][16 * k + lane % 16][n + lane / 16]);
        mma<T>(tile(sums, n), probabilities[k], v.x, v.y);
        mma<T>(tile(sums, n + 1), probabilities[k], v.z, v.w);
      }
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int token = warp_row + lane / 4 + 8 * half;
      store_weighted_row(sums, half, weights[half], p.output.row<T>(item_of(repeat), head, token),
                         token < p.tokens ? p.value_size : 0);
    }
  }
}

Support supports(const Case& problem) {
  const AttentionShape shape(problem);
  if (std::max(shape.tokens, shape.slots) > max_tokens || shape.has_lengths() ||
      shape.has_two_masks() || shape.softcap > 0 ||
      (shape.window > 0 && shape.slots > shape.tokens)) {
    return Support::no("it takes up to 64 whole tokens, one mask, and no soft cap");
  }
  Support support = supports_tensor_core_attention(problem, max_size);
  // With few queries, split-KV decode packs the heads of a group into one tile.
  support.reluctant = shape.tokens <= 8;
  return support;
}

/// The sequences for each block. More of them save loads of the mask, but fewer fill the GPU.
std::vector<Choice> choices(const Case& problem, std::size_t /*most*/) {
  const AttentionShape shape(problem);
  const int64_t repeats = shape.batch / shape.mask_period;
  const auto for_blocks = [&](int64_t blocks_per_sm) {
    const int64_t blocks = blocks_per_sm * problem.gpu->multiprocessors;
    return divide_up(repeats,
                     std::clamp<int64_t>(blocks / (shape.mask_period * shape.heads), 1, repeats));
  };
  return numbered_choices("sequences", for_blocks(4),
                          {for_blocks(2), for_blocks(8), for_blocks(16)});
}

Prepared prepare(const Case& problem, const Choice& choice) {
  Params p{AttentionParams(problem)};
  p.repeats = p.batch / p.mask_period;
  p.block_repeats = number_in(choice, p.repeats);
  const bool is_small = std::max(p.size, p.value_size) <= 32;
  return prepared_launch<Params>(
      {with_half_type(
           problem.inputs[0].dtype,
           [&]<class T>(T) { return is_small ? short_attention<T, 32> : short_attention<T, 64>; }),
       static_cast<unsigned>(divide_up(p.repeats, p.block_repeats) * p.mask_period * p.heads()),
       threads, 2 * (is_small ? sizeof(Stage<32>) : sizeof(Stage<64>)), p});
}

}  // namespace

void add_short_attention_kernel(KernelDefs& defs) {
  defs.push_back(own_kernel<Params>(
      "cuda.attention_short", ops::Attention::name,
      {.priority = 45, .supports = supports, .choices = choices, .prepare = prepare}));
}

}  // namespace runner::cuda
