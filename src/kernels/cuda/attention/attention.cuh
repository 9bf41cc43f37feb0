#pragma once

#include <bit>

#include "src/kernels/common/attention_shape.h"
#include "src/kernels/common/power_of_two.h"
#include "src/kernels/cuda/primitives/divisor.cuh"
#include "src/kernels/cuda/primitives/launch.cuh"

// What the attention kernels share: their operands, and which keys a query sees.
//
// Grouped query heads are packed into rows. A kernel's rows are the (token, query head) pairs of
// one sequence and one KV head, so that a group of query heads reads its keys once.
namespace runner::cuda {

struct AttentionOperand : AttentionShape::OperandStrides {
  const void* data = nullptr;

  [[nodiscard]] __host__ __device__ int64_t offset(int64_t own_item, int64_t own_head,
                                                   int64_t own_token) const {
    return own_item * item + own_head * head + own_token * token;
  }
  template <class T>
  [[nodiscard]] __device__ T* row(int64_t own_item, int64_t own_head, int64_t own_token) const {
    return static_cast<T*>(const_cast<void*>(data)) + offset(own_item, own_head, own_token);
  }
};

inline constexpr float log2_e = 1.44269504F;
/// A softmax scales a score and subtracts the scaled maximum in one FMA. That leaves the maximum's
/// own rounding error in the exponent, so beyond this it takes two steps.
inline constexpr float most_fused_maximum = 0x1p20F;

struct AttentionMask : AttentionOperand {
  DType dtype{};

  /// What the element adds to a score: 0 or -inf if it is a bool, and 0 if there is no mask.
  [[nodiscard]] __device__ float term(int64_t row, int slot) const {
    if (data == nullptr) return 0;
    const int64_t at = row + slot * element;
    if (dtype == DType::boolean)
      return static_cast<const std::uint8_t*>(data)[at] != 0 ? 0 : -INFINITY;
    if (dtype == DType::f32) return static_cast<const float*>(data)[at];
    return dtype == DType::f16 ? static_cast<float>(static_cast<const __half*>(data)[at])
                               : static_cast<float>(static_cast<const __nv_bfloat16*>(data)[at]);
  }
};

/// An i32 or i64 tensor of lengths, offsets or pages. `fetch` is a predicated load without a
/// branch, so a warp can issue further loads and stalls only when it uses the value.
struct IndexList {
  const int* words = nullptr;
  int is_i64 = 0;  ///< 1 for i64.
  int64_t strides[2]{};

  void describe(const Case& problem, std::size_t input) {
    if (!problem.has(input)) return;
    const TensorDesc& desc = problem.inputs[input];
    is_i64 = desc.dtype == DType::i64 ? 1 : 0;
    for (std::size_t axis = 0; axis < desc.rank(); ++axis)
      strides[axis] = desc.strides[axis] << is_i64;
  }

  [[nodiscard]] __device__ const int* address(int row, int column = 0) const {
    return words + row * strides[0] + column * strides[1];
  }
  /// Loads the low and the high word of an entry. The high word is 0 for i32.
  [[nodiscard]] __device__ int2 fetch(const int* first, bool wanted, int otherwise) const {
    int2 fetched{otherwise, 0};
    asm volatile(
        "{.reg .pred p, q; setp.ne.b32 p, %3, 0; setp.ne.and.b32 q, %4, 0, p;"
        "@p ld.global.b32 %0, [%2]; @q ld.global.b32 %1, [%2+4];}"
        : "+r"(fetched.x), "+r"(fetched.y)
        : "l"(first), "r"(wanted ? 1 : 0), "r"(is_i64)
        : "memory");
    return fetched;
  }
  [[nodiscard]] __device__ int2 fetch(int row, int otherwise) const {
    return fetch(address(row), words != nullptr, otherwise);
  }
  [[nodiscard]] __device__ int64_t at(int row, int column = 0) const {
    const int* first = address(row, column);
    return is_i64 != 0 ? *reinterpret_cast<const int64_t*>(first) : *first;
  }
};

/// A sequence's queries and keys, with the lengths clamped to their bounds.
struct alignas(vector_bytes) Sequence {
  int first_query = 0;
  int queries = 0;
  int first_key = 0;
  int keys = 0;
};

struct KeyRange {
  int begin = 0;
  int end = 0;
};

/// A tile of one sequence's rows.
struct alignas(8) RowTile {
  int item = 0;
  int index = 0;  ///< Negative if there is no such tile.
};

struct ScheduleSizes {
  int blocks = 0;
  int tile_rows = 1;
  int min_rows = 1;
  int tile_count = 0;
  int64_t token_bytes = 0;
};

struct AttentionParams {
  static constexpr int no_window = INT32_MAX;

  AttentionParams() = default;
  explicit AttentionParams(const Case& problem) {
    const AttentionShape shape(problem);
    batch = static_cast<int>(shape.batch);
    kv_heads = static_cast<int>(shape.kv_heads);
    group = static_cast<int>(shape.group());
    tokens = static_cast<int>(shape.tokens);
    slots = static_cast<int>(shape.slots);
    size = static_cast<int>(shape.size);
    value_size = static_cast<int>(shape.value_size);
    window = shape.window > 0 ? static_cast<int>(shape.window) : no_window;
    page_size = static_cast<int>(shape.page_size);
    pages = shape.paged() ? static_cast<int>(shape.pages) : 1;
    reach = shape.causal ? 1 : std::min(window, 1 << 30);
    scale = shape.scale;
    softcap = shape.softcap;
    causal = shape.causal;
    kv_bytes = static_cast<unsigned>(size_of(problem.inputs[1].dtype));
    packed = shape.packed();
    paged = shape.paged();
    by_group = Divisor(group);
    if (page_size > 0) by_page = Divisor(page_size);
    query = {shape.query};
    key = {shape.key};
    value = {shape.value};
    output = {shape.output};
    mask = {{shape.mask}};
    key_mask = {{shape.key_mask}};
    mask_period = Divisor(shape.mask_period);
    inputs = shape.inputs;
    if (shape.masked()) mask.dtype = problem.inputs[inputs.mask].dtype;
    if (shape.has_two_masks()) key_mask.dtype = problem.inputs[inputs.key_mask].dtype;
    if (shape.has_sinks()) {
      sinks.dtype = problem.inputs[inputs.sinks].dtype;
      sinks.element = problem.inputs[inputs.sinks].strides[0];
    }
    kv_lengths.describe(problem, inputs.kv_lengths);
    query_lengths.describe(problem, inputs.query_lengths);
    query_offsets.describe(problem, inputs.query_offsets);
    kv_offsets.describe(problem, inputs.kv_offsets);
    block_table.describe(problem, inputs.block_table);
  }

  void bind(const Arguments& arguments) {
    query.data = arguments.inputs[0];
    key.data = arguments.inputs[1];
    value.data = arguments.inputs[2];
    output.data = arguments.outputs[0];
    mask.data = arguments.input<void>(inputs.mask);
    key_mask.data = arguments.input<void>(inputs.key_mask);
    sinks.data = arguments.input<void>(inputs.sinks);
    kv_lengths.words = arguments.input<int>(inputs.kv_lengths);
    query_lengths.words = arguments.input<int>(inputs.query_lengths);
    query_offsets.words = arguments.input<int>(inputs.query_offsets);
    kv_offsets.words = arguments.input<int>(inputs.kv_offsets);
    block_table.words = arguments.input<int>(inputs.block_table);
    sequences = static_cast<Sequence*>(arguments.scratch);
    fault = arguments.fault;
  }

  /// Clamps a fetched length to [0, most], and sets `bad` if it was outside.
  [[nodiscard]] static __device__ int length(const IndexList& list, int2 fetched, int most,
                                             bool& bad) {
    const bool good = (fetched.y == 0) & (static_cast<unsigned>(fetched.x) <= most + 0U);
    const int sign = list.is_i64 != 0 ? fetched.y : fetched.x;
    bad |= !good;
    return good ? fetched.x : sign < 0 ? 0 : most;
  }

  /// Builds a sequence from its fetched lengths. Only for tokens that are not packed.
  [[nodiscard]] __device__ Sequence sequence_of(int2 keys, int2 queries, bool& bad) const {
    return {0, length(query_lengths, queries, tokens, bad), 0,
            length(kv_lengths, keys, slots, bad)};
  }

  /// Reports a sequence's bad length. Kernels call this last, off their critical path.
  __device__ void report_length(int item) const {
    const int64_t keys = kv_lengths.words != nullptr ? kv_lengths.at(item) : 0;
    const bool of_keys = keys < 0 || keys > slots;
    fault.report(of_keys ? keys : query_lengths.at(item),
                 of_keys ? bad_kv_length : bad_query_length);
  }

  /// Loads a sequence whose tokens are not packed. Only a thread that `reports` records a bad
  /// length.
  [[nodiscard]] __device__ Sequence sequence(int item, bool reports) const {
    bool bad = false;
    const Sequence seq =
        sequence_of(kv_lengths.fetch(item, slots), query_lengths.fetch(item, tokens), bad);
    if (bad && reports) report_length(item);
    return seq;
  }

  /// Loads a sequence of packed tokens. It stays in bounds whatever the offsets are, and leaves it
  /// to the schedule to report bad ones.
  [[nodiscard]] __device__ Sequence packed_sequence(int item, bool reports) const {
    const int2 given[4]{query_offsets.fetch(item, 0), query_offsets.fetch(item + 1, 0),
                        kv_offsets.fetch(item, 0),
                        paged ? kv_lengths.fetch(item, slots) : kv_offsets.fetch(item + 1, 0)};
    bool bad_offset = false;
    bool bad_length = false;
    const int first_query = length(query_offsets, given[0], tokens, bad_offset);
    const int first_key = length(kv_offsets, given[2], slots, bad_offset);
    const int queries = length(query_offsets, given[1], tokens, bad_offset) - first_query;
    const int keys =
        length(paged ? kv_lengths : kv_offsets, given[3], slots, bad_length) - first_key;
    if (paged && bad_length && reports) report_length(item);
    return {first_query, max(queries, 0), first_key, max(keys, 0)};
  }

  /// The range of keys that at least one of the tokens from `first` to `last` sees.
  [[nodiscard]] __device__ KeyRange visible(const Sequence& seq, int first, int last) const {
    const auto key_after = [&](int token, int distance) {
      return max(seq.keys + min(token - seq.queries + distance, 0), 0);
    };
    const int end = first < seq.queries ? key_after(last, reach) : 0;
    return {min(max(key_after(first, 1) - window, 0), end), end};
  }

  [[nodiscard]] __device__ KeyRange visible(const Sequence& seq, int token) const {
    return visible(seq, token, token);
  }

  /// The number of rows that get a result. That includes padding, unless tokens are packed.
  [[nodiscard]] __device__ int rows(const Sequence& seq) const {
    return (packed ? seq.queries : tokens) * group;
  }

  /// The offset of a row in the query, the output or the mask.
  [[nodiscard]] __device__ int64_t row_offset(const AttentionOperand& operand, int item,
                                              int kv_head, const Sequence& seq, int row) const {
    const int token = by_group.divide(row);
    return operand.offset(item, kv_head * group + row - token * group, seq.first_query + token);
  }

  /// The same in the mask, which may repeat along the batch.
  [[nodiscard]] __device__ int64_t mask_row(int item, int kv_head, const Sequence& seq,
                                            int row) const {
    return row_offset(mask, mask_period.remainder(item), kv_head, seq, row);
  }

  [[nodiscard]] __device__ bool adjusts_scores() const {
    return mask.data != nullptr || softcap > 0;
  }

  [[nodiscard]] __device__ float key_term(int item, int slot) const {
    return key_mask.term(item * key_mask.item, slot);
  }

  /// What a row's sink adds to the softmax's denominator, given its maximum in the log2 domain.
  [[nodiscard]] __device__ float sink_term(int kv_head, int row, float row_max) const {
    if (sinks.data == nullptr) return 0;
    const int head = kv_head * group + by_group.remainder(row);
    return power_of_two(sinks.term(0, head) * log2_e - row_max);
  }

  /// Scales a product of a query and a key, and applies any soft cap.
  [[nodiscard]] __device__ float score(float product) const {
    return softcap > 0 ? softcap * tanhf(product * scale / softcap) : product * scale;
  }

  [[nodiscard]] __host__ __device__ int heads() const { return kv_heads * group; }
  /// The tiles that RaggedSchedule lists. They follow its sequences in the scratch.
  [[nodiscard]] __device__ RowTile* tiles() const {
    return reinterpret_cast<RowTile*>(sequences + batch);
  }

  int batch = 0;
  int kv_heads = 0;
  int group = 0;
  int tokens = 0;
  int slots = 0;
  int size = 0;
  int value_size = 0;
  int window = 0;
  int reach = 0;  ///< A query sees the keys that lie fewer than this many places ahead of its own.
  int page_size = 0;
  float scale = 0;
  float softcap = 0;      ///< 0 if there is none.
  int pages = 0;          ///< An unpaged cache counts as one page.
  unsigned kv_bytes = 0;  ///< Of an element of the keys and values.
  bool causal = false;
  bool packed = false;
  bool paged = false;
  Divisor by_group;
  Divisor by_page;
  AttentionOperand query;
  AttentionOperand key;
  AttentionOperand value;
  AttentionOperand output;
  IndexList kv_lengths;
  IndexList query_lengths;
  IndexList block_table;
  IndexList query_offsets;
  IndexList kv_offsets;
  /// For packed tokens, as RaggedSchedule writes them to the scratch.
  Sequence* sequences = nullptr;
  FaultSink fault;
  AttentionMask mask;
  AttentionMask key_mask;
  AttentionMask sinks;  ///< One term for each head.
  Divisor mask_period;
  AttentionShape::Inputs inputs;
  ScheduleSizes schedule;
};

/// Lists the work of attention over packed tokens; see ragged_schedule.cuh.
class RaggedSchedule {
 public:
  /// An empty schedule launches nothing, and needs no scratch.
  RaggedSchedule() = default;
  /// Sequences of fewer than `min_rows` rows get no tile.
  RaggedSchedule(const Case& problem, int tile_rows, int min_rows);

  /// An upper bound that holds for any offsets.
  [[nodiscard]] int tile_count() const { return sizes().tile_count; }
  [[nodiscard]] const ScheduleSizes& sizes() const { return launcher_.params.schedule; }
  [[nodiscard]] std::size_t scratch_bytes() const;
  void launch(const Arguments& arguments, Stream stream) const;

 private:
  Launcher<AttentionParams> launcher_;
};

/// The checks that every attention kernel starts with. Offsets are 64-bit, but counts are not.
inline Support supports_attention_sizes(const AttentionShape& shape, int64_t max_size,
                                        bool takes_sinks_and_fp8 = false) {
  constexpr int64_t max_count = 1 << 30;
  if (shape.has_sinks() && !takes_sinks_and_fp8) return Support::no("it takes no sinks");
  if (shape.has_fp8_cache && !takes_sinks_and_fp8) return Support::no("it takes no fp8 cache");
  if (std::max(shape.size, shape.value_size) > max_size) {
    return Support::no(text("it takes head sizes up to {}", max_size));
  }
  const int64_t tokens = shape.packed() ? shape.tokens + shape.batch : shape.tokens * shape.batch;
  if (shape.heads * tokens > max_count ||
      std::max({shape.slots, shape.page_size, shape.pages}) > max_count) {
    return Support::no(text("it takes up to {} queries, slots and pages", max_count));
  }
  return Support::yes();
}

/// What the tensor-core kernels need: 16-bit elements, in rows of whole vectors.
inline Support supports_tensor_core_attention(const Case& problem, int64_t max_size = 256,
                                              bool takes_sinks_and_fp8 = false) {
  const AttentionShape shape(problem);
  if (problem.inputs[0].dtype == DType::f32) return Support::no("it takes f16 and bf16");
  if (!(shape.scale > 0)) return Support::no("it takes a positive scale");
  if (shape.size % 8 != 0 || shape.value_size % 8 != 0 || shape.size == 0 || shape.slots == 0 ||
      shape.batch == 0) {
    return Support::no("it takes head sizes that are multiples of 8, and at least one slot");
  }
  if (Support sizes = supports_attention_sizes(shape, max_size, takes_sinks_and_fp8);
      !sizes.supported)
    return sizes;
  if (shape.has_fp8_cache && (shape.size % 16 != 0 || shape.value_size % 16 != 0))
    return Support::no("in fp8 it takes head sizes that are multiples of 16");
  for (std::size_t i = 0; i < 3; ++i) {
    if (!has_vector_rows(problem.inputs[i])) return Support::after_copy_of(i);
  }
  return Support::yes();
}

}  // namespace runner::cuda
