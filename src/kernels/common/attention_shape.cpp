#include "src/kernels/common/attention_shape.h"

#include <algorithm>
#include <cmath>

#include "runner/ops/serving.h"
#include "runner/ops/transformer.h"
#include "src/base/arithmetic.h"
#include "src/base/format.h"
#include "src/base/loop.h"

namespace runner {
namespace {

using OperandStrides = AttentionShape::OperandStrides;

/// The strides of a tensor that broadcasts to [batch, heads, tokens, elements].
OperandStrides mask_strides(const TensorDesc& desc) {
  return {broadcast_stride(desc, 0, 4), broadcast_stride(desc, 1, 4), broadcast_stride(desc, 2, 4),
          broadcast_stride(desc, 3, 4)};
}

/// The strides of a tensor that broadcasts to [tokens, heads, elements]. Unless `packed`, each
/// token is a sequence of its own.
OperandStrides token_strides(const TensorDesc& desc, bool packed) {
  const std::int64_t token = broadcast_stride(desc, 0, 3);
  return {packed ? 0 : token, broadcast_stride(desc, 1, 3), packed ? token : 0,
          broadcast_stride(desc, 2, 3)};
}

OperandStrides page_strides(const TensorDesc& desc) {
  return {desc.strides[0], desc.strides[2], desc.strides[1], desc.strides[3]};
}

OperandStrides dense_strides(const TensorDesc& desc) {
  return {desc.strides[0], desc.strides[1], desc.strides[2], desc.strides[3]};
}

}  // namespace

AttentionShape::AttentionShape(const Case& problem)
    : heads(problem.inputs[0].shape[1]),
      size(problem.inputs[0].shape.back()),
      value_size(problem.inputs[2].shape.back()) {
  const auto& given = problem.inputs;
  const auto if_given = [&](std::size_t i) { return problem.has(i) ? i : Inputs::absent; };
  if (problem.op.name == ops::Attention::name) {
    inputs = {.kv_lengths = if_given(3),
              .query_lengths = if_given(4),
              .mask = if_given(problem.has(5) ? 5 : 6),
              .key_mask = problem.has(5) ? if_given(6) : Inputs::absent};
    batch = given[0].shape[0];
    tokens = given[0].shape[2];
    kv_heads = given[1].shape[1];
    slots = given[1].shape[2];
    query = dense_strides(given[0]);
    key = dense_strides(given[1]);
    value = dense_strides(given[2]);
    output = dense_strides(problem.outputs[0]);
    if (masked()) mask = mask_strides(given[inputs.mask]);
    if (mask.item != 0) mask_period = std::max<std::int64_t>(given[inputs.mask].shape[0], 1);
    if (has_two_masks()) key_mask = mask_strides(given[inputs.key_mask]);
  } else {
    if (problem.op.name == ops::PagedAttention::name) {
      inputs = {
          .kv_lengths = 4, .query_offsets = if_given(5), .block_table = 3, .mask = if_given(6)};
      batch = given[3].shape[0];
      pages = given[1].shape[0];
      page_size = given[1].shape[1];
      kv_heads = given[1].shape[2];
      slots = checked_multiply(given[3].shape[1], page_size);
      key = page_strides(given[1]);
      value = page_strides(given[2]);
    } else {
      inputs = {.query_offsets = 3, .kv_offsets = problem.has(4) ? 4U : 3U};
      batch = given[3].shape[0] - 1;
      kv_heads = given[1].shape[1];
      slots = given[1].shape[0];
      key = token_strides(given[1], true);
      value = token_strides(given[2], true);
    }
    tokens = packed() ? given[0].shape[0] : 1;
    query = token_strides(given[0], packed());
    output = token_strides(problem.outputs[0], packed());
    if (masked()) mask = token_strides(given[inputs.mask], packed());
    mask_period = std::max<std::int64_t>(batch, 1);
  }
  inputs.sinks = if_given(7);
  // The three ops' parameters have the same names.
  const auto params = problem.op.as<ops::Attention>();
  scale = static_cast<float>(params.scale.value_or(1 / std::sqrt(std::max<std::int64_t>(size, 1))));
  causal = params.is_causal;
  has_fp8_cache = problem.inputs[1].dtype == DType::f8e4m3;
  softcap = static_cast<float>(params.softcap.value_or(0));
  const std::int64_t farthest = causal ? slots : std::max(slots, tokens);
  if (params.sliding_window.value_or(farthest) < farthest)
    window = params.sliding_window.value_or(0);
}

std::string describe_attention_fault(const Case& problem, std::int64_t value, std::uint8_t code) {
  const AttentionShape shape(problem);
  if (code == bad_page) {
    return text("the block table names page {}, but there are {} pages", value, shape.pages);
  }
  const bool of_kv = code == bad_kv_length || code == bad_kv_offset;
  const std::int64_t most = of_kv ? shape.slots : shape.tokens;
  if (code == bad_kv_length || code == bad_query_length) {
    return text("the {} length {} is outside 0 to {}", of_kv ? "KV" : "query", value, most);
  }
  return text("the {} offset {} is out of place: offsets start at 0, never fall, and end by {}",
              of_kv ? "KV" : "query", value, most);
}

}  // namespace runner
