// cuda.attention_latent: attention with keys of up to 576 and values of up to 512 elements, as in
// latent attention, where many query heads share one KV head and the values are part of the keys.
//
// - Tiles: a block takes 16 rows of one KV head, and loops over tiles of 32 keys. A sequence with
//   one token is also split over its keys, and `combine` merges the splits.
// - Pipeline: cp.async fills two slots. They hold successive tiles if the values lie in the keys,
//   and otherwise one tile's keys and values.
// - Warps: each of the 4 computes the scores of 8 keys. All then run the same online softmax, and
//   each accumulates 128 of the output's columns.
#include "src/kernels/common/serving.h"
#include "src/kernels/cuda/attention/split_merge.cuh"

namespace runner::cuda::flash {
namespace {

using Params = SplitKvDecode::Params;

constexpr int warps = 4;
constexpr int block_rows = 16;
constexpr int tile_keys = 8 * warps;
constexpr int max_size = 576;
constexpr int warp_columns = 128;
/// An odd number of vectors in a row keeps ldmatrix free of bank conflicts.
constexpr int row_vectors = max_size / vector_elements + 1;

struct Shared {
  uint4 queries[block_rows][row_vectors];
  uint4 slots[2][tile_keys][row_vectors];
  float4 scores[warps][warp_size];
};

/// A warp starts copying eight rows, whose addresses its first lanes have. Columns from `size` up
/// to a multiple of 32 get zeros.
__device__ void copy_rows(uint4 (*to)[row_vectors], const uint4* own, int size) {
  const auto lane = static_cast<int>(threadIdx.x % warp_size);
#pragma unroll
  for (int row = lane / 8; row < 8; row += 4) {
    const uint4* from = from_lane(own, row);
    for (int v = lane % 8; v < (size + 31) / 32 * 4; v += 8)
      cp_async(&to[row][v], from + v, from != zero_row && v * vector_elements < size);
  }
}

template <class T>
__global__ void __launch_bounds__(warps* warp_size, 2)
    latent_attention(const __grid_constant__ Params p) {
  extern __shared__ uint4 latent_memory[];
  auto& shared = *reinterpret_cast<Shared*>(latent_memory);
  const auto lane = static_cast<int>(threadIdx.x % warp_size);
  const auto warp = static_cast<int>(threadIdx.x / warp_size);
  const auto block = static_cast<int>(blockIdx.x);
  const int split = block % p.splits;
  const int kv_head = block / p.splits % p.kv_heads;
  const int place = block / p.splits / p.kv_heads;
  begin_kernel();
  const RowTile tile =
      p.packed ? p.tiles()[place] : RowTile{place / p.row_tiles, place % p.row_tiles};
  if (tile.index < 0) return;
  const Sequence seq = p.packed ? p.sequences[tile.item] : p.sequence(tile.item, threadIdx.x == 0);
  const int splits = p.rows(seq) <= p.max_rows ? p.splits : 1;
  if (split >= splits) return;

  const int first_row = tile.index * block_rows;
  const auto row_at = [&](int row) { return min(first_row + row, p.rows(seq) - 1); };
  const int own_rows[2]{row_at(lane / 4), row_at(lane / 4 + 8)};
  const KeyRange seen[2]{p.visible(seq, p.by_group.divide(own_rows[0])),
                         p.visible(seq, p.by_group.divide(own_rows[1]))};
  const KeyRange range =
      p.visible(seq, p.by_group.divide(first_row), p.by_group.divide(first_row + block_rows - 1));
  if (warp < 2) {
    const T* query = static_cast<const T*>(p.query.data) +
                     p.row_offset(p.query, tile.item, kv_head, seq, row_at(8 * warp + lane % 8));
    copy_rows(shared.queries + 8 * warp, reinterpret_cast<const uint4*>(query), p.size);
  }
  const bool shares = p.value.data == p.key.data && p.value.item == p.key.item &&
                      p.value.head == p.key.head && p.value.token == p.key.token &&
                      p.value_size <= p.size;
  const int stride = splits * tile_keys;
  int start = range.begin + split * tile_keys;
  KvLocator locator(p, tile.item, kv_head, seq.first_key);
  int key = start + 8 * warp + lane % 8;
  int2 page = locator.fetch_page(key, range.end);
  KvPointers rows{};
  const auto copy_next_keys = [&](int slot) {
    rows = locator.place(page, key, range.end);
    if (key - 8 * warp - lane % 8 < range.end)
      copy_rows(shared.slots[slot] + 8 * warp, rows.key, p.size);
    cp_async_commit();
    key += stride;
    page = locator.fetch_page(key, range.end);
  };
  copy_next_keys(0);

  float acc[warp_columns / 8][4]{};
  OnlineSoftmax softmax[2];
  for (int slot = 0; start < range.end; start += stride, slot = shares ? 1 - slot : 0) {
    cp_async_wait<0>();
    __syncthreads();
    if (shares) {
      copy_next_keys(1 - slot);
    } else {
      copy_rows(shared.slots[1] + 8 * warp, rows.value, p.value_size);
      cp_async_commit();
    }
    float parts[2][4]{};
#pragma unroll 2
    for (int v = 0; v * vector_elements < p.size; v += 4) {
      const uint4 k = ldmatrix<false>(&shared.slots[slot][8 * warp + lane % 8][v + lane / 8]);
      mma<T>(parts[0], ldmatrix<false>(&shared.queries[lane % 16][v + lane / 16]), k.x, k.y);
      mma<T>(parts[1], ldmatrix<false>(&shared.queries[lane % 16][v + 2 + lane / 16]), k.z, k.w);
    }
    shared.scores[warp][lane] = {parts[0][0] + parts[1][0], parts[0][1] + parts[1][1],
                                 parts[0][2] + parts[1][2], parts[0][3] + parts[1][3]};
    if (!shares) cp_async_wait<0>();
    __syncthreads();
    if (!shares) copy_next_keys(0);

    float scores[warps][4];
#pragma unroll
    for (int n = 0; n < warps; ++n) move_pack<float, 4>(scores[n], &shared.scores[n][lane]);
    const float scale = p.adjusts_scores() ? 1 : p.scale * log2_e;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (p.adjusts_scores()) {
        adjust_scores<T>(p, scores, half, tile.item,
                         p.mask_row(tile.item, kv_head, seq, own_rows[half]), start);
      }
      const float rescale = softmax[half].raise(scores, half, seen[half], start, scale);
#pragma unroll
      for (int i = 0; i < warp_columns / 4; ++i) acc[i / 2][2 * half + i % 2] *= rescale;
    }
    OnlineSoftmax::weigh(softmax, scores, scale);
    const auto& values = shared.slots[shares ? slot : 1];
#pragma unroll
    for (int k = 0; k < warps; k += 2) {
      const uint4 probabilities{pack_pair<T>(scores[k][0], scores[k][1]),
                                pack_pair<T>(scores[k][2], scores[k][3]),
                                pack_pair<T>(scores[k + 1][0], scores[k + 1][1]),
                                pack_pair<T>(scores[k + 1][2], scores[k + 1][3])};
#pragma unroll
      for (int n = 0; n < warp_columns / 8; n += 2) {
        const uint4 v =
            ldmatrix<true>(&values[8 * k + lane % 16][warp * warp_columns / 8 + n + lane / 16]);
        mma<T>(acc[n], probabilities, v.x, v.y);
        mma<T>(acc[n + 1], probabilities, v.z, v.w);
      }
    }
  }
  cp_async_wait<0>();

#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float row_max = softmax[half].row_max;
    const float row_sum = warp_reduce<4>(softmax[half].row_sum, Sum{});
    const int row = own_rows[half];
    if (row != first_row + lane / 4 + 8 * half) continue;
    const float scale = __fdividef(1, row_sum + p.sink_term(kv_head, row, row_max));
    float* const partial = partial_row(p, tile.item * p.splits + split, kv_head, row);
    T* const output = output_row<T>(p, tile.item, kv_head, seq, row);
    if (splits > 1 && warp + lane % 4 == 0)
      *reinterpret_cast<float2*>(partial + p.value_size) = {row_max, row_sum};
#pragma unroll
    for (int n = 0; n < warp_columns / 8; ++n) {
      const int column = warp * warp_columns + 8 * n + lane % 4 * 2;
      const float2 sums{acc[n][2 * half], acc[n][2 * half + 1]};
      if (column >= p.value_size) continue;
      if (splits > 1) {
        *reinterpret_cast<float2*>(partial + column) = sums;
      } else {
        *reinterpret_cast<Word*>(output + column) =
            row_sum == 0 ? 0 : pack_pair<T>(sums.x * scale, sums.y * scale);
      }
    }
  }
  locator.report(tile.item, false);
}

struct Launches {
  RaggedSchedule schedule;
  Launcher<Params> attention{};
  Launcher<Params> combining{};
};

Support supports(const Case& problem) {
  const AttentionShape shape(problem);
  if (std::max(shape.size, shape.value_size) <= 256 || shape.value_size > warps * warp_columns)
    return Support::no(
        text("it takes heads above 256, with values up to {}", warps * warp_columns));
  if (shape.has_fp8_cache) return Support::no("it takes no fp8 cache");
  return supports_located_keys(problem, max_size);
}

/// Two blocks for each SM, but no split with fewer than two tiles of keys.
std::vector<Choice> choices(const Case& problem, std::size_t /*most*/) {
  const AttentionShape shape(problem);
  const int64_t sequences = shape.packed() ? 1 : shape.batch;
  const int64_t blocks =
      sequences * shape.kv_heads * divide_up<int64_t>(shape.tokens * shape.group(), block_rows);
  if (!shape.packed() && shape.tokens > 1) return numbered_choices("splits", 1, {});
  const int64_t splits =
      std::min(2 * problem.gpu->multiprocessors / blocks, shape.slots / (2 * tile_keys));
  return numbered_choices("splits", std::clamp<int64_t>(splits, 1, SplitKvDecode::max_splits),
                          {1, 4});
}

Prepared prepare(const Case& problem, const Choice& choice) {
  Params params{AttentionParams(problem)};
  params.max_rows = params.group;
  params.splits = number_in(choice, SplitKvDecode::max_splits);
  params.row_tiles = divide_up(params.tokens * params.group, block_rows);
  Launches launches{params.packed ? RaggedSchedule(problem, block_rows, 1) : RaggedSchedule()};
  const int64_t tiles =
      params.packed ? launches.schedule.tile_count() : int64_t{params.batch} * params.row_tiles;
  const int64_t rows = int64_t{params.batch} * params.heads();
  with_half_type(problem.inputs[0].dtype, [&]<class T>(T) {
    launches.attention = {latent_attention<T>,
                          blocks_for(tiles * params.kv_heads * params.splits, 1), warps * warp_size,
                          sizeof(Shared), params};
    launches.combining = {
        combine<T>, blocks_for(rows * params.value_size / 4, combine_threads >> combine_team_bits),
        combine_threads};
  });
  launches.attention.load();
  launches.combining.load();
  const int64_t partials = params.splits > 1 ? rows * params.splits : 0;
  return Prepared::of(launches, launches.schedule.scratch_bytes() +
                                    sizeof(float) * partials * partial_floats(params.value_size));
}

void launch(const Arguments& arguments, Stream stream) {
  const auto& [schedule, attention, combining] = arguments.data<Launches>();
  Params params = attention.params;
  params.bind(arguments);
  params.partials =
      reinterpret_cast<float*>(static_cast<char*>(arguments.scratch) + schedule.scratch_bytes());
  schedule.launch(arguments, stream);
  attention.launch(params, arguments.dependent, stream);
  if (params.splits > 1) combining.launch(params, arguments.dependent, stream);
}

}  // namespace
}  // namespace runner::cuda::flash

namespace runner::cuda {

void add_latent_attention_kernel(KernelDefs& defs) {
  for (const auto op : attention_ops) {
    defs.push_back({.name = "cuda.attention_latent",
                    .op = std::string(op),
                    .priority = 5,
                    .supports = flash::supports,
                    .choices = flash::choices,
                    .prepare = flash::prepare,
                    .launch = flash::launch,
                    .describe_fault = describe_attention_fault,
                    .dependent_launch = true});
  }
}

}  // namespace runner::cuda
