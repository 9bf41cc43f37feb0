#include "runner/ops/serving.h"

#include <algorithm>

#include "src/ops/attention_rules.h"

namespace runner {
namespace {

using Descs = std::span<const TensorDesc* const>;
using Kind = IndexUse::Kind;

enum PoolAxis : std::uint8_t { pages, page_size, kv_heads, size };

void require_list(const Inference& node, std::size_t index, const Dim& count,
                  std::string_view what) {
  require_indices(node, index);
  node.require_rank(index, 1);
  node.require_size(index, 0, count, what);
}

Types infer_paged_write(const Inference& node) {
  for (std::size_t i = 0; i < 4; ++i) {
    node.require_rank(i, i < 2 ? 4 : 3);
    const bool narrows =
        i >= 2 && node.input(0).dtype == DType::f8e4m3 && is_floating(node.input(2).dtype);
    node.require_same_dtype(i, narrows ? 2 : 0);
  }
  const Dims& pool = node.input(0).shape;
  const Dim& tokens = node.input(2).shape[0];
  node.require_size(1, pages, pool[pages], "the key pool's number of pages");
  node.require_size(1, page_size, pool[page_size], "the key pool's page size");
  node.require_size(1, kv_heads, pool[kv_heads], "the key pool's number of heads");
  for (const std::size_t i : {2, 3}) {
    node.require_size(i, 1, pool[kv_heads], "the pools' number of heads");
    node.require_size(i, 2, node.input(i - 2).shape[size], "its pool's head size");
  }
  node.require_size(3, 0, tokens, "the key's number of tokens");
  require_list(node, 4, tokens, "the key's number of tokens");
  return {node.input(0), node.input(1)};
}

std::optional<IndexUse> written_slots(const Inference& node, std::size_t input) {
  if (input != 4) return std::nullopt;
  const Dims& pool = node.input(0).shape;
  return IndexUse{Kind::position, pool[pages] * pool[page_size]};
}

Types infer_paged_attention(const Inference& node) {
  ValueType result = attention_result(node, 3, 4, kv_heads);
  require_indices(node, 3);
  node.require_rank(3, 2);
  const Dims& table = node.input(3).shape;
  require_list(node, 4, table[0], "the block table's batch");
  if (node.has(5)) {
    require_list(node, 5, table[0] + 1, "one more than the block table's batch");
  } else {
    node.require_size(0, 0, table[0], "the block table's batch, as there are no query_offsets");
  }
  require_attention_mask(
      node, 6, {result.shape[0], result.shape[1], table[1] * node.input(1).shape[page_size]});
  require_sinks(node, 7);
  return {std::move(result)};
}

std::optional<IndexUse> paged_indices(const Inference& node, std::size_t input) {
  const Dims& pool = node.input(1).shape;
  if (input == 3) return IndexUse{Kind::row, pool[pages]};
  if (input == 4) return IndexUse{Kind::length, node.input(3).shape[1] * pool[page_size]};
  if (input == 5) return IndexUse{Kind::offsets, node.input(0).shape[0]};
  return std::nullopt;
}

/// With the tokens shared evenly among `batch` sequences of `keys` keys.
Work packed_work(const Op& op, Descs inputs, const TensorDesc& output, std::size_t batch,
                 std::size_t keys) {
  const Shape& query = inputs[0]->shape;
  const Shape& key = inputs[1]->shape;
  const std::size_t queries = query[0] / batch;
  const std::size_t longer = query[0] % batch;
  const std::size_t pairs = longer * attended_pairs(op, queries + 1, keys) +
                            (batch - longer) * attended_pairs(op, queries, keys);
  const std::size_t window = op.as<ops::Attention>().sliding_window.value_or(keys);
  const std::size_t read = batch * std::min(keys, window + queries) * key[key.size() - 2];
  const std::size_t sizes = query[2] + output.shape[2];
  return {(read * size_of(inputs[1]->dtype) + query[0] * query[1] * size_of(output.dtype)) * sizes,
          2 * pairs * query[1] * sizes};
}

Work paged_work(const Op& op, Descs inputs, const TensorDesc& output, Work /*plain*/) {
  const Shape& table = inputs[3]->shape;
  return packed_work(op, inputs, output, std::max<std::int64_t>(table[0], 1),
                     table[1] * inputs[1]->shape[page_size]);
}

Types infer_ragged_attention(const Inference& node) {
  ValueType result = attention_result(node, 3, 3, 1);
  require_indices(node, 3);
  node.require_rank(3, 1);
  const Dim& count = node.input(3).shape[0];
  if (count == 0) node.refuse(Code::shape, 3, "it needs one offset more than there are sequences");
  if (node.has(4)) {
    require_list(node, 4, count, "the number of query offsets");
  } else {
    node.require_size(1, 0, result.shape[0], "the query's tokens, as there are no kv_offsets");
  }
  return {std::move(result)};
}

std::optional<IndexUse> ragged_offsets(const Inference& node, std::size_t input) {
  if (input < 3) return std::nullopt;
  return IndexUse{Kind::offsets, node.input(input - 3).shape[0]};
}

Work ragged_work(const Op& op, Descs inputs, const TensorDesc& output, Work /*plain*/) {
  const std::int64_t batch = std::max<std::int64_t>(inputs[3]->shape[0] - 1, 1);
  return packed_work(op, inputs, output, batch, inputs[1]->shape[0] / batch);
}

Types infer_sample(const Inference& node) {
  require_floating(node, 0);
  node.require_rank(0, 2);
  const Dims& logits = node.input(0).shape;
  if (logits[1] == 0) node.refuse(Code::shape, 0, "its vocabulary must not be empty");
  for (std::size_t i = 1; i < node.input_count(); ++i) {
    if (!node.has(i)) continue;
    const bool is_real = i == 3 || i == 5;
    if (!is_real) require_indices(node, i);
    if (is_real && !node.is_number(i)) require_floating(node, i);
    const Dims& shape = node.input(i).shape;
    if (shape.size() > 1) node.refuse(Code::shape, i, "it must be [batch], or a single value");
    if (shape.size() == 1 && surely_differ(shape[0], 1)) {
      node.require_size(i, 0, logits[0], "the logits' batch");
    }
  }
  return {{DType::i64, {logits[0]}}};
}

}  // namespace

void add_serving_ops(OpDefs& defs) {
  defs.add(define_op<ops::PagedKvWrite>(
      {.inputs = {"key_pages", "value_pages", "key", "value", "slots"},
       .summary = "Writes each token's key and value into its slot of two pools of pages, and "
                  "returns the pools' next versions. See [pages](#paged_kv_write).",
       .infer = infer_paged_write,
       .writes = {0, 1},
       .index_use = written_slots,
       .writes_part = true,
       .work = cache_write_work}));
  defs.add(
      define_op<ops::PagedAttention>(
          {.inputs = {"query", "key_pages", "value_pages", "block_table", "kv_lengths",
                      "query_offsets?", "attn_mask?", "sinks?"},
           .summary = "Attention of packed queries over keys and values in the pages that a block "
                      "table names. One call may mix chunks of prompts with single tokens. See "
                      "[paged_attention](#paged_attention).",
           .infer = infer_paged_attention,
           .index_use = paged_indices,
           .work = paged_work}),
      {.any_type_operands = 1U << 6U | 1U << 7U});
  defs.add(define_op<ops::RaggedAttention>(
      {.inputs = {"query", "key", "value", "query_offsets", "kv_offsets?"},
       .summary = "Attention within each of several sequences that are packed without padding. See "
                  "[ragged_attention](#ragged_attention).",
       .infer = infer_ragged_attention,
       .index_use = ragged_offsets,
       .work = ragged_work}));
  defs.add(define_op<ops::Sample>(
               {.inputs = {"logits", "seed", "position", "temperature?", "top_k?", "top_p?"},
                .summary =
                    "Draws an id from each row of logits, after temperature, top-k and top-p. The "
                    "seed and the position fix the draw. See [sample](#sample).",
                .infer = infer_sample}),
           {.any_type_operands = 0xff});
}

}  // namespace runner
