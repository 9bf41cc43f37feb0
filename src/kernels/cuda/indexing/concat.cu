#include <numeric>

#include "runner/ops/indexing.h"
#include "src/kernels/common/addressing.h"
#include "src/kernels/cuda/primitives/divisor.cuh"
#include "src/kernels/cuda/primitives/launch.cuh"
#include "src/kernels/kernel_defs.h"

// cuda.concat_runs: one launch copies up to 32 inputs whose innermost axis is that of the result.
// Each input has blocks of its own, and the widest accesses that its runs and strides allow.
namespace runner::cuda {
namespace {

constexpr int threads = 256;
constexpr int per_thread = 4;
constexpr int most_parts = 32;
constexpr int most_axes = 3;

/// Its sizes and strides count accesses.
struct Part {
  const void* from = nullptr;
  int64_t target_offset = 0;  ///< In bytes.
  int input = 0;
  int access_bytes = 0;
  int count = 0;
  Divisor sizes[most_axes - 1]{Divisor(1), Divisor(1)};  ///< Innermost first.
  int strides[most_axes - 1][2]{};  ///< Of the outer axes, in the result and in the input.
};

struct Params {
  int count = 0;
  unsigned first_blocks[most_parts + 1]{};
  char* output = nullptr;
  Part parts[most_parts];
};

template <class Access>
__device__ void copy_part(const Part& part, void* to, int first) {
  Access values[per_thread];
  int targets[per_thread];
#pragma unroll
  for (int i = 0; i < per_thread; ++i) {
    const int index = min(first + i * threads, part.count - 1);
    const int run = part.sizes[0].divide(index);
    const int outer = part.sizes[1].divide(run);
    const auto offset = [&](int side) {
      return index - run * part.sizes[0] + (run - outer * part.sizes[1]) * part.strides[0][side] +
             outer * part.strides[1][side];
    };
    values[i] = static_cast<const Access*>(part.from)[offset(1)];
    targets[i] = offset(0);
  }
#pragma unroll
  for (int i = 0; i < per_thread; ++i) {
    if (first + i * threads < part.count) static_cast<Access*>(to)[targets[i]] = values[i];
  }
}

__global__ void __launch_bounds__(threads) concat_runs(const __grid_constant__ Params p) {
  int own = 0;
  for (int step = most_parts / 2; step > 0; step /= 2) {
    if (own + step < p.count && p.first_blocks[own + step] <= blockIdx.x) own += step;
  }
  const Part& part = p.parts[own];
  const auto first =
      static_cast<int>((blockIdx.x - p.first_blocks[own]) * threads * per_thread + threadIdx.x);
  void* to = p.output + part.target_offset;
  begin_kernel();
  part.access_bytes == 16  ? copy_part<uint4>(part, to, first)
  : part.access_bytes == 8 ? copy_part<uint2>(part, to, first)
  : part.access_bytes == 4 ? copy_part<std::uint32_t>(part, to, first)
  : part.access_bytes == 2 ? copy_part<std::uint16_t>(part, to, first)
                           : copy_part<std::uint8_t>(part, to, first);
}

/// Nothing if the input must be transposed or cast.
std::optional<Part> part_of(const TensorDesc& input, const TensorDesc& output, int64_t offset) {
  constexpr std::size_t most_bytes = INT32_MAX - threads * per_thread;
  const TensorDesc target(output.dtype, input.shape, output.strides);
  const Loop<2> loop = broadcast_loop<2>({&target, &input});
  const bool has_runs = loop.inner_strides() == Loop<2>::Offsets{1, 1};
  // Single elements are runs too, where the result has no longer ones for this input.
  const int outer_axes = has_runs ? loop.rank - 1 : loop.rank;
  if (input.dtype != output.dtype || std::max(input.bytes(), output.bytes()) > most_bytes ||
      outer_axes >= most_axes || (!has_runs && loop.inner_strides()[0] == 1)) {
    return std::nullopt;
  }
  const auto element = static_cast<int64_t>(size_of(output.dtype));
  const int64_t run_bytes = (has_runs ? loop.inner_size() : 1) * element;
  int64_t bytes = std::gcd<int64_t>(std::gcd(input.alignment, output.alignment), vector_bytes);
  bytes = std::gcd(bytes, std::gcd(run_bytes, offset));
  for (int axis = 0; axis < outer_axes; ++axis) {
    for (const int64_t stride : loop.strides[axis]) bytes = std::gcd(bytes, stride * element);
  }
  Part part{.target_offset = offset,
            .access_bytes = static_cast<int>(bytes),
            .count = static_cast<int>(loop.count * element / bytes)};
  part.sizes[0] = Divisor(run_bytes / bytes);
  if (outer_axes > 0) part.sizes[1] = Divisor(loop.sizes[outer_axes - 1]);
  for (int i = 0; i < outer_axes; ++i) {
    for (const int side : {0, 1})
      part.strides[i][side] =
          static_cast<int>(loop.strides[outer_axes - 1 - i][side] * element / bytes);
  }
  return part;
}

/// One entry for each launch. None if an input does not suit this kernel.
std::vector<Params> launches_of(const Case& problem) {
  const std::size_t axis = reduced_axis(problem).value_or(0);
  const TensorDesc& output = problem.outputs[0];
  std::vector<Params> launches;
  int64_t offset = 0;
  for (int i = 0; i < std::ssize(problem.inputs); ++i) {
    const TensorDesc& input = problem.inputs[i];
    if (input.numel() == 0) continue;
    std::optional<Part> part = part_of(input, output, offset);
    if (!part) return {};
    part->input = i;
    if (launches.empty() || launches.back().count == most_parts) launches.emplace_back();
    Params& p = launches.back();
    p.first_blocks[p.count + 1] =
        p.first_blocks[p.count] + blocks_for(part->count, threads * per_thread);
    p.parts[p.count++] = *part;
    offset += input.shape[axis] * output.strides[axis] * size_of(output.dtype);
  }
  return launches;
}

Support supports(const Case& problem) {
  return launches_of(problem).empty()
             ? Support::no("it takes inputs of the result's type and innermost axis, below 2 GiB")
             : Support::yes();
}

Prepared prepare(const Case& problem, const Choice& /*choice*/) {
  Launcher<Params>{concat_runs, 1, threads}.load();
  return Prepared::of(launches_of(problem));
}

void launch(const Arguments& arguments, Stream stream) {
  for (Params p : arguments.data<std::vector<Params>>()) {
    p.output = arguments.output<char>(0);
    for (Part& part : std::span(p.parts, p.count)) part.from = arguments.inputs[part.input];
    Launcher<Params>{concat_runs, p.first_blocks[p.count], threads}.launch(p, arguments.dependent,
                                                                           stream);
  }
}

}  // namespace

void add_concat_kernel(KernelDefs& defs) {
  defs.push_back({.name = "cuda.concat_runs",
                  .op = std::string(ops::Concat::name),
                  .priority = 10,
                  .supports = supports,
                  .prepare = prepare,
                  .launch = launch,
                  .dependent_launch = true});
}

}  // namespace runner::cuda
