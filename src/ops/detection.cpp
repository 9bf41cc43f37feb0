// grid_sample, roi_align and nms.
#include <cmath>

#include "src/core/sizes.h"
#include "src/ops/vision_rules.h"

namespace runner {
namespace {

/// An operand that gives places in the first.
void require_coordinates(const Inference& node, std::size_t rank, std::int64_t count) {
  require_floating(node, 0);
  if (node.input(1).dtype != DType::f32) node.require_same_dtype(1, 0);
  node.require_rank(1, rank);
  node.require_size(1, -1, count, "its number of coordinates");
  for (std::size_t axis = 2; axis < node.input(0).shape.size(); ++axis) {
    if (node.input(0).shape[axis] == 0) node.refuse(Code::shape, 0, "its images must not be empty");
  }
}

Types infer_grid_sample(const Inference& node) {
  const auto op = node.params<ops::GridSample>();
  require_among("mode", op.mode, {"bilinear", "nearest", "bicubic"});
  require_among("padding_mode", op.padding_mode, {"zeros", "border", "reflection"});
  ValueType result = node.input(0);
  const std::size_t rank = result.shape.size();
  if (rank != 4 && rank != 5) node.refuse(Code::shape, 0, "it must have rank 4 or 5");
  require_coordinates(node, rank, std::ssize(result.shape) - 2);
  node.require_size(1, 0, result.shape[0], "the input's batch");
  std::copy_n(node.input(1).shape.begin() + 1, rank - 2, result.shape.begin() + 2);
  return {std::move(result)};
}

Types infer_roi_align(const Inference& node) {
  const auto op = node.params<ops::RoiAlign>();
  require_among("mode", op.mode, {"avg", "max"});
  require_list("output_size", op.output_size, 2, 1);
  node.require_rank(0, 4);
  require_coordinates(node, 2, 5);
  return {{node.input(0).dtype,
           {node.input(1).shape[0], node.input(0).shape[1], along(op.output_size, 0),
            along(op.output_size, 1)}}};
}

Types infer_nms(const Inference& node) {
  require_floating(node, 0);
  node.require_rank(0, 3);
  node.require_size(0, 2, 4, "two corners");
  require_floating(node, 1);
  const Dims& boxes = node.input(0).shape;
  if (node.has(2)) {
    require_indices(node, 2);
    node.require_rank(2, 1);
    node.require_size(2, 0, boxes[0], "the number of lists");
  }
  if (node.has(3)) require_indices(node, 3);
  for (const std::size_t i : {1, 3}) {
    if (node.has(i) && product(node.input(i).shape) != 1)
      node.refuse(Code::shape, i, "it must be one value");
  }
  return {{DType::boolean, {boxes[0], boxes[1]}}};
}

}  // namespace

void add_detection_ops(OpDefs& defs) {
  defs.add(define_op<ops::GridSample>(
               {.inputs = {"input", "grid"},
                .summary = "Samples images or volumes at the places of a grid, as PyTorch's does. "
                           "See [places and boxes](#places-and-boxes).",
                .infer = infer_grid_sample}),
           {.f32_operands = 1U << 1U});
  defs.add(define_op<ops::RoiAlign>(
               {.inputs = {"input", "boxes"},
                .summary = "Pools each box of an image to `output_size`, as torchvision's does. "
                           "See [places and boxes](#places-and-boxes).",
                .infer = infer_roi_align}),
           {.f32_operands = 1U << 1U});
  defs.add(define_op<ops::Nms>({.inputs = {"boxes", "iou_threshold", "counts?", "limit?"},
                                .summary = "Non-maximum suppression, as a bool for each box. See "
                                           "[places and boxes](#places-and-boxes).",
                                .infer = infer_nms}),
           {.role = Role::predicate, .f32_operands = 0b11U});
}

}  // namespace runner
