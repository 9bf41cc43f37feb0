#include <algorithm>
#include <cmath>

#include "src/ops/attention_rules.h"

namespace runner {
namespace {

enum Axis : std::uint8_t { batch, heads, tokens, size };

Types infer_attention(const Inference& node) {
  ValueType result = attention_result(node, 4, 4, heads);
  const Dims& query = node.input(0).shape;
  node.require_size(1, batch, query[batch], "the query's batch");
  for (const std::size_t lengths : {3, 4}) {
    if (!node.has(lengths)) continue;
    require_indices(node, lengths);
    node.require_rank(lengths, 1);
    node.require_size(lengths, 0, query[batch], "the query's batch");
  }
  const Dim& slots = node.input(1).shape[tokens];
  Dims scores{query[batch], query[heads], query[tokens], slots};
  // The mask repeats along the batch.
  if (node.has(5) && node.input(5).shape.size() == scores.size()) {
    const Dim& period = node.input(5).shape[batch];
    if (period != 0 && !surely_differ(query[batch] % period, 0)) scores[batch] = period;
  }
  require_attention_mask(node, 5, scores);
  require_attention_mask(node, 6, {query[batch], 1, 1, slots});
  require_sinks(node, 7);
  return {std::move(result)};
}

std::optional<IndexUse> attention_lengths(const Inference& node, std::size_t input) {
  if (input != 3 && input != 4) return std::nullopt;
  return IndexUse{IndexUse::Kind::length, node.input(input == 3 ? 1 : 0).shape[tokens]};
}

Work attention_work(const Op& op, std::span<const TensorDesc* const> inputs,
                    const TensorDesc& output, Work plain) {
  const Shape& query = inputs[0]->shape;
  const std::size_t pairs = attended_pairs(op, query[tokens], inputs[1]->shape[tokens]);
  return {plain.bytes,
          2 * pairs * query[batch] * query[heads] * (query[size] + output.shape[size])};
}

Shape tokens_before_heads(const Op&, std::span<const TensorDesc* const>, const Shape&) {
  return {batch, tokens, heads, size};
}

/// [tokens], [1, tokens] or [batch, tokens].
void require_positions(const Inference& node, std::size_t index, const Dims& rows) {
  require_indices(node, index);
  const Dims& shape = node.input(index).shape;
  if (shape.empty() || shape.size() > 2) {
    node.refuse(Code::shape, index, "it must be [batch, tokens] or [tokens]");
  }
  node.require_size(index, -1, rows[tokens], "the number of tokens");
  if (shape.size() == 2 && surely_differ(shape[0], 1)) {
    node.require_size(index, 0, rows[batch], "the batch");
  }
}

Types infer_kv_cache_write(const Inference& node) {
  for (std::size_t i = 0; i < 4; ++i) {
    node.require_rank(i, 4);
    node.require_same_dtype(i, 0);
    node.require_size(i, batch, node.input(0).shape[batch], "the key cache's batch");
    node.require_size(i, heads, node.input(0).shape[heads], "the key cache's number of heads");
  }
  node.require_size(1, tokens, node.input(0).shape[tokens], "the key cache's number of slots");
  node.require_size(2, size, node.input(0).shape[size], "the key cache's head size");
  node.require_size(3, size, node.input(1).shape[size], "the value cache's head size");
  node.require_size(3, tokens, node.input(2).shape[tokens], "the key's number of tokens");
  require_positions(node, 4, node.input(2).shape);
  return {node.input(0), node.input(1)};
}

std::optional<IndexUse> cache_positions(const Inference& node, std::size_t input) {
  if (input != 4) return std::nullopt;
  return IndexUse{IndexUse::Kind::position, node.input(0).shape[tokens]};
}

Types infer_rope(const Inference& node) {
  require_floating(node, 0);
  node.require_rank(0, 4);
  if (surely_differ(node.input(0).shape[size] % 2, 0)) {
    node.refuse(Code::shape, 0, "its head size must be even");
  }
  // Setup makes a table of half as many frequencies.
  if (const Dim& head = node.input(0).shape[size]; head.is_static() && head.value() > 65536) {
    node.refuse(Code::limit, 0, "its head size exceeds the limit of 65536");
  }
  if (node.has(1)) require_positions(node, 1, node.input(0).shape);
  const auto rope = node.params<ops::Rope>();
  if (rope.rope_type != "default" && rope.rope_type != "linear" && rope.rope_type != "llama3") {
    fail(Code::graph, "rope_type must be 'default', 'linear' or 'llama3', not '{}'",
         rope.rope_type);
  }
  if (!std::isnormal(rope.theta) || rope.theta < 0 || !std::isnormal(rope.factor) ||
      rope.factor < 0) {
    fail(Code::graph, "theta and factor must be positive, not {} and {}", rope.theta, rope.factor);
  }
  if (rope.rope_type == "default" && rope.factor != 1) {
    fail(Code::graph, "factor is {}, which needs the rope_type 'linear' or 'llama3'", rope.factor);
  }
  if (!(rope.low_freq_factor < rope.high_freq_factor)) {
    fail(Code::graph, "low_freq_factor must be below high_freq_factor, not {} and {}",
         rope.low_freq_factor, rope.high_freq_factor);
  }
  return {node.input(0)};
}

Shape rope_order(const Op&, std::span<const TensorDesc* const> inputs, const Shape&) {
  const Strides& strides = inputs[0]->strides;
  return strides[tokens] > strides[heads] ? Shape{batch, tokens, heads, size} : Shape{};
}

Types infer_rotary_embedding(const Inference& node) {
  require_floating(node, 0);
  for (std::size_t i = 0; i < 3; ++i) node.require_min_rank(i, 1);
  const auto& [dtype, shape] = node.input(0);
  const auto given = node.params<ops::RotaryEmbedding>().rotary_size;
  if (given && *given < 0) fail(Code::graph, "rotary_size must not be negative, but is {}", *given);
  const Dim turned = given ? Dim(*given) : shape.back();
  if (surely_differ(turned % 2, 0) || surely_negative(shape.back() - turned)) {
    node.refuse(Code::shape, 0, text("{} of its last axis cannot be turned in pairs", turned));
  }
  node.require_dtype(1, {dtype, DType::f32});
  node.require_same_dtype(2, 1);
  const Dim& entries = node.input(1).shape.back();
  if (surely_differ(entries, turned / 2)) node.require_size(1, -1, turned, "or half of that");
  node.require_size(2, -1, entries, "like the cosines'");
  const auto broadcasts = [](const Dim& own, const Dim& whole) {
    return !surely_differ(own, 1) || !surely_differ(own, whole);
  };
  for (const std::size_t i : {1, 2}) {
    const Dims& table = node.input(i).shape;
    if (table.size() > shape.size() ||
        !std::equal(table.rbegin() + 1, table.rend(), shape.rbegin() + 1, broadcasts)) {
      node.refuse(Code::shape, i, text("its rows must broadcast to those of {}", shape));
    }
  }
  return {node.input(0)};
}

/// The input's order, with whole rows.
Shape rotary_order(const Op& op, std::span<const TensorDesc* const> inputs, const Shape& shape) {
  const std::int64_t last = std::ssize(shape) - 1;
  Shape order;
  for (const std::int64_t axis : order_of_input(op, inputs.first(1), shape)) {
    if (axis != last) order.push_back(axis);
  }
  if (!order.empty()) order.push_back(last);
  return order;
}

Types infer_mask_lengths(const Inference& node) {
  node.require_dtype(0, {DType::boolean, DType::i8, DType::u8, DType::i32, DType::i64});
  node.require_rank(0, 2);
  return {{DType::i32, {node.input(0).shape[0]}}};
}

std::optional<IndexUse> mask_values(const Inference& /*node*/, std::size_t /*input*/) {
  return IndexUse{IndexUse::Kind::length, 1};
}

}  // namespace

void add_transformer_ops(OpDefs& defs) {
  defs.add(define_op<ops::Attention>(
               {.inputs = {"query", "key", "value", "kv_lengths?", "query_lengths?", "attn_mask?",
                           "key_mask?", "sinks?"},
                .summary = "Scaled dot-product attention, with grouped heads, lengths, a window, "
                           "a soft cap, masks and sinks. See "
                           "[attention](#attention).",
                .infer = infer_attention,
                .axis_order = tokens_before_heads,
                .index_use = attention_lengths,
                .work = attention_work}),
           {.any_type_operands = 1U << 5U | 1U << 6U | 1U << 7U});
  defs.add(define_op<ops::KvCacheWrite>(
      {.inputs = {"key_cache", "value_cache", "key", "value", "positions"},
       .summary = "Writes keys and values to the slots at their positions, and returns both "
                  "caches' next versions. See [kv_cache_write](#kv_cache_write).",
       .infer = infer_kv_cache_write,
       .writes = {0, 1},
       .index_use = cache_positions,
       .writes_part = true,
       .work = cache_write_work}));
  defs.add(define_op<ops::Rope>({.inputs = {"input", "positions?"},
                                 .summary = "Rotary position embedding. See [rope](#rope).",
                                 .infer = infer_rope,
                                 .axis_order = rope_order}),
           {.role = Role::bounded, .sensitivity = Sensitivity::inherited});
  defs.add(define_op<ops::RotaryEmbedding>({.inputs = {"input", "cos", "sin"},
                                            .summary = "Rotary position embedding from tables. See "
                                                       "[rotary_embedding](#rotary_embedding).",
                                            .infer = infer_rotary_embedding,
                                            .axis_order = rotary_order}),
           {.role = Role::bounded, .sensitivity = Sensitivity::inherited, .rounds_once = true});
  defs.add(define_op<ops::MaskLengths>(
               {.inputs = {"mask"},
                .summary =
                    "Turns a tokenizer's `attention_mask` `[batch, tokens]`, of an integer type or "
                    "bool, into i32 lengths `[batch]` by counting what is not zero. A row with a "
                    "zero before a non-zero is a fault.",
                .infer = infer_mask_lengths,
                .index_use = mask_values}),
           {.role = Role::predicate});
}

}  // namespace runner
