#pragma once

#include "kernels/attention_shape.h"
#include "kernels/cuda/launch.cuh"

// What the attention kernels share: their operands, and how lengths limit what a query sees.
namespace runner::cuda {

struct AttentionOperand {
  int64_t item_stride = 0;
  int64_t head_stride = 0;
  int64_t token_stride = 0;
  const void* data = nullptr;

  [[nodiscard]] __host__ __device__ int64_t offset(int64_t item, int64_t head,
                                                   int64_t token) const {
    return item * item_stride + head * head_stride + token * token_stride;
  }
  template <class T>
  [[nodiscard]] __device__ T* row(int64_t item, int64_t head, int64_t token) const {
    return static_cast<T*>(const_cast<void*>(data)) + offset(item, head, token);
  }
};

/// One sequence's lengths, within their bounds.
struct Lengths {
  int keys = 0;
  int queries = 0;
  bool causal = false;

  /// How many keys, from the first on, this query sees.
  [[nodiscard]] __device__ int visible(int token) const {
    return token >= queries ? 0 : causal ? max(token + 1 + keys - queries, 0) : keys;
  }
};

struct AttentionParams {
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
    scale = shape.scale;
    causal = shape.causal;
    const auto operand = [](const TensorDesc& desc) {
      return AttentionOperand{desc.strides[0], desc.strides[1], desc.strides[2]};
    };
    query = operand(problem.inputs[0]);
    key = operand(problem.inputs[1]);
    value = operand(problem.inputs[2]);
    output = operand(problem.outputs[0]);
    if (problem.has(3)) kv_length_stride = problem.inputs[3].strides[0];
    if (problem.has(4)) query_length_stride = problem.inputs[4].strides[0];
  }

  void bind(const Arguments& arguments) {
    query.data = arguments.inputs[0];
    key.data = arguments.inputs[1];
    value.data = arguments.inputs[2];
    output.data = arguments.outputs[0];
    kv_lengths = indices(arguments, 3);
    query_lengths = indices(arguments, 4);
    fault = arguments.fault;
  }

  /// Only a thread that `reports` records a bad length.
  [[nodiscard]] __device__ Lengths lengths(int64_t item, bool reports) const {
    const int64_t keys = kv_lengths.data != nullptr ? kv_lengths[item * kv_length_stride] : slots;
    const int64_t queries =
        query_lengths.data != nullptr ? query_lengths[item * query_length_stride] : tokens;
    const auto bounded = [&](int64_t length, int most, AttentionFault code) {
      if (length >= 0 && length <= most) return static_cast<int>(length);
      if (reports) fault.report(length, code);
      return length < 0 ? 0 : most;
    };
    return {bounded(keys, slots, bad_kv_length), bounded(queries, tokens, bad_query_length),
            causal};
  }

  [[nodiscard]] __host__ __device__ int heads() const { return kv_heads * group; }

  int batch = 0;
  int kv_heads = 0;
  int group = 0;
  int tokens = 0;
  int slots = 0;
  int size = 0;
  int value_size = 0;
  float scale = 0;
  bool causal = false;
  AttentionOperand query;
  AttentionOperand key;
  AttentionOperand value;
  AttentionOperand output;
  Indices kv_lengths;
  Indices query_lengths;
  int64_t kv_length_stride = 0;
  int64_t query_length_stride = 0;
  FaultSink fault;
};

/// The checks that every attention kernel starts with. Offsets are 64-bit, but counts are not.
inline Support supports_attention_sizes(const AttentionShape& shape, int64_t most_size) {
  constexpr int64_t most_count = 1 << 30;
  if (std::max(shape.size, shape.value_size) > most_size) {
    return Support::no(text("it takes head sizes up to {}", most_size));
  }
  if (shape.batch * shape.heads * shape.tokens > most_count || shape.slots > most_count) {
    return Support::no(text("it takes up to {} queries and slots", most_count));
  }
  return Support::yes();
}

/// What the tensor-core kernels need: 16-bit elements, in rows of whole vectors.
inline Support supports_tensor_core_attention(const Case& problem) {
  const AttentionShape shape(problem);
  if (problem.inputs[0].dtype == DType::f32) return Support::no("it takes f16 and bf16");
  if (!(shape.scale > 0)) return Support::no("it takes a positive scale");
  if (shape.size % 8 != 0 || shape.value_size % 8 != 0 || shape.size == 0 || shape.slots == 0) {
    return Support::no("it takes head sizes that are multiples of 8, and at least one slot");
  }
  if (Support sizes = supports_attention_sizes(shape, 256); !sizes.supported) return sizes;
  for (std::size_t i = 0; i < 3; ++i) {
    if (!has_vector_rows(problem.inputs[i])) return Support::after_copy_of(i);
  }
  return Support::yes();
}

}  // namespace runner::cuda
