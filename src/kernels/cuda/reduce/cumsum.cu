#include <bit>

#include "src/kernels/common/addressing.h"
#include "src/kernels/cuda/primitives/any_dtype.cuh"
#include "src/kernels/cuda/primitives/launch.cuh"
#include "src/kernels/kernel_defs.h"

// A scan in which up to 32 lanes of a warp take each line. Lines that are too few to fill the GPU
// are cut into parts (reduce-then-scan): a first launch sums each part, and a second scans each
// part from the sum of those before it.
namespace runner::cuda {
namespace {

constexpr int threads = 256;
constexpr int unroll = 4;

struct Params {
  Lines lines;
  DType input_dtype{};
  DType output_dtype{};
  int lanes = 1;
  int64_t parts = 1;
  int64_t part_length = 0;
  bool only_sums = false;
  const void* input = nullptr;
  void* sums = nullptr;  ///< Indexed by [part][line].
  void* output = nullptr;
};

/// Integers accumulate as unsigned, so that their sums wrap.
template <class Number>
using Total = std::conditional_t<std::is_same_v<Number, float>, float, std::uint64_t>;

template <class T>
__device__ T warp_sum(T value, int lanes) {
  for (int distance = lanes / 2; distance > 0; distance /= 2)
    value += __shfl_xor_sync(all_lanes, value, distance);
  return value;
}

template <class Number>
__global__ void __launch_bounds__(threads) cumsum(const __grid_constant__ Params p) {
  const Lines& lines = p.lines;
  const int lane = static_cast<int>(threadIdx.x) % p.lanes;
  const int64_t group = global_thread() / p.lanes;
  const int64_t line = group % lines.starts.count;
  const int64_t part = group / lines.starts.count;
  const auto start = lines.starts.offsets(line);
  // Lanes beyond the last part have no elements, but must stay for the shuffles.
  const int64_t end = min((part + 1) * p.part_length, lines.length);
  auto* sums = static_cast<Total<Number>*>(p.sums);
  begin_kernel();

  Total<Number> carry = 0;
  for (int64_t i = lane; !p.only_sums && part < p.parts && i < part; i += p.lanes)
    carry += sums[i * lines.starts.count + line];
  carry = warp_sum(carry, p.lanes);
  for (int64_t done = 0; done < p.part_length; done += int64_t{unroll} * p.lanes) {
    const auto place = [&](int u) { return part * p.part_length + done + u * p.lanes + lane; };
    Total<Number> values[unroll]{};
#pragma unroll
    for (int u = 0; u < unroll; ++u) {
      if (place(u) < end)
        values[u] =
            load_any<Number>(p.input, p.input_dtype, start[0] + place(u) * lines.input_stride);
    }
#pragma unroll
    for (int u = 0; u < unroll; ++u) {
      Total<Number> sum = values[u];
      for (int distance = 1; !p.only_sums && distance < p.lanes; distance *= 2) {
        const Total<Number> before = __shfl_up_sync(all_lanes, sum, distance, p.lanes);
        if (lane >= distance) sum += before;
      }
      carry += sum;
      if (p.only_sums) continue;
      if (place(u) < end) {
        store_any(p.output, p.output_dtype, start[1] + place(u) * lines.output_stride,
                  static_cast<Number>(carry));
      }
      carry = __shfl_sync(all_lanes, carry, p.lanes - 1, p.lanes);
    }
  }
  if (!p.only_sums) return;
  carry = warp_sum(carry, p.lanes);
  if (lane == 0 && part < p.parts) sums[group] = carry;
}

Prepared prepare(const Case& problem, const Choice& /*choice*/) {
  constexpr int64_t rounds = 4;          // The fewest loop iterations per part.
  constexpr int64_t sums_per_lane = 64;  // The most part sums that a lane adds.
  Params params{Lines(problem), problem.inputs[0].dtype, problem.outputs[0].dtype};
  const Lines& lines = params.lines;
  const int64_t count = lines.starts.count;
  // With a single lane per line, adjacent threads take adjacent lines, which coalesces.
  if (lines.input_stride == 1 || count < warp_size)
    params.lanes =
        static_cast<int>(std::bit_ceil<std::uint64_t>(std::min<int64_t>(lines.length, warp_size)));
  const std::size_t bytes_per_part = count * sizeof(std::uint64_t);
  const int64_t parts =
      std::min({int64_t{2048} * problem.gpu->multiprocessors / (count * params.lanes),
                lines.length / (rounds * unroll * params.lanes), sums_per_lane * params.lanes,
                static_cast<int64_t>(problem.scratch_limit / bytes_per_part)});
  params.part_length =
      round_up<int64_t>(divide_up(lines.length, std::max<int64_t>(parts, 1)), params.lanes);
  params.parts = divide_up(lines.length, params.part_length);
  return prepared_launch<Params>(
      {is_floating(params.input_dtype) ? cumsum<float> : cumsum<int64_t>,
       blocks_for(count * params.parts * params.lanes, threads), threads, 0, params},
      params.parts == 1 ? 0 : params.parts * bytes_per_part);
}

void launch(const Arguments& arguments, Stream stream) {
  const auto& launcher = arguments.data<Launcher<Params>>();
  Params params = launcher.params;
  params.input = arguments.inputs[0];
  params.sums = arguments.scratch;
  params.output = arguments.outputs[0];
  for (const bool only_sums : {true, false}) {
    params.only_sums = only_sums;
    if (!only_sums || params.parts > 1) launcher.launch(params, arguments.dependent, stream);
  }
}

}  // namespace

void add_cumsum_kernel(KernelDefs& defs) {
  defs.push_back({.name = "cuda.cumsum",
                  .op = std::string(ops::Cumsum::name),
                  .priority = 0,
                  .supports = any_strides,
                  .prepare = prepare,
                  .launch = launch,
                  .dependent_launch = true});
}

}  // namespace runner::cuda
