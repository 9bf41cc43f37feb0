#pragma once

#include <utility>
#include <vector>

#include "runner/op_def.h"
#include "runner/ops.h"
#include "src/base/format.h"
#include "src/ops/inference.h"
#include "src/ops/traits.h"

// What the built-in ops' shape rules share.
namespace runner {

using Types = std::vector<ValueType>;

struct OpDefs {
  void add(OpDef def, OpTraits traits = {}) { all.emplace_back(std::move(def), traits); }

  std::vector<std::pair<OpDef, OpTraits>> all;
};

/// Every built-in op that graphs may use.
OpDefs builtin_ops();
/// Those that only the runner makes.
OpDefs private_ops();

void add_elementwise_ops(OpDefs& defs);
void add_gemm_ops(OpDefs& defs);
void add_indexing_ops(OpDefs& defs);
void add_reduction_ops(OpDefs& defs);
void add_norm_and_softmax_ops(OpDefs& defs);
void add_transformer_ops(OpDefs& defs);
void add_view_ops(OpDefs& defs);
void add_vision_ops(OpDefs& defs);
void add_serving_ops(OpDefs& defs);
void add_quantised_ops(OpDefs& defs);
void add_collective_ops(OpDefs& defs);
void add_control_ops(OpDefs& defs);
void add_scan_ops(OpDefs& defs);
void add_detection_ops(OpDefs& defs);
void add_recurrent_ops(OpDefs& defs);
void add_fused_linear_ops(OpDefs& defs);

void require_floating(const Inference& node, std::size_t index);
void require_indices(const Inference& node, std::size_t index);
/// For the first operand.
void refuse_f8(const Inference& node);
void require_among(std::string_view param, const std::string& word,
                   const std::vector<std::string>& known);

inline bool surely_below(const Dim& dim, std::int64_t bound) {
  return dim.is_static() && dim.value() < bound;
}
inline bool surely_negative(const Dim& dim) { return surely_below(dim, 0); }

/// PyTorch lets a tensor of rank 0 have the axes 0 and -1.
inline bool is_scalar_axis(const Inference& node, std::int64_t dim) {
  return node.input(0).shape.empty() && (dim == 0 || dim == -1);
}

/// Broadcasts `shape` with `other`, which is (part of) the shape of input `index`.
Dims broadcast(const Inference& node, Dims shape, std::size_t index, const Dims& other);

/// An OpDef::axis_order that follows the first input which has the result's whole shape.
Shape order_of_input(const Op& op, std::span<const TensorDesc* const> inputs, const Shape& shape);

/// An OpDef::index_use for the operands of ExpertLinear.
std::optional<IndexUse> expert_ids(const Inference& node, std::size_t input);
/// An OpDef::work for a GEMM over the last axis of its first input.
Work gemm_work(const Op& op, std::span<const TensorDesc* const> inputs, const TensorDesc& output,
               Work plain);

}  // namespace runner
