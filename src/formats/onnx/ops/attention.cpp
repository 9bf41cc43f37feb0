// Attention and rotary embeddings.
#include <cmath>

#include "runner/ops.h"
#include "src/formats/onnx/ops/heads.h"

namespace runner::onnx {
namespace {

Term by_head(const Node& node, const Term& x, const char* heads) {
  return x.rank() == 3 ? split_heads(x, node.integer(heads)) : x;
}

Term like_input(const Node& node, const Term& x) { return node[0].rank() == 3 ? join_heads(x) : x; }

Term for_each_query_head(const Term& x, const Dim& heads) {
  const Term repeated =
      expand(unsqueeze(x, 2), {x.dim(0), x.dim(1), heads / x.dim(1), x.dim(2), x.dim(3)});
  return reshape(repeated, {x.dim(0), heads, x.dim(2), x.dim(3)});
}

/// Hides the keys where `seen` is false, in a mask that may be left out, bool or floating.
Term restricted(const Term& mask, const Term& seen) {
  if (!mask) return seen;
  return mask.dtype() == DType::boolean ? emit("logical_and", {mask, seen})
                                        : where(seen, mask, -infinity);
}

/// The node's mask, lengths and causality as one mask, or none.
Term mask_of(const Node& node, const Term& query, const Term& key, bool with_causality) {
  Term mask = node.optional(3);
  if (mask && node.opset >= 24 && mask.dim(-1) != key.dim(2)) {
    const double hidden = is_floating(mask.dtype()) ? -infinity : 0;
    mask = emit(ops::Pad{{0, key.dim(2) - mask.dim(-1)}, "constant", hidden}, {mask});
  }
  const Term slots = unsqueeze(node.builder.range(0, key.dim(2)), 0);
  if (with_causality) {
    // The first query lines up with the first key after the past ones.
    const Dim past = node.optional(4) ? node[4].dim(2) : 0;
    mask = restricted(
        mask, emit("le", {slots, unsqueeze(node.builder.range(past, past + query.dim(2)), 1)}));
  }
  return node.optional(6) ? restricted(mask, emit("lt", {slots, along(node[6], 0, 4)})) : mask;
}

Terms attention(const Node& node) {
  const Term query = by_head(node, node[0], "q_num_heads");
  const auto with_past = [&](std::size_t input) {
    const Term own = by_head(node, node[input], "kv_num_heads");
    return node.optional(input + 3) ? emit(ops::Concat{2}, {node[input + 3], own}) : own;
  };
  const Term key = with_past(1);
  const Term value = with_past(2);
  if (!node.has("scale") && !query.dim(3).is_static()) unsupported("a dynamic head size");
  const double scale =
      node.has("scale") ? node.real("scale", 1) : 1 / std::sqrt(query.dim(3).value());
  const double cap = node.real("softcap", 0);
  const bool causal = node.flag("is_causal");
  // ONNX and ONNX Runtime line up the queries in different ways here.
  if (causal && node.optional(6) && query.dim(2) != key.dim(2))
    unsupported("is_causal with nonpad_kv_seqlen over a longer cache");
  if (!node.wants(3)) {
    // Our op lines up the last query with the last key.
    const bool aligns = causal && by_head(node, node[1], "kv_num_heads").dim(2) == query.dim(2);
    const Term mask = mask_of(node, query, key, causal && !aligns);
    return {
        like_input(
            node,
            emit(ops::Attention{aligns, scale, {}, cap == 0 ? std::nullopt : std::optional(cap)},
                 {query, key, value, Term(), Term(), mask})),
        key, value};
  }
  Terms stages{emit("matmul", {query * scale, transpose(for_each_query_head(key, query.dim(1)))})};
  stages.push_back(cap == 0 ? stages[0] : emit("tanh", {stages[0] / cap}) * cap);
  const Term mask = mask_of(node, query, key, causal);
  stages.push_back(!mask                            ? stages[1]
                   : mask.dtype() == DType::boolean ? where(mask, stages[1], -infinity)
                                                    : stages[1] + mask);
  stages.push_back(emit("softmax", {stages[2]}));
  const std::int64_t shown = node.integer("qk_matmul_output_mode", 0);
  if (shown < 0 || shown > 3) unsupported("qk_matmul_output_mode={}", shown);
  const Term is_blind = emit("eq", {emit(ops::Amax{Integers{-1}, true}, {stages[2]}), -infinity});
  const Term result =
      emit("matmul", {where(is_blind, 0, stages[3]), for_each_query_head(value, query.dim(1))});
  return {like_input(node, result), key, value, stages[shown]};
}

Term rotary_embedding(const Node& node) {
  const auto table = [&](std::size_t input) {
    return unsqueeze(node.optional(3) ? emit("embedding", {node[3], node[input]}) : node[input], 1);
  };
  ops::RotaryEmbedding op{node.flag("interleaved")};
  if (const std::int64_t size = node.integer("rotary_embedding_dim", 0); size != 0)
    op.rotary_size = size;
  return like_input(node, emit(op, {by_head(node, node[0], "num_heads"), table(1), table(2)}));
}

}  // namespace

void add_attention_ops(Translations& all) {
  all["Attention"] = attention;
  all["RotaryEmbedding"] = rotary_embedding;
}

}  // namespace runner::onnx
