// Convolutions in floating types. One over three axes is one over two, with the result's depth in
// the batch and the filters' depth in the channels.
#include "runner/ops.h"
#include "src/formats/onnx/ops/window.h"

namespace runner::onnx {
namespace {

template <class T>
std::vector<T> planar(const std::vector<T>& values) {
  return values.size() == 3 ? std::vector<T>(values.begin() + 1, values.end()) : values;
}

/// The images for a volume, whose planes at `places` [depth, taps] become channels.
Term as_planes(const Term& x, const Term& places) {
  return reshape(permute(take(x, 2, places), {0, 2, 1, 3, 4, 5}),
                 {x.dim(0) * places.dim(0), x.dim(1) * places.dim(1), x.dim(3), x.dim(4)});
}

Term as_volume(const Term& images, const Dim& batch, const Dim& depth) {
  return transpose(reshape(images, {batch, depth, images.dim(1), images.dim(2), images.dim(3)}), 1,
                   2);
}

Term convolution(const Node& node) {
  Window window(node, filter_sizes(node[1]));
  window.pad_automatically(node[0]);
  const auto even = window.even_padding();
  Op op = ops::Conv2d{planar(window.strides), planar(even.value_or(Integers{0})),
                      planar(window.dilations), node.integer("group", 1)};
  if (window.axes == 1) op.name = ops::Conv1d::name;
  Term x = even ? node[0] : padded(node[0], window.before, window.after);
  const Term w = node[1];
  if (window.axes < 3) return emit(op, {x, w, node.optional(2)});
  if (even) x = padded(x, {window.before[0], 0, 0}, {window.after[0], 0, 0});
  const Term places = window.places(node.builder, 0, x.dim(2));
  const Term filters = reshape(w, {w.dim(0), w.dim(1) * w.dim(2), w.dim(3), w.dim(4)});
  return as_volume(emit(op, {as_planes(x, places), filters, node.optional(2)}), x.dim(0),
                   places.dim(0));
}

/// Without any padding or bias.
Term spread_volume(const Node& node, const Window& window, const Op& op) {
  const Term x = node[0];
  const Term w = node[1];
  const Dim depth = (x.dim(2) - 1) * window.strides[0] + window.reach(0);
  const Term offsets = unsqueeze(node.builder.range(0, depth), 1) -
                       node.builder.range(0, window.taps[0]) * window.dilations[0];
  const Term source = emit("floor_divide", {offsets, window.strides[0]});
  // A tap that meets no plane reads one of zeros, after the last.
  const Term last = node.builder.integer(x.dim(2));
  const Term meets = emit(
      "logical_and", {emit("ge", {offsets, 0}), emit("eq", {source * window.strides[0], offsets})});
  const Term planes = as_planes(padded(x, {0, 0, 0}, {1, 0, 0}),
                                where(meets, emit("minimum", {source, last}), last));
  const Term filters =
      reshape(transpose(w, 1, 2), {w.dim(0) * w.dim(2), w.dim(1), w.dim(3), w.dim(4)});
  return as_volume(emit(op, {planes, filters}), x.dim(0), depth);
}

Term transposed_convolution(const Node& node) {
  Window window(node, filter_sizes(node[1]));
  if (node[0].rank() != node[1].rank())
    fail(Code::shape, "its input and its weight differ in rank");
  const Integers extra = node.list("output_padding", window.axes, 0);
  const bool has_shape = node.has("output_shape");
  const Integers wanted = node.list("output_shape", window.axes, 0);
  for (std::size_t axis = 0; axis < window.axes && (has_shape || window.keeps_size()); ++axis) {
    const Dim size = node[0].shape()[axis + 2];
    const Dim total = (size - 1) * window.strides[axis] + extra[axis] + window.reach(axis) -
                      (has_shape ? Dim(wanted[axis]) : size * window.strides[axis]);
    // A result that is larger than the filters reach grows at its end.
    window.share_padding(axis, max(total, 0));
    window.after[axis] = window.after[axis] + min(total, 0);
  }
  ops::ConvTranspose2d op{.stride = for_image(planar(window.strides), 1),
                          .groups = node.integer("group", 1),
                          .dilation = for_image(planar(window.dilations), 1)};
  const auto even = window.axes < 3 ? window.even_padding() : std::nullopt;
  if (even) {
    op.padding = for_image(*even, 0);
    op.output_padding = for_image(extra, 0);
  }
  const Term bias = node.optional(2);
  const Term result =
      window.axes == 3
          ? spread_volume(node, window, op)
          : like_input(node,
                       emit(op, {as_image(node[0]), as_image(node[1]), even ? bias : Term()}));
  if (even) return result;
  for (std::size_t axis = 0; axis < window.axes; ++axis) {
    window.before[axis] = 0 - window.before[axis];
    window.after[axis] = extra[axis] - window.after[axis];
  }
  const Term cut = padded(result, window.before, window.after);
  return bias ? cut + along(bias, 1, cut.rank()) : cut;
}

Terms causal_convolution(const Node& node) {
  const Dim kept = node[1].dim(2) - 1;
  const Term x = node.optional(3) ? concat(2, {node[3], node[0]}) : padded(node[0], {kept}, {0});
  if (!node[1].dim(0).is_static()) unsupported("a dynamic number of channels");
  const Term y =
      emit(ops::Conv1d{.groups = node[1].dim(0).value()}, {x, node[1], node.optional(2)});
  return {node.word("activation", {"none", "silu", "swish"}) == "none" ? y : emit("silu", {y}),
          narrow(x, 2, node[0].dim(2), kept)};
}

/// Samples each tap as a channel, and convolves those with a 1 x 1 filter.
Term deformable_convolution(const Node& node) {
  const Term x = node[0];
  const Term w = node[1];
  Window window(node, filter_sizes(w));
  window.pad_automatically(x);
  if (window.axes != 2) unsupported("a window of {} axes", window.axes);
  const Dim groups = node.integer("offset_group", 1);
  const Dim batch = x.dim(0) * groups;
  const Dim taps = product(window.taps);
  const Dim height = node[2].dim(2);
  const Dim width = node[2].dim(3);
  const Term offsets =
      reshape(cast(node[2], DType::f32), {batch, window.taps[0], window.taps[1], 2, height, width});
  const auto coordinate = [&](std::size_t axis, const Dims& shape) {
    const Dim size = x.shape()[axis + 2];
    const Term places =
        window.places(node.builder, axis, size + window.before[axis] + window.after[axis]) -
        node.builder.integer(window.before[axis], false);
    const Term own = select(offsets, 3, axis) + reshape(transpose(places), shape);
    return (own * 2 + 1) / node.builder.integer(size) - 1;
  };
  const Term grid = stack(5, {coordinate(1, {window.taps[1], 1, width}),
                              coordinate(0, {window.taps[0], 1, height, 1})});
  Term samples =
      emit(ops::GridSample{}, {reshape(x, {batch, x.dim(1) / groups, x.dim(2), x.dim(3)}),
                               reshape(grid, {batch, taps * height, width, 2})});
  if (node.optional(4)) samples = samples * reshape(node[4], {batch, 1, taps * height, width});
  return emit(ops::Conv2d{.groups = node.integer("group", 1)},
              {reshape(samples, {x.dim(0), x.dim(1) * taps, height, width}),
               reshape(w, {w.dim(0), w.dim(1) * taps, 1, 1}), node.optional(3)});
}

Term columns_to_image(const Node& node) {
  const Term x = node[0];
  const Window window(node, node.dims(2));
  Dims shape = node.dims(1);
  if (shape.size() != window.axes) fail(Code::shape, "its image and its block differ in rank");
  const auto axes = static_cast<std::int64_t>(window.axes);
  Dims before;
  Dims after;
  Term places = node.builder.integer(0);
  for (std::int64_t axis = 0; axis < axes; ++axis) {
    shape[axis] = shape[axis] + window.before[axis] + window.after[axis];
    before.push_back(0 - window.before[axis]);
    after.push_back(0 - window.after[axis]);
    const Term own = transpose(window.places(node.builder, axis, shape[axis]));
    Dims spread(2 * axes, 1);
    spread[axis] = own.dim(0);
    spread[axes + axis] = own.dim(1);
    places = places * node.builder.integer(shape[axis]) + reshape(own, spread);
  }
  const Dims columns{x.dim(0), x.dim(1) / product(window.taps), product(places.shape())};
  const Term sums = emit(ops::ScatterReduce{2},
                         {node.builder.full({columns[0], columns[1], product(shape)}, 0, x.dtype()),
                          expand(along(places, 2, 3), columns), reshape(x, columns)});
  shape.insert(shape.begin(), {columns[0], columns[1]});
  return padded(reshape(sums, shape), before, after);
}

}  // namespace

void add_convolution_ops(Translations& all) {
  all["Conv"] = convolution;
  all["ConvTranspose"] = transposed_convolution;
  all["CausalConvWithState"] = causal_convolution;
  all["DeformConv"] = deformable_convolution;
  all["Col2Im"] = columns_to_image;
}

}  // namespace runner::onnx
