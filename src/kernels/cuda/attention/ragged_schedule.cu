#include "src/kernels/cuda/attention/attention.cuh"

// The schedule for packed (ragged) tokens, whose offsets only the GPU knows. It runs before
// cuda.attention_mixed and the fallback, as up to one block of 256 threads per SM.
//
// Every block validates the offsets. Grid-stride loops then write each sequence's extent and the
// list of row tiles to the scratch, and zero the padding's results. In a mixed batch, only
// sequences that are too long for split-KV decode get tiles, which FlashAttention prefill then
// takes.
namespace runner::cuda {
namespace {

using Params = RaggedSchedule::Params;

constexpr int threads = 256;

/// Every block checks all the offsets, which avoids a grid-wide barrier.
__device__ bool any_bad(const Params& p, const IndexList& offsets, int most, AttentionFault code) {
  bool bad = false;
  for (auto i = static_cast<int>(threadIdx.x); offsets.words != nullptr && i <= p.batch;
       i += threads) {
    const int64_t offset = offsets.at(i);
    const int64_t before = offsets.at(max(i - 1, 0));
    if (offset >= max(before, int64_t{0}) && offset <= (i == 0 ? 0 : most)) continue;
    bad = true;
    // An offset that is too large makes the next one seem to fall. Report only the first of the
    // two.
    if (blockIdx.x == 0 && (i == 0 || before <= most)) p.fault.report(offset, code);
  }
  return bad;
}

__device__ Sequence sequence_of(const Params& p, int item) {
  const auto first = static_cast<int>(p.query_offsets.at(item));
  Sequence seq{first, static_cast<int>(p.query_offsets.at(item + 1)) - first};
  if (p.paged) {
    seq.keys = p.sequence(item, true).keys;
  } else {
    seq.first_key = static_cast<int>(p.kv_offsets.at(item));
    seq.keys = static_cast<int>(p.kv_offsets.at(item + 1)) - seq.first_key;
  }
  return seq;
}

/// Finds the tile at a place in the list. A sequence's tiles start at its first row / tile_rows,
/// plus one for each earlier sequence, which leaves room for every partial tile without a prefix
/// sum. The last rows go first, since under a causal mask they have the most keys.
__device__ RowTile tile_at(const Params& p, int place) {
  const auto first_row = [&](int item) {
    return static_cast<int>(p.query_offsets.at(item)) * p.group;
  };
  const auto start = [&](int item) { return first_row(item) / p.tile_rows + item; };
  int item = 0;
  for (int end = p.batch; end - item > 1;) {
    const int middle = item + (end - item) / 2;
    (start(middle) <= place ? item : end) = middle;
  }
  const int rows = first_row(item + 1) - first_row(item);
  return {item, rows < p.min_rows ? -1 : (rows - 1) / p.tile_rows - (place - start(item))};
}

template <class Access>
__device__ void zero_from(const Params& p, int64_t token) {
  auto* output = static_cast<Access*>(const_cast<void*>(p.output.data));
  const int64_t accesses = p.token_bytes / static_cast<int64_t>(sizeof(Access));
  for (int64_t i = token * accesses + global_thread(); i < p.tokens * accesses;
       i += grid_threads()) {
    output[i] = {};
  }
}

__global__ void __launch_bounds__(threads) schedule(const __grid_constant__ Params p) {
  begin_kernel();
  const bool bad = any_bad(p, p.query_offsets, p.tokens, bad_query_offset) ||
                   any_bad(p, p.kv_offsets, p.slots, bad_kv_offset);
  const bool sound = __syncthreads_or(bad ? 1 : 0) == 0 && p.batch > 0;
  const auto stride = static_cast<int>(grid_threads());
  for (auto i = static_cast<int>(global_thread()); i < p.tile_count; i += stride) {
    if (i < p.batch) p.sequences[i] = sound ? sequence_of(p, i) : Sequence{};
    p.tiles()[i] = sound ? tile_at(p, i) : RowTile{0, -1};
  }
  const int64_t used = sound ? p.query_offsets.at(p.batch) : 0;
  p.token_bytes % vector_bytes == 0 ? zero_from<uint4>(p, used) : zero_from<std::uint16_t>(p, used);
}

}  // namespace

RaggedSchedule::RaggedSchedule(const Case& problem, int tile_rows, int min_rows) {
  Params params{AttentionParams(problem)};
  params.query_offsets.describe(problem, params.inputs.query_offsets);
  params.kv_offsets.describe(problem, params.inputs.kv_offsets);
  params.tile_rows = tile_rows;
  params.min_rows = min_rows;
  params.tile_count = params.tokens * params.group / tile_rows + params.batch;
  params.token_bytes = static_cast<int64_t>(problem.outputs[0].bytes()) / params.tokens;
  const unsigned blocks =
      blocks_for(params.tokens * params.token_bytes, 8 * threads * vector_bytes);
  launcher_ = {schedule, std::min<unsigned>(blocks, problem.gpu->multiprocessors), threads, 0,
               params};
  launcher_.load();
}

std::size_t RaggedSchedule::scratch_bytes() const {
  return round_up(launcher_.params.batch * sizeof(Sequence) + tile_count() * sizeof(RowTile),
                  std::size_t{vector_bytes});
}

void RaggedSchedule::launch(const Arguments& arguments, Stream stream) const {
  if (launcher_.kernel == nullptr) return;
  Params params = launcher_.params;
  params.bind(arguments);
  params.query_offsets.words = arguments.input<int>(params.inputs.query_offsets);
  params.kv_offsets.words = arguments.input<int>(params.inputs.kv_offsets);
  launcher_.launch(params, arguments.dependent, stream);
}

}  // namespace runner::cuda
