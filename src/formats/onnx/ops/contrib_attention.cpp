// The ops that ONNX Runtime's optimiser puts into transformers.
#include "runner/ops.h"
#include "src/formats/onnx/ops/heads.h"

namespace runner::onnx {
namespace {

/// Whether each key is seen, from a mask of 0 and 1, from lengths, or from ends and then starts.
Term seen_keys(const Term& mask, const Dim& batch, const Dim& slots) {
  if (mask.rank() == 3) return unsqueeze(emit("gt", {mask, 0}), 1);
  if (mask.rank() == 2) return reshape(emit("gt", {mask, 0}), {mask.dim(0), 1, 1, mask.dim(1)});
  if (mask.rank() != 1) unsupported("a mask of {}", mask.shape());
  const Term places = mask.builder().range(0, slots);
  const auto bounds = [&](const Dim& first) { return along(narrow(mask, 0, first, batch), 0, 4); };
  const Term ends = emit("lt", {places, bounds(0)});
  if (mask.dim(0) == 2 * batch)
    return emit("logical_and", {ends, emit("ge", {places, bounds(batch)})});
  mask.builder().require({mask.dim(0), Condition::Relation::eq, batch},
                         "its mask must have a length for each sequence");
  return ends;
}

Term attended(const Node& node, const Term& query, const Term& key, const Term& value,
              const Term& mask, const Term& bias) {
  ops::Attention op{node.flag("unidirectional")};
  if (const double scale = node.real("scale", 0); scale != 0) op.scale = scale;
  Term hidden;
  if (mask) {
    const Term seen = seen_keys(mask, query.dim(0), key.dim(2));
    hidden = where(seen, 0., node.real("mask_filter_value", -10000));
  }
  const bool is_of_keys = hidden && hidden.dim(2) == 1;
  const Term first = !bias ? hidden : hidden && !is_of_keys ? bias + hidden : bias;
  return join_heads(
      emit(op, {query, key, value, Term(), Term(), first, bias && is_of_keys ? hidden : Term()}));
}

/// `all` has each token's query, key and value.
Terms self_attention(const Node& node, const Term& all, const Term& mask, const Term& past,
                     const Term& bias) {
  for (const char* flag : {"do_rotary", "past_present_share_buffer"}) {
    if (node.flag(flag)) unsupported("{}", flag);
  }
  const Dims sizes = node.has("qkv_hidden_sizes") ? node.moved("qkv_hidden_sizes", SIZE_MAX)
                                                  : Dims(3, all.dim(2) / 3);
  Terms parts = emit_all(3, ops::Split{sizes, 2}, {all});
  for (std::int64_t i = 0; i < 3; ++i) {
    parts[i] = split_heads(parts[i], node.integer("num_heads"));
    if (i > 0 && past) parts[i] = concat(2, {select(past, 0, i - 1), parts[i]});
  }
  return {attended(node, parts[0], parts[1], parts[2], mask, bias),
          node.wants(1) ? stack(0, {parts[1], parts[2]}) : Term()};
}

Terms multi_head_attention(const Node& node) {
  if (node.optional(8) || node.optional(9)) unsupported("a shared buffer for the past");
  const Dim heads = node.integer("num_heads");
  Terms parts;
  Dim offset = 0;
  for (std::int64_t i = 0; i < 3; ++i) {
    // Five axes hold the query, the key and the value, or the last two, for each head.
    const std::int64_t packed = node[0].rank() == 5 ? 0 : node[1].rank() == 5 ? 1 : 3;
    Term own = i >= packed ? transpose(select(node[packed], 3, i - packed), 1, 2) : node[i];
    const bool is_projected = i < packed && own.rank() == 4;
    if (own.rank() == 3) own = split_heads(own, heads);
    if (node.optional(3) && !is_projected)
      own = own + reshape(narrow(node[3], 0, offset, heads * own.dim(3)), {heads, 1, own.dim(3)});
    offset = offset + heads * own.dim(3);
    if (i == 1 && node.flag("unidirectional")) {
      node.builder.require(
          {own.dim(2), Condition::Relation::eq, parts[0].dim(2)},
          "unidirectional with more or fewer new keys than queries is not supported");
    }
    parts.push_back(i > 0 && node.optional(5 + i) ? concat(2, {node[5 + i], own}) : own);
  }
  parts[0] = attended(node, parts[0], parts[1], parts[2], node.optional(4), node.optional(5));
  return parts;
}

Terms embedding_norm(const Node& node) {
  const Term ids = node[0];
  const Term positions = node.optional(8) ? node[8] : node.builder.range(0, ids.dim(1));
  Term sum = emit("embedding", {ids, node[2]}) + emit("embedding", {positions, node[3]});
  if (node.optional(1)) sum = sum + emit("embedding", {node[1], node[4]});
  const Term lengths =
      node.optional(7) ? cast(emit(ops::Sum{Integers{1}}, {emit("ne", {node[7], 0})}), DType::i32)
                       : node.builder.full({ids.dim(0)}, 0, DType::i32);
  return {emit(ops::LayerNorm{node.real("epsilon", 1e-12F)}, {sum, node[5], node[6]}), lengths,
          sum};
}

}  // namespace

void add_contrib_attention_ops(Translations& all) {
  all["com.microsoft.Attention"] = [](const Node& n) {
    return self_attention(n, emit("linear", {n[0], transpose(n[1]), n.optional(2)}), n.optional(3),
                          n.optional(4), n.optional(5));
  };
  all["com.microsoft.QAttention"] = [](const Node& n) {
    const Term projected = n.as("com.microsoft.MatMulIntegerToFloat",
                                {n[0], n[1], n[3], n[4], n.optional(6), n.optional(7), n[2]})[0];
    return self_attention(n, projected, n.optional(5), n.optional(8), {});
  };
  all["com.microsoft.MultiHeadAttention"] = multi_head_attention;
  all["com.microsoft.EmbedLayerNormalization"] = embedding_norm;
}

}  // namespace runner::onnx
