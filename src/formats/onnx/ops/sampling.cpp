// Ops that read an image at given places.
#include "runner/ops.h"
#include "src/formats/onnx/node.h"

namespace runner::onnx {
namespace {

Term grid_sample(const Node& node) {
  const std::string mode = node.word("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const ops::GridSample op{mode == "linear" || mode == "cubic" ? "bi" + mode : mode,
                           node.word("padding_mode", {"zeros", "border", "reflection"}),
                           node.flag("align_corners")};
  const Term x = is_floating(node[0].dtype()) ? node[0] : cast(node[0], DType::f32);
  return cast(emit(op, {x, node[1].dtype() == x.dtype() ? node[1] : cast(node[1], DType::f32)}),
              node[0].dtype());
}

Term affine_grid(const Node& node) {
  const Dims size = node.dims(1);
  const std::int64_t axes = std::ssize(size) - 2;
  if (axes != 2 && axes != 3) fail(Code::shape, "its size must have 4 or 5 values");
  const Term theta = cast(node[0], DType::f32);
  Dims column(axes + 2, 1);
  column.front() = theta.dim(0);
  column.back() = axes;
  Term grid = reshape(select(theta, 2, axes), column);
  for (std::int64_t axis = 0; axis < axes; ++axis) {
    const Dim& count = size[axis + 2];
    const Term steps = node.builder.range(0, count, 1, DType::f32) * 2;
    const Term places = node.flag("align_corners")
                            ? steps / node.builder.integer(max(count - 1, 1)) - 1
                            : (steps + 1) / node.builder.integer(count) - 1;
    grid = grid +
           along(places, axis + 1, axes + 2) * reshape(select(theta, 2, axes - 1 - axis), column);
  }
  return cast(grid, node[0].dtype());
}

Term roi_align(const Node& node) {
  const bool aligned =
      node.opset >= 16 && node.word("coordinate_transformation_mode",
                                    {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const Term boxes =
      concat(1, {unsqueeze(cast(node[2], DType::f32), 1), cast(node[1], DType::f32)});
  return emit(ops::RoiAlign{{node.integer("output_height", 1), node.integer("output_width", 1)},
                            node.real("spatial_scale", 1),
                            node.integer("sampling_ratio", 0),
                            aligned,
                            node.word("mode", {"avg", "max"})},
              {node[0], boxes});
}

Term centre_crop_pad(const Node& node) {
  const Term x = node[0];
  const Dims wanted = node.dims(1);
  const Integers axes = node.has("axes") ? node.axes(SIZE_MAX, x.rank()) : axes_from(0, x.rank());
  if (axes.size() != wanted.size()) fail(Code::shape, "it needs a size for each axis");
  ops::Pad op{Dims(2 * x.rank(), 0)};
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Dim more = wanted[i] - x.dim(axes[i]);
    const std::size_t place = 2 * (x.rank() - 1 - axes[i]);
    op.pad[place] = max(more, 0) / 2 - max(0 - more, 0) / 2;
    op.pad[place + 1] = more - op.pad[place];
  }
  return emit(op, {x});
}

}  // namespace

void add_sampling_ops(Translations& all) {
  all["GridSample"] = grid_sample;
  all["AffineGrid"] = affine_grid;
  all["RoiAlign"] = roi_align;
  all["CenterCropPad"] = centre_crop_pad;
}

}  // namespace runner::onnx
