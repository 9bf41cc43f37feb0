#include <cfloat>

#include "src/kernels/common/power_of_two.h"
#include "src/kernels/cuda/attention/attention.cuh"
#include "src/kernels/cuda/primitives/mma_tf32.cuh"

// cuda.attention_f32: FlashAttention in f32, as 3xTF32, or as plain TF32 if that is allowed.
//
// - Tiles: a block takes 64 rows and up to 128 columns of the values, and loops over 32 keys at a
//   time. A wider value takes several blocks, each of which computes the scores.
// - Pipeline: the queries stay in shared memory. cp.async loads a tile's values while its scores
//   are computed, and the next keys while the values are multiplied.
// - Warps: all 4 load, and each owns 16 rows. It skips a tile in which those see no key.
//
// The mma's K indices t and t + 4 stand for elements 2t and 2t + 1. A thread then loads pairs, and
// its scores are already the fragment for the second product.
namespace runner::cuda {
namespace {

constexpr int warps = 4;
constexpr int threads = warps * warp_size;
constexpr int warp_rows = 16;
constexpr int block_rows = warps * warp_rows;
constexpr int tile_keys = 32;
constexpr int key_groups = tile_keys / 8;

struct Params : AttentionParams {
  int row_tiles = 1;
  int value_tiles = 1;
  int padded_size = 0;  ///< The head size in whole K steps.
  /// The floats in a row of queries or keys. At 8 modulo 16, loads of pairs meet no bank conflict.
  int pitch = 0;
};

template <int columns>
constexpr int value_pitch = columns + 4;

/// Starts loading `count` rows of `width` floats, with half a warp for each. `source(row)` is null
/// for a row of zeros, and the elements from `size` on are zeros too.
template <int count, class Source>
__device__ void load_rows(float* tile, int pitch, int width, int size, const void* any_address,
                          const Source& source) {
  constexpr int lanes = warp_size / 2;
  const auto thread = static_cast<int>(threadIdx.x);
#pragma unroll 1
  for (int first = thread % lanes * 4; first < width; first += lanes * 4) {
#pragma unroll 4
    for (int i = 0; i < count; i += threads / lanes) {
      const int row = i + thread / lanes;
      const float* from = source(row);
      const bool valid = from != nullptr && first < size;
      cp_async(tile + row * pitch + first, valid ? from + first : any_address, valid);
    }
  }
  cp_async_commit();
}

/// A thread's share of the scores: [group of 8 keys][row g or g + 8, and key 2t or 2t + 1].
using Scores = float[key_groups][4];

/// `queries` and `keys` point at this thread's first pair.
template <bool precise>
__device__ void multiply_keys(const Params& p, const float* queries, const float* keys,
                              Scores& products) {
  const auto pair_at = [](const float* address) {
    return *reinterpret_cast<const float2*>(address);
  };
  Scores corrections{};
#pragma unroll 2
  for (int k = 0; k < p.size; k += 8) {
    Tf32Fragment<4, precise> query;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float2 pair = pair_at(queries + 8 * half * p.pitch + k);
      query.set(half, pair.x);
      query.set(half + 2, pair.y);
    }
#pragma unroll
    for (int j = 0; j < key_groups; ++j) {
      const float2 pair = pair_at(keys + 8 * j * p.pitch + k);
      Tf32Fragment<2, precise> key;
      key.set(0, pair.x);
      key.set(1, pair.y);
      mma_tf32(products[j], corrections[j], query, key);
    }
  }
#pragma unroll
  for (int i = 0; i < 4 * key_groups; ++i) products[i / 4][i % 4] += corrections[i / 4][i % 4];
}

/// The online softmax of a thread's two rows, and its share of their weighted sums of values.
template <int columns, bool precise>
struct Accumulator {
  float sums[columns / 8][4]{};
  float row_max[2]{-FLT_MAX, -FLT_MAX};
  float row_sum[2]{};  ///< Of this thread's keys alone.
  float rescale[2]{};

  /// Turns scores into weights.
  __device__ void weigh(Scores& scores) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float next = row_max[half];
#pragma unroll
      for (int i = 0; i < 2 * key_groups; ++i) next = fmaxf(next, scores[i / 2][2 * half + i % 2]);
      next = warp_reduce<4>(next, Max{});
      rescale[half] = power_of_two((row_max[half] - next) * log2_e);
      row_max[half] = next;
      row_sum[half] *= rescale[half];
#pragma unroll
      for (int i = 0; i < 2 * key_groups; ++i) {
        float& score = scores[i / 2][2 * half + i % 2];
        score = power_of_two((score - next) * log2_e);
        row_sum[half] += score;
      }
    }
  }

  /// `values` points at this thread's first element. A tile's products are summed apart, so that
  /// the tensor cores' truncation does not build up over many keys.
  __device__ void add(const Scores& weights, const float* values) {
    Tf32Fragment<4, precise> fragments[key_groups];
#pragma unroll
    for (int i = 0; i < 4 * key_groups; ++i)
      fragments[i / 4].set(i % 4 / 2 + i % 2 * 2, weights[i / 4][i % 4]);
    constexpr int together = 4;
#pragma unroll
    for (int first = 0; first < columns / 8; first += together) {
      float parts[together][4]{};
#pragma unroll
      for (int i = 0; i < key_groups * together; ++i) {
        const int j = i / together;
        const int n = i % together;
        Tf32Fragment<2, precise> value;
#pragma unroll
        for (int e = 0; e < 2; ++e)
          value.set(e, values[(8 * j + e) * value_pitch<columns> + 8 * (first + n)]);
        mma_tf32(parts[n], parts[n], fragments[j], value);
      }
#pragma unroll
      for (int i = 0; i < 4 * together; ++i) {
        float& sum = sums[first + i / 4][i % 4];
        sum = sum * rescale[i % 4 / 2] + parts[i / 4][i % 4];
      }
    }
  }
};

/// Fills in the mask's terms for a thread's keys from `first` on, and -inf for the hidden ones.
/// Returns whether any is seen.
__device__ bool load_biases(const Params& p, const KeyRange (&seen)[2], const int64_t (&rows)[2],
                            int item, int first, Scores& biases) {
  const auto fill = [&](const auto& term) {
    bool any = false;
#pragma unroll
    for (int i = 0; i < 4 * key_groups; ++i) {
      const int half = i % 4 / 2;
      const int slot = first + i / 4 * 8 + i % 2;
      const bool in_range = slot >= seen[half].begin && slot < seen[half].end;
      biases[i / 4][i % 4] = in_range ? term(rows[half], slot) : -INFINITY;
      any |= biases[i / 4][i % 4] != -INFINITY;
    }
    return any;
  };
  if (p.mask.data == nullptr) return fill([](int64_t, int) { return 0.F; });
  if (p.key_mask.data == nullptr && p.mask.dtype == DType::f32) {
    return fill([&](int64_t row, int slot) {
      return static_cast<const float*>(p.mask.data)[row + slot * p.mask.element];
    });
  }
  if (p.key_mask.data == nullptr) {
    return fill([&](int64_t row, int slot) {
      const auto* shown = static_cast<const std::uint8_t*>(p.mask.data);
      return shown[row + slot * p.mask.element] != 0 ? 0.F : -INFINITY;
    });
  }
  return fill(
      [&](int64_t row, int slot) { return p.mask.term(row, slot) + p.key_term(item, slot); });
}

template <int columns, bool precise>
__global__ void __launch_bounds__(threads, columns == 64 ? 3 : 2)
    flash_attention_f32(const __grid_constant__ Params p) {
  extern __shared__ float4 shared[];
  auto* queries = reinterpret_cast<float*>(shared);
  float* keys = queries + block_rows * p.pitch;
  float* values = keys + tile_keys * p.pitch;
  const auto thread = static_cast<int>(threadIdx.x);
  const int g = thread % warp_size / 4;
  const int t = thread % 4;
  auto rest = static_cast<int>(blockIdx.x);
  const auto take = [&](int count) {
    const int own = rest % count;
    rest /= count;
    return own;
  };
  const int first_column = take(p.value_tiles) * columns;
  // Under a causal mask the last rows take longest, so they start first.
  const int first_row = (p.row_tiles - 1 - take(p.row_tiles)) * block_rows;
  const int kv_head = take(p.kv_heads);
  const int item = rest;
  begin_kernel();

  const Sequence seq = p.sequence(item, thread + first_column + first_row + kv_head == 0);
  const int rows = p.rows(seq);
  const KeyRange range = p.visible(seq, p.by_group.divide(first_row),
                                   p.by_group.divide(min(first_row + block_rows, rows) - 1));
  const auto offset_in = [&](const AttentionOperand& operand, int row) {
    return p.row_offset(operand, item, kv_head, seq, row);
  };
  const auto slots_from = [&](const AttentionOperand& operand, int start, int column) {
    const float* first = operand.row<const float>(item, kv_head, start) + column;
    return [first, step = operand.token, count = range.end - start](int row) {
      return row < count ? first + row * step : nullptr;
    };
  };
  const auto load_keys = [&](int start) {
    load_rows<tile_keys>(keys, p.pitch, p.padded_size, p.size, p.query.data,
                         slots_from(p.key, start, 0));
  };
  if (range.begin < range.end) {
    load_rows<block_rows>(queries, p.pitch, p.padded_size, p.size, p.query.data, [&](int row) {
      const auto* all = static_cast<const float*>(p.query.data);
      return first_row + row < rows ? all + offset_in(p.query, first_row + row) : nullptr;
    });
    load_keys(range.begin);
  }

  const int own_row = thread / warp_size * warp_rows + g;
  KeyRange seen[2];
  int64_t mask_rows[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = first_row + own_row + 8 * half;
    seen[half] = p.visible(seq, p.by_group.divide(row));
    mask_rows[half] = p.mask_row(item, kv_head, seq, min(row, rows - 1));
  }
  Accumulator<columns, precise> accumulator;
  for (int start = range.begin; start < range.end; start += tile_keys) {
    Scores scores;
    const bool any_seen = load_biases(p, seen, mask_rows, item, start + 2 * t, scores);
    const bool works = __any_sync(all_lanes, any_seen) != 0;
    cp_async_wait<0>();
    __syncthreads();
    load_rows<tile_keys>(values, value_pitch<columns>, columns, p.value_size - first_column,
                         p.query.data, slots_from(p.value, start, first_column));
    if (works) {
      Scores products{};
      multiply_keys<precise>(p, queries + own_row * p.pitch + 2 * t, keys + g * p.pitch + 2 * t,
                             products);
      const auto add_products = [&](const auto& score_of) {
#pragma unroll
        for (int i = 0; i < 4 * key_groups; ++i) {
          float& score = scores[i / 4][i % 4];
          // A hidden key stays hidden, even if its product is NaN.
          if (score != -INFINITY) score += score_of(products[i / 4][i % 4]);
        }
      };
      p.softcap > 0 ? add_products([&](float product) { return p.score(product); })
                    : add_products([&](float product) { return product * p.scale; });
      accumulator.weigh(scores);
    }
    cp_async_wait<0>();
    __syncthreads();
    if (start + tile_keys < range.end) load_keys(start + tile_keys);
    if (works) accumulator.add(scores, values + 2 * t * value_pitch<columns> + g);
  }

#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float total = warp_reduce<4>(accumulator.row_sum[half], Sum{});
    const int row = first_row + own_row + 8 * half;
    if (row >= rows) continue;
    float* output =
        static_cast<float*>(const_cast<void*>(p.output.data)) + offset_in(p.output, row);
    const float share = 1 / total;
#pragma unroll
    for (int n = 0; n < columns / 8; ++n) {
      const int column = first_column + 8 * n + 2 * t;
      const float* sums = accumulator.sums[n] + 2 * half;
      if (column >= p.value_size) break;
      *reinterpret_cast<float2*>(output + column) =
          total == 0 ? float2{} : float2{sums[0] * share, sums[1] * share};
    }
  }
}

Support supports(const Case& problem) {
  const AttentionShape shape(problem);
  if (problem.inputs[0].dtype != DType::f32) return Support::no("it takes f32");
  if (shape.size % 4 != 0 || shape.value_size % 4 != 0 || shape.size == 0 || shape.slots == 0 ||
      shape.tokens * shape.group() < warp_rows || shape.batch == 0) {
    return Support::no("it takes head sizes that are multiples of 4, and at least 16 rows");
  }
  if (Support sizes = supports_attention_sizes(shape, 512); !sizes.supported) return sizes;
  for (std::size_t i = 0; i < 3; ++i) {
    if (!has_vector_rows(problem.inputs[i])) return Support::after_copy_of(i);
  }
  return Support::yes();
}

template <int columns>
Prepared prepare_columns(const Case& problem) {
  Params p{AttentionParams(problem)};
  p.row_tiles = divide_up(p.tokens * p.group, block_rows);
  p.value_tiles = divide_up(p.value_size, columns);
  p.padded_size = round_up(p.size, 8);
  p.pitch = round_up(p.size - 8, 16) + 8;
  const int floats = (block_rows + tile_keys) * p.pitch + tile_keys * value_pitch<columns>;
  return prepared_launch<Params>(
      {problem.tf32 ? flash_attention_f32<columns, false> : flash_attention_f32<columns, true>,
       static_cast<unsigned>(p.batch * p.kv_heads * p.row_tiles * p.value_tiles), threads,
       floats * sizeof(float), p});
}

Prepared prepare(const Case& problem, const Choice& /*choice*/) {
  return AttentionShape(problem).value_size <= 64 ? prepare_columns<64>(problem)
                                                  : prepare_columns<128>(problem);
}

}  // namespace

void add_f32_attention_kernel(KernelDefs& defs) {
  defs.push_back(own_kernel<Params>("cuda.attention_f32", ops::Attention::name,
                                    {.priority = 10,
                                     .supports = supports,
                                     .prepare = prepare,
                                     .describe_fault = describe_attention_fault}));
}

}  // namespace runner::cuda
