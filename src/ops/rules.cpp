#include "src/ops/rules.h"

#include "src/base/loop.h"
#include "src/core/dim_broadcast.h"

namespace runner {

OpDefs builtin_ops() {
  OpDefs defs;
  add_elementwise_ops(defs);
  add_gemm_ops(defs);
  add_indexing_ops(defs);
  add_reduction_ops(defs);
  add_norm_and_softmax_ops(defs);
  add_transformer_ops(defs);
  add_serving_ops(defs);
  add_view_ops(defs);
  add_vision_ops(defs);
  add_quantised_ops(defs);
  add_collective_ops(defs);
  add_control_ops(defs);
  add_scan_ops(defs);
  add_detection_ops(defs);
  add_recurrent_ops(defs);
  return defs;
}

void require_floating(const Inference& node, std::size_t index) {
  node.require_dtype(index, {DType::f32, DType::f16, DType::bf16});
}

void require_indices(const Inference& node, std::size_t index) {
  node.require_dtype(index, {DType::i32, DType::i64});
}

void refuse_f8(const Inference& node) {
  if (node.input(0).dtype == DType::f8e4m3)
    node.refuse(Code::dtype, 0, "cast it before any arithmetic");
}

void require_among(std::string_view param, const std::string& word,
                   const std::vector<std::string>& known) {
  if (std::ranges::find(known, word) != known.end()) return;
  fail(Code::graph, "{} must be one of {}, not '{}'", param, join(known), word);
}

Dims broadcast(const Inference& node, Dims shape, std::size_t index, const Dims& other) {
  const Dims before = shape;
  if (shape.size() < other.size()) shape.insert(shape.begin(), other.size() - shape.size(), 1);
  for (std::size_t axis = 0; axis < other.size(); ++axis) {
    Dim& size = shape[shape.size() - other.size() + axis];
    const Dim& theirs = other[axis];
    if (theirs == 1 || theirs == size) continue;
    if (size == 1 || (theirs.is_static() && !size.is_static())) {
      size = theirs;
    } else if (theirs.is_static()) {
      node.refuse(Code::shape, index,
                  text("axis {} does not broadcast with {}: {} is neither {} nor 1", axis, before,
                       theirs, size));
    } else if (!size.is_static()) {
      size = broadcast_dims(size, theirs);
    }
  }
  return shape;
}

Shape order_of_input(const Op& /*op*/, std::span<const TensorDesc* const> inputs,
                     const Shape& shape) {
  for (const TensorDesc* input : inputs) {
    if (input == nullptr || input->shape != shape) continue;
    const bool repeats =
        std::find(input->strides.begin(), input->strides.end(), 0) != input->strides.end();
    if (!repeats) return axes_by_stride(*input);
  }
  return {};
}

}  // namespace runner
