#include "src/ops/fused/linear.h"
#include "src/ops/rules.h"

namespace runner {
namespace {

using ops::At;

Shape tokens_before_heads(const Op&, std::span<const TensorDesc* const>, const Shape& shape) {
  return shape.size() == 4 ? Shape{0, 2, 1, 3} : Shape{};
}

/// Of the caches, only what is written moves.
Work fused_work(const Op& /*op*/, std::span<const TensorDesc* const> inputs,
                const TensorDesc& /*output*/, Work plain) {
  for (const std::size_t cache : {At::key_cache, At::value_cache}) {
    if (cache >= inputs.size() || inputs[cache] == nullptr) continue;
    plain.bytes -= 2 * inputs[cache]->numel() * size_of(inputs[cache]->dtype);
    plain.operations -= inputs[cache]->numel();
  }
  if (inputs[At::weight] != nullptr) {
    plain.operations = 2 * inputs[At::input]->numel() * inputs[At::weight]->shape[0];
  }
  return plain;
}

}  // namespace

void add_fused_linear_ops(OpDefs& defs) {
  const OpDef writes_caches{
      .writes = {At::key_cache, At::value_cache},
      .axis_order = tokens_before_heads,
      .index_use = [](const Inference& node, std::size_t input) -> std::optional<IndexUse> {
        if (input != At::slots) return std::nullopt;
        const Dims& cache = node.input(At::key_cache).shape;
        const bool paged = node.params<ops::RopeCacheWrite>().paged;
        return IndexUse{IndexUse::Kind::position, paged ? cache[0] * cache[1] : cache[2]};
      },
      .writes_part = true,
      .work = fused_work};
  defs.add(define_op<ops::FusedLinear>({.work = fused_work}));
  defs.add(define_op<ops::FusedMatmul>({}));
  defs.add(define_op<ops::RopeCacheWrite>(writes_caches));
  defs.add(define_op<ops::FusedQkv>(writes_caches));
  defs.add(define_op<ops::AddRmsNorm>({}));
  defs.add(define_op<ops::AddLayerNorm>({}));
}

}  // namespace runner
