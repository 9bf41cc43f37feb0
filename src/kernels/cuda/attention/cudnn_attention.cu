#include <bit>

#include "src/kernels/common/inner_kernel.h"
#include "src/kernels/cuda/attention/attention.cuh"
#include "src/kernels/cuda/attention/cudnn_sdpa.h"
#include "src/kernels/cuda/primitives/cudnn_handle.h"
#include "src/kernels/services.h"

// Attention through cuDNN, whose plans take 50 ms or more to build and are tied to their shapes.
//
// The "bucketed" choice rounds the shapes up to powers of two and uses cuDNN's ragged form. That
// form is defined only for sequences that are not empty and follow one another without gaps. So one
// kernel lists the offsets, a second packs the operands into the scratch, and a third unpacks the
// result. An empty sequence becomes one token of zeros.
namespace runner::cuda {
namespace {

using cudnn::Sdpa;
using cudnn::SdpaProblem;

constexpr int threads = 256;
constexpr int64_t min_bucket = 512;

/// The operands in cuDNN's order, and the list of each one's offsets.
enum Operand : std::uint8_t { queries, keys, values, results };
enum Lengths : std::uint8_t { of_queries = 4, of_keys };

struct Params : AttentionParams {
  int items = 0;               ///< The plan's batch size. Items beyond the real ones are empty.
  int widths[4]{};             ///< The elements of one token of each operand.
  int64_t packed_starts[4]{};  ///< In bytes, from the start of the scratch.
  char* scratch = nullptr;

  // Each list starts on a 256-byte boundary.
  [[nodiscard]] __host__ __device__ int64_t list_bytes() const {
    return (items / 32 + 1) * int64_t{256};
  }
  [[nodiscard]] __host__ __device__ int64_t* offsets(int operand) const {
    return reinterpret_cast<int64_t*>(scratch + operand * list_bytes());
  }
  [[nodiscard]] __host__ __device__ std::int32_t* lengths(Lengths list) const {
    return reinterpret_cast<std::int32_t*>(scratch + list * list_bytes());
  }
  [[nodiscard]] __device__ uint4* packed(int operand, int item, int token) const {
    return reinterpret_cast<uint4*>(scratch + packed_starts[operand]) +
           (offsets(operand)[item] + int64_t{token} * widths[operand]) / 8;
  }
};

struct Ready {
  std::shared_ptr<const Sdpa> sdpa;
  /// These three are for the choice "bucketed".
  Launcher<Params> listing{}, packing{}, unpacking{};
  std::size_t own_bytes = 0;  ///< The scratch before cuDNN's.
};

/// The queries of an item that see at least one key, and the number of its keys.
struct Span {
  __device__ Span(const Params& p, int item, bool reports) {
    if (item >= p.batch) return;
    const Sequence own = p.sequence(item, reports);
    first = own.keys == 0 ? own.queries : p.causal ? max(own.queries - own.keys, 0) : 0;
    queries = own.queries - first;
    keys = queries > 0 ? own.keys : 0;
  }

  int first = 0;
  int queries = 0;
  int keys = 0;
};

/// One warp runs this.
__global__ void list_offsets(const __grid_constant__ Params p) {
  begin_kernel();
  const auto lane = static_cast<int>(threadIdx.x);
  int64_t before[2]{};
  for (int item = lane; item - lane <= p.items; item += warp_size) {
    const Span span(p, item, true);
    const int counts[2]{max(span.queries, 1), max(span.keys, 1)};
    int64_t starts[2];
    for (int i = 0; i < 2; ++i) {
      int64_t sum = counts[i];
      for (int distance = 1; distance < warp_size; distance *= 2) {
        const int64_t lower = __shfl_up_sync(all_lanes, sum, distance);
        if (lane >= distance) sum += lower;
      }
      starts[i] = before[i] + sum - counts[i];
      before[i] += __shfl_sync(all_lanes, sum, warp_size - 1);
    }
    if (item > p.items) continue;
    for (const Operand operand : {queries, keys, values, results})
      p.offsets(operand)[item] = starts[operand == keys || operand == values] * p.widths[operand];
    p.lengths(of_queries)[item] = counts[0];
    p.lengths(of_keys)[item] = counts[1];
  }
}

/// A warp calls `visit` with each vector of a token, and its place among the token's packed ones.
template <class Visitor>
__device__ void for_each_vector(const AttentionOperand& operand, int item, int token, int width,
                                int size, const Visitor& visit) {
  for (auto i = static_cast<int>(threadIdx.x % warp_size); i < width / 8; i += warp_size)
    visit(reinterpret_cast<uint4*>(operand.row<__half>(item, 8 * i / size, token) + 8 * i % size),
          i);
}

/// A warp takes one token of the queries, the keys and the values.
__global__ void pack_operands(const __grid_constant__ Params p) {
  begin_kernel();
  const int tokens = max(p.tokens, p.slots);
  for (int64_t row = global_thread() / warp_size; row < int64_t{p.items} * tokens;
       row += grid_threads() / warp_size) {
    const auto item = static_cast<int>(row / tokens);
    const auto token = static_cast<int>(row % tokens);
    const Span span(p, item, false);
    const auto pack = [&](Operand operand, const AttentionOperand& from, int first, int count,
                          int size) {
      if (token >= max(count, 1)) return;
      uint4* to = p.packed(operand, item, token);
      for_each_vector(from, item, first + token, p.widths[operand], size,
                      [&](const uint4* own, int i) { to[i] = count > 0 ? *own : uint4{}; });
    };
    pack(queries, p.query, span.first, span.queries, p.size);
    pack(keys, p.key, 0, span.keys, p.size);
    pack(values, p.value, 0, span.keys, p.value_size);
  }
}

/// A warp takes one token. A query that sees no key gets zeros.
__global__ void unpack_results(const __grid_constant__ Params p) {
  begin_kernel();
  for (int64_t row = global_thread() / warp_size; row < int64_t{p.batch} * p.tokens;
       row += grid_threads() / warp_size) {
    const auto item = static_cast<int>(row / p.tokens);
    const auto token = static_cast<int>(row % p.tokens);
    const Span span(p, item, false);
    const bool has_keys = token >= span.first && token < span.first + span.queries;
    const uint4* from = p.packed(results, item, token - span.first);
    for_each_vector(p.output, item, token, p.widths[results], p.value_size,
                    [&](uint4* own, int i) { *own = has_keys ? from[i] : uint4{}; });
  }
}

int64_t bucket(int64_t size) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<std::uint64_t>(size)));
}

const TensorDesc& operand_of(const Case& problem, std::size_t index) {
  return index < 3 ? problem.inputs[index] : problem.outputs[0];
}

SdpaProblem exact_problem(const Case& problem) {
  const AttentionShape shape(problem);
  SdpaProblem sdpa{.dtype = problem.inputs[0].dtype, .scale = shape.scale, .causal = shape.causal};
  for (std::size_t i = 0; i < 4; ++i) {
    const TensorDesc& desc = operand_of(problem, i);
    std::copy(desc.shape.begin(), desc.shape.end(), sdpa.operands.at(i).shape.begin());
    std::copy(desc.strides.begin(), desc.strides.end(), sdpa.operands.at(i).strides.begin());
  }
  return sdpa;
}

SdpaProblem bucketed_problem(const Case& problem) {
  const AttentionShape given(problem);
  SdpaProblem sdpa = exact_problem(problem);
  sdpa.ragged = true;
  const int64_t tokens = std::max(bucket(given.tokens), min_bucket);
  const int64_t slots = std::max(bucket(given.slots), tokens);
  for (const Operand operand : {queries, keys, values, results}) {
    auto& [shape, strides] = sdpa.operands.at(operand);
    shape[0] = bucket(given.batch);
    shape[2] = operand == keys || operand == values ? slots : tokens;
    strides = {shape[2] * shape[1] * shape[3], shape[3], shape[1] * shape[3], 1};
  }
  return sdpa;
}

Support supports(const Case& problem) {
  const AttentionShape shape(problem);
  if (shape.tokens == 1 || shape.slots == 1) return Support::no("it is for more than one token");
  if (shape.window > 0 || shape.adjusts_scores())
    return Support::no("it takes no window, mask or soft cap");
  Support support = supports_tensor_core_attention(problem);
  for (std::size_t i = 0; support.supported && i < 3; ++i) {
    const Strides& strides = problem.inputs[i].strides;
    if (*std::min_element(strides.begin(), strides.end()) == 0) return Support::after_copy_of(i);
  }
  return support;
}

/// "exact" saves the copies but needs a plan for each length, so it comes first only for sizes
/// that are powers of two already.
std::vector<Choice> choices(const Case& problem, std::size_t /*most*/) {
  const AttentionShape shape(problem);
  if (problem.has(3) || problem.has(4) || (shape.causal && shape.tokens > shape.slots)) {
    return {Choice{"bucketed"}};
  }
  const bool round = bucket(shape.batch) == shape.batch && bucket(shape.tokens) == shape.tokens &&
                     shape.slots == shape.tokens;
  // Where a limit rules out the copies, our own kernel is better than a plan for each length.
  if (!round && problem.scratch_limit != SIZE_MAX) return {Choice{"bucketed"}};
  return round ? std::vector<Choice>{{"exact"}, {"bucketed"}}
               : std::vector<Choice>{{"bucketed"}, {"exact"}};
}

Prepared prepare(const Case& problem, const Choice& choice) {
  const bool exact = choice.name == "exact";
  const SdpaProblem wanted = exact ? exact_problem(problem) : bucketed_problem(problem);
  auto handles = problem.services->resource<cudnn::Handles>();
  Ready ready{problem.services->library_plan<Sdpa>(wanted.key(), [&] {
    return std::make_shared<const Sdpa>(std::move(handles), wanted,
                                        problem.gpu->compute_capability);
  })};
  if (exact) return Prepared::of(ready, ready.sdpa->scratch_bytes());

  Params p{AttentionParams(problem), static_cast<int>(wanted.operands[0].shape[0])};
  int64_t end = (of_keys + 1) * p.list_bytes();
  for (const Operand operand : {queries, keys, values, results}) {
    const Shape& shape = operand_of(problem, operand).shape;
    p.widths[operand] = static_cast<int>(shape[1] * shape[3]);
    p.packed_starts[operand] = end;
    const int64_t tokens = p.batch * shape[2] + p.items - p.batch;
    end += round_up<int64_t>(2 * tokens * p.widths[operand], scratch_alignment);
  }
  const auto blocks = [&](int64_t tokens) {
    return std::min(blocks_for(tokens, threads / warp_size), 8U * problem.gpu->multiprocessors);
  };
  ready.listing = {list_offsets, 1, warp_size, 0, p};
  ready.packing = {pack_operands, blocks(int64_t{p.items} * std::max(p.tokens, p.slots)), threads};
  ready.unpacking = {unpack_results, blocks(int64_t{p.batch} * p.tokens), threads};
  for (const auto* launcher : {&ready.listing, &ready.packing, &ready.unpacking}) launcher->load();
  ready.own_bytes = end;
  return Prepared::of(ready, ready.own_bytes + ready.sdpa->scratch_bytes());
}

void launch(const Arguments& arguments, Stream stream) {
  const auto& ready = arguments.data<Ready>();
  cudnn::SdpaAddresses addresses{
      .operands = {arguments.inputs[0], arguments.inputs[1], arguments.inputs[2],
                   arguments.outputs[0]},
      .scratch = static_cast<char*>(arguments.scratch) + ready.own_bytes};
  if (ready.listing.kernel == nullptr) return ready.sdpa->launch(addresses, stream);
  Params p = ready.listing.params;
  p.bind(arguments);
  p.scratch = static_cast<char*>(arguments.scratch);
  for (const Operand operand : {queries, keys, values, results}) {
    addresses.operands.at(operand) = p.scratch + p.packed_starts[operand];
    addresses.offsets.at(operand) = p.offsets(operand);
  }
  addresses.query_lengths = p.lengths(of_queries);
  addresses.kv_lengths = p.lengths(of_keys);
  ready.listing.launch(p, arguments.dependent, stream);
  ready.packing.launch(p, arguments.dependent, stream);
  ready.sdpa->launch(addresses, stream);
  ready.unpacking.launch(p, arguments.dependent, stream);
}

}  // namespace

void add_cudnn_attention_kernel(KernelDefs& defs) {
  defs.push_back({.name = "cudnn.attention",
                  .op = std::string(ops::Attention::name),
                  .priority = 20,
                  .supports = supports,
                  .choices = choices,
                  .prepare = prepare,
                  .launch = launch,
                  .describe_fault = describe_attention_fault,
                  .version = [] { return library_info(Library::cudnn).version; },
                  .dependent_launch = true});
}

}  // namespace runner::cuda
