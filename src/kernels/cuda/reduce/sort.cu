#include "src/kernels/common/addressing.h"
#include "src/kernels/cuda/primitives/any_dtype.cuh"
#include "src/kernels/cuda/primitives/launch.cuh"

// cuda.sort: sort and topk, as a stable merge sort by ranking, with one thread per element.
//
// The first launch ranks each element within its run of 32, by counting. Each further launch merges
// pairs of runs: a thread finds its element's rank by a binary search of the other run. The entries
// ping-pong between two scratch buffers, with no shared memory and no cooperation within a warp. No
// entry beyond the first k of a run can end among the first k, so topk drops those.
namespace runner::cuda {
namespace {

constexpr int threads = 256;
constexpr int64_t first_run = 32;

struct alignas(16) Entry {
  std::uint64_t key;
  int64_t index;

  __device__ bool operator<(const Entry& other) const {
    return key < other.key || (key == other.key && index < other.index);
  }
};

struct Params {
  Lines lines;
  DType dtype{};
  int64_t run = 1;  ///< The length of the sorted runs in `from`.
  int64_t threads_per_line = 0;
  const void* input = nullptr;
  Entry* from = nullptr;
  Entry* to = nullptr;
  void* values = nullptr;
  int64_t* indices = nullptr;

  /// How many entries of a run can still reach the output.
  [[nodiscard]] RUNNER_HOST_DEVICE int64_t kept() const {
    return std::min(run, lines.output_length);
  }
};

template <class Number>
__device__ Entry entry_at(const Params& p, int64_t start, int64_t i) {
  const std::uint64_t key =
      sort_key(load_any<Number>(p.input, p.dtype, start + i * p.lines.input_stride));
  return {p.lines.descending ? ~key : key, i};
}

/// Writes an entry to the scratch, or to the outputs once a run is the whole line.
template <class Number>
__device__ void put(const Params& p, int64_t line, int64_t run_start, int64_t rank, int64_t run,
                    const Entry& entry) {
  const Lines& lines = p.lines;
  if (rank >= lines.output_length) return;
  if (run < lines.length) {
    p.to[line * lines.length + run_start + rank] = entry;
    return;
  }
  const auto start = lines.starts.offsets(line);
  const int64_t place = start[1] + rank * lines.output_stride;
  store_any(p.values, p.dtype, place,
            load_any<Number>(p.input, p.dtype, start[0] + entry.index * lines.input_stride));
  p.indices[place] = entry.index;
}

template <class Number>
__global__ void __launch_bounds__(threads) sort_step(const __grid_constant__ Params p) {
  const Lines& lines = p.lines;
  const int64_t line = global_thread() / p.threads_per_line;
  const int64_t slot = global_thread() % p.threads_per_line;
  const int64_t i = p.kept() == p.run ? slot : slot / p.kept() * p.run + slot % p.kept();
  begin_kernel();
  if (line >= lines.starts.count || i >= lines.length) return;
  if (p.run == 1) {
    const int64_t start = lines.starts.offsets(line)[0];
    const int64_t first = i & ~(first_run - 1);
    const Entry own = entry_at<Number>(p, start, i);
    int64_t rank = 0;
    for (int64_t j = first; j < min(first + first_run, lines.length); ++j)
      rank += entry_at<Number>(p, start, j) < own ? 1 : 0;
    return put<Number>(p, line, first, rank, first_run, own);
  }
  const int64_t first = i & ~(p.run - 1);
  const Entry* entries = p.from + line * lines.length;
  const Entry own = entries[i];
  const int64_t other = first ^ p.run;
  int64_t low = 0;
  for (int64_t high = min(p.kept(), lines.length - other); low < high;) {
    const int64_t middle = (low + high) / 2;
    if (entries[other + middle] < own) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  put<Number>(p, line, min(first, other), i - first + low, 2 * p.run, own);
}

Prepared prepare(const Case& problem, const Choice& /*choice*/) {
  const Params params{Lines(problem), problem.inputs[0].dtype};
  const int64_t count = problem.inputs[0].numel();
  return prepared_launch<Params>({is_floating(params.dtype) ? sort_step<float> : sort_step<int64_t>,
                                  blocks_for(count, threads), threads, 0, params},
                                 params.lines.length <= first_run ? 0 : 2 * count * sizeof(Entry));
}

void launch(const Arguments& arguments, Stream stream) {
  Launcher<Params> launcher = arguments.data<Launcher<Params>>();
  Params& params = launcher.params;
  params.input = arguments.inputs[0];
  params.values = arguments.outputs[0];
  params.indices = arguments.output<int64_t>(1);
  if (arguments.scratch != nullptr) {
    params.to = static_cast<Entry*>(arguments.scratch);
    params.from = params.to + arguments.problem.inputs[0].numel();
  }
  do {
    const int64_t length = params.lines.length;
    params.threads_per_line = std::min(divide_up(length, params.run) * params.kept(), length);
    launcher.blocks = blocks_for(params.lines.starts.count * params.threads_per_line, threads);
    launcher.launch(params, arguments.dependent, stream);
    std::swap(params.from, params.to);
    params.run = params.run == 1 ? first_run : 2 * params.run;
  } while (params.run < params.lines.length);
}

}  // namespace

void add_sort_kernels(KernelDefs& defs) {
  for (const auto op : {ops::Sort::name, ops::Topk::name}) {
    defs.push_back({.name = "cuda.sort",
                    .op = std::string(op),
                    .priority = 0,
                    .supports = any_strides,
                    .prepare = prepare,
                    .launch = launch,
                    .dependent_launch = true});
  }
}

}  // namespace runner::cuda
