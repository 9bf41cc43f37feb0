#include "src/ops/attention_rules.h"

#include <algorithm>
#include <cmath>

#include "runner/ops/serving.h"

namespace runner {

ValueType attention_result(const Inference& node, std::size_t query_rank, std::size_t kv_rank,
                           std::size_t kv_heads_axis) {
  require_floating(node, 0);
  for (std::size_t i = 0; i < 3; ++i) {
    node.require_rank(i, i == 0 ? query_rank : kv_rank);
    const bool is_fp8_pool = i > 0 && node.op().name == ops::PagedAttention::name &&
                             node.input(1).dtype == DType::f8e4m3;
    node.require_same_dtype(i, is_fp8_pool ? 1 : 0);
  }
  const Dims& query = node.input(0).shape;
  const Dims& key = node.input(1).shape;
  const auto last = static_cast<std::int64_t>(kv_rank - 1);
  node.require_size(1, last, query.back(), "the query's head size");
  for (std::size_t axis = 0; axis + 1 < kv_rank; ++axis) {
    node.require_size(2, static_cast<std::int64_t>(axis), key[axis],
                      axis == kv_heads_axis ? "the key's number of heads" : "the key's");
  }
  const Dim& kv_heads = key[kv_heads_axis];
  if (kv_heads == 0 ? surely_differ(query[1], 0) : surely_differ(query[1] % kv_heads, 0)) {
    node.refuse(Code::shape, 1,
                text("{} query heads are not a multiple of {} KV heads", query[1], kv_heads));
  }

  // The three ops' parameters have the same names.
  const auto params = node.params<ops::Attention>();
  if (params.scale && !std::isfinite(*params.scale)) {
    fail(Code::graph, "scale must be finite, not {}", *params.scale);
  }
  if (params.sliding_window && *params.sliding_window < 1) {
    fail(Code::graph, "sliding_window must be at least 1, not {}", *params.sliding_window);
  }
  if (params.sliding_window && !params.is_causal && node.op().name != ops::Attention::name) {
    fail(Code::graph, "sliding_window needs is_causal");
  }
  if (params.softcap && !(*params.softcap >= 1e-6 && *params.softcap <= 1e6)) {
    fail(Code::graph, "softcap must lie between 1e-6 and 1e6, not {}", *params.softcap);
  }
  ValueType result = node.input(0);
  result.shape.back() = node.input(2).shape.back();
  return result;
}

void require_attention_mask(const Inference& node, std::size_t index, const Dims& scores) {
  if (!node.has(index)) return;
  const auto& [dtype, shape] = node.input(index);
  if (dtype != DType::boolean && dtype != DType::f32 && dtype != node.input(0).dtype) {
    node.refuse(Code::dtype, index, "it must be bool, f32 or of the query's type");
  }
  const auto fits = [](const Dim& own, const Dim& whole) {
    return !surely_differ(own, 1) || !surely_differ(own, whole);
  };
  if (shape.size() > scores.size() ||
      !std::equal(shape.rbegin(), shape.rend(), scores.rbegin(), fits)) {
    node.refuse(Code::shape, index, text("it must broadcast to the scores, {}", scores));
  }
}

void require_sinks(const Inference& node, std::size_t index) {
  if (!node.has(index)) return;
  require_floating(node, index);
  node.require_rank(index, 1);
  node.require_size(index, 0, node.input(0).shape[1], "the query's number of heads");
}

std::size_t attended_pairs(const Op& op, std::size_t queries, std::size_t keys) {
  const auto params = op.as<ops::Attention>();
  const std::size_t window = std::min<std::size_t>(params.sliding_window.value_or(keys), keys);
  if (!params.is_causal) return queries * std::min(keys, 2 * window - 1);
  // Those of the first `count` positions of a sequence.
  const auto up_to = [&](std::size_t count) {
    const std::size_t growing = std::min(count, window);
    return growing * (growing + 1) / 2 + (count - growing) * window;
  };
  return up_to(keys) - up_to(keys - std::min(queries, keys));
}

}  // namespace runner
