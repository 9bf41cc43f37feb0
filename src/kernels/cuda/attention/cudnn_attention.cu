#include <bit>

#include "src/kernels/cuda/attention/attention.cuh"
#include "src/kernels/cuda/attention/cudnn_sdpa.h"
#include "src/kernels/cuda/primitives/cudnn_handle.h"
#include "src/kernels/services.h"

// Attention through cuDNN, whose plans take 50 ms or more to build and are tied to their shapes.
//
// The "bucketed" choice rounds the shapes up to powers of two and uses cuDNN's ragged form, in
// which tensors give each batch item's offsets and lengths, so no row beyond a length is touched. A
// small prologue kernel writes those tensors, and zeroes the rows that cuDNN leaves alone. Where a
// head's stride would depend on the length, heads become separate batch items.
namespace runner::cuda {
namespace {

using cudnn::Sdpa;
using cudnn::SdpaProblem;

constexpr int threads = 256;
constexpr int64_t min_bucket = 512;

struct Params : AttentionParams {
  int item_heads = 0;  ///< Query heads in each of cuDNN's batch items.
  int items = 0;       ///< The plan's batch size. Items beyond the real ones are empty.
  void* lists = nullptr;

  // Each list starts on a 256-byte boundary.
  [[nodiscard]] __host__ __device__ int64_t list_bytes() const {
    return (items / 32 + 1) * int64_t{256};
  }
  template <class T>
  [[nodiscard]] __host__ __device__ T* list(int index) const {
    return reinterpret_cast<T*>(static_cast<char*>(lists) + index * list_bytes());
  }
  [[nodiscard]] std::size_t all_list_bytes() const { return 6 * list_bytes(); }
};

struct Ready {
  std::shared_ptr<const Sdpa> sdpa;
  Launcher<Params> prologue;  ///< Its kernel is null for the choice "exact".
};

/// The queries [first, end) see at least one key.
struct Span {
  int first, end;
};

__device__ Span queries_with_keys(const Params& p, const Sequence& lengths) {
  const int without_keys = lengths.keys == 0 ? lengths.queries
                           : p.causal        ? lengths.queries - lengths.keys
                                             : 0;
  return {max(without_keys, 0), lengths.queries};
}

__global__ void describe_items(const __grid_constant__ Params p) {
  wait_for_previous_kernel();
  const int parts = p.heads() / p.item_heads;
  for (int64_t i = global_thread(); i <= p.items; i += grid_threads()) {
    const bool real = i / parts < p.batch;
    const int64_t item = real ? i / parts : p.batch - 1;
    const int64_t head = (real ? i % parts : parts - 1) * p.item_heads;
    const Sequence lengths = p.sequence(static_cast<int>(item), real && head == 0);
    const Span span = queries_with_keys(p, lengths);
    const bool empty = !real || span.first == span.end;
    const int first = real ? span.first : p.tokens;
    const int first_key = real ? 0 : p.slots;
    p.list<int64_t>(0)[i] = p.query.offset(item, head, first);
    p.list<int64_t>(1)[i] = p.key.offset(item, head / p.group, first_key);
    p.list<int64_t>(2)[i] = p.value.offset(item, head / p.group, first_key);
    p.list<int64_t>(3)[i] = p.output.offset(item, head, first);
    p.list<std::int32_t>(4)[i] = empty ? 0 : span.end - span.first;
    p.list<std::int32_t>(5)[i] = empty ? 0 : lengths.keys;
  }
  // Zero the tokens that cuDNN skips, a warp for each. A token's heads are adjacent in the output.
  for (int64_t row = global_thread() / warp_size; row < p.batch * p.tokens;
       row += grid_threads() / warp_size) {
    const int64_t item = row / p.tokens;
    const int64_t token = row % p.tokens;
    const Span span = queries_with_keys(p, p.sequence(static_cast<int>(item), false));
    if (token >= span.first && token < span.end) continue;
    auto* output = reinterpret_cast<uint4*>(p.output.row<__half>(item, 0, token));
    for (auto i = static_cast<int>(threadIdx.x % warp_size); i < p.heads() * p.value_size / 8;
         i += warp_size) {
      output[i] = {};
    }
  }
}

int64_t bucket(int64_t size) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<std::uint64_t>(size)));
}

const TensorDesc& operand_of(const Case& problem, std::size_t index) {
  return index < 3 ? problem.inputs[index] : problem.outputs[0];
}

int item_heads_of(const Case& problem) {
  const auto head_major = [&](std::size_t i) {
    const TensorDesc& desc = problem.inputs[i];
    return desc.shape[1] > 1 && desc.strides[1] > desc.strides[2];
  };
  const AttentionShape shape(problem);
  return static_cast<int>(head_major(0)                    ? 1
                          : head_major(1) || head_major(2) ? shape.group()
                                                           : shape.heads);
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

SdpaProblem bucketed_problem(const Case& problem, int item_heads) {
  const AttentionShape given(problem);
  SdpaProblem sdpa = exact_problem(problem);
  sdpa.ragged = true;
  const int64_t tokens = std::max(bucket(given.tokens), min_bucket);
  const int64_t slots = std::max(bucket(given.slots), tokens);
  for (std::size_t i = 0; i < 4; ++i) {
    auto& [shape, strides] = sdpa.operands.at(i);
    const bool is_kv = i == 1 || i == 2;
    shape[0] = bucket(given.batch) * (given.heads / item_heads);
    shape[1] = is_kv ? divide_up<int64_t>(item_heads, given.group()) : item_heads;
    shape[2] = is_kv ? slots : tokens;
    if (shape[1] == 1) strides[1] = shape[3];
    strides[0] = std::max(shape[1] * strides[1], shape[2] * strides[2]);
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

/// "exact" saves the prologue but needs a plan for each length, so it comes first only for sizes
/// that are powers of two already.
std::vector<Choice> choices(const Case& problem, std::size_t /*most*/) {
  const AttentionShape shape(problem);
  if (problem.has(3) || problem.has(4) || (shape.causal && shape.tokens > shape.slots)) {
    return {Choice{"bucketed"}};
  }
  const bool round = bucket(shape.batch) == shape.batch && bucket(shape.tokens) == shape.tokens &&
                     shape.slots == shape.tokens;
  return round ? std::vector<Choice>{{"exact"}, {"bucketed"}}
               : std::vector<Choice>{{"bucketed"}, {"exact"}};
}

Prepared prepare(const Case& problem, const Choice& choice) {
  const bool exact = choice.name == "exact";
  Params params{AttentionParams(problem), item_heads_of(problem)};
  const SdpaProblem wanted =
      exact ? exact_problem(problem) : bucketed_problem(problem, params.item_heads);
  auto handles = problem.services->resource<cudnn::Handles>();
  Ready ready{problem.services->library_plan<Sdpa>(wanted.key(),
                                                   [&] {
                                                     return std::make_shared<const Sdpa>(
                                                         std::move(handles), wanted,
                                                         problem.gpu->compute_capability);
                                                   }),
              {}};
  if (exact) return Prepared::of(ready, ready.sdpa->scratch_bytes());

  params.items = static_cast<int>(wanted.operands[0].shape[0]);
  const unsigned blocks = blocks_for(int64_t{params.batch} * params.tokens, threads / warp_size);
  ready.prologue = {describe_items, std::min(blocks, 2U * problem.gpu->multiprocessors), threads, 0,
                    params};
  ready.prologue.load();
  return Prepared::of(ready, params.all_list_bytes() + ready.sdpa->scratch_bytes());
}

void launch(const Arguments& arguments, Stream stream) {
  const auto& [sdpa, prologue] = arguments.data<Ready>();
  cudnn::SdpaAddresses addresses{.operands = {arguments.inputs[0], arguments.inputs[1],
                                              arguments.inputs[2], arguments.outputs[0]},
                                 .scratch = arguments.scratch};
  if (prologue.kernel != nullptr) {
    Params params = prologue.params;
    params.bind(arguments);
    params.lists = arguments.scratch;
    prologue.launch(params, arguments.dependent, stream);
    for (int i = 0; i < 4; ++i) addresses.offsets.at(i) = params.list<int64_t>(i);
    addresses.query_lengths = params.list<std::int32_t>(4);
    addresses.kv_lengths = params.list<std::int32_t>(5);
    addresses.scratch = static_cast<char*>(arguments.scratch) + params.all_list_bytes();
  }
  sdpa->launch(addresses, stream);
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
