#pragma once

#include "src/ops/rules.h"

// What the shape rules of attention and its caches share.
namespace runner {

/// Checks the parameters, the types and head sizes of inputs 0 to 2, and the grouping of the heads.
/// The query's heads are on axis 1. Returns the result's type.
ValueType attention_result(const Inference& node, std::size_t query_rank, std::size_t kv_rank,
                           std::size_t kv_heads_axis);

/// If input `index` is given, it is a mask that broadcasts to `scores`.
void require_attention_mask(const Inference& node, std::size_t index, const Dims& scores);
void require_sinks(const Inference& node, std::size_t index);

/// How many pairs of a query and a key count, in one sequence.
std::size_t attended_pairs(const Op& op, std::size_t queries, std::size_t keys);

/// An OpDef::work for a write of inputs 2 and 3 into a cache.
inline Work cache_write_work(const Op& /*op*/, std::span<const TensorDesc* const> inputs,
                             const TensorDesc& output, Work /*plain*/) {
  return {2 * (inputs[2]->numel() + inputs[3]->numel()) * size_of(output.dtype), 0};
}

}  // namespace runner
