// Convolutions and pooling, over one or two spatial axes.
#include <algorithm>
#include <utility>

#include "runner/ops.h"
#include "src/formats/onnx/node.h"

namespace runner::onnx {
namespace {

/// How a window moves over the spatial axes.
struct Window {
  Window(const Node& node, Dims sizes)
      : axes(sizes.size()),
        taps(std::move(sizes)),
        strides(node.list("strides", axes, 1)),
        dilations(node.list("dilations", axes, 1)),
        mode(node.word("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"})) {
    if (axes < 1 || axes > 2 || node[0].rank() != std::ssize(taps) + 2)
      unsupported("a window of {} axes over {}", axes, node[0].shape());
    const Integers pads = mode == "NOTSET" ? node.list("pads", 2 * axes, 0) : Integers(2 * axes);
    before.assign(pads.begin(), pads.begin() + std::ssize(taps));
    after.assign(pads.begin() + std::ssize(taps), pads.end());
  }

  [[nodiscard]] bool keeps_size() const { return mode.starts_with("SAME"); }
  [[nodiscard]] Dim reach(std::size_t axis) const { return (taps[axis] - 1) * dilations[axis] + 1; }

  void share_padding(std::size_t axis, const Dim& total) {
    before[axis] = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
    after[axis] = total - before[axis];
  }

  void pad_automatically(const Term& x) {
    for (std::size_t axis = 0; axis < axes && keeps_size(); ++axis) {
      const Dim size = x.shape()[axis + 2];
      const Dim total = (size - 1) / strides[axis] * strides[axis] + reach(axis) - size;
      // Without a `max`, the padded size cancels, and does not grow from layer to layer.
      const bool covers = reach(axis).is_static() && reach(axis).value() >= strides[axis];
      share_padding(axis, covers ? total : reach(axis) == 1 ? 0 : max(total, 0));
    }
  }

  /// The padding, if our ops can take it themselves.
  [[nodiscard]] std::optional<Integers> even_padding() const {
    Integers padding;
    for (std::size_t axis = 0; axis < axes; ++axis) {
      if (!before[axis].is_static() || before[axis] != after[axis] || before[axis].value() < 0)
        return {};
      padding.push_back(before[axis].value());
    }
    return padding;
  }

  std::size_t axes;
  Dims taps;
  Integers strides;
  Integers dilations;
  std::string mode;
  Dims before;
  Dims after;
};

Term padded(const Term& x, const Dims& before, const Dims& after, double value = 0) {
  ops::Pad op{.value = value};
  for (std::size_t axis = before.size(); axis-- > 0;)
    op.pad.insert(op.pad.end(), {before[axis], after[axis]});
  return std::ranges::count(op.pad, 0) == std::ssize(op.pad) ? x : emit(op, {x});
}

/// A parameter for two axes, where one axis is the width of an image of one row.
template <class T>
std::vector<T> for_image(std::vector<T> values, int height) {
  if (values.size() == 1) values.insert(values.begin(), height);
  return values;
}

Term as_image(const Term& x) { return x.rank() == 3 ? unsqueeze(x, 2) : x; }

Term like_input(const Node& node, const Term& image) {
  return node[0].rank() == 3 ? emit(ops::Select{2, 0}, {image}) : image;
}

Dims filter_sizes(const Node& node) {
  const Dims shape = node[1].shape();
  return {shape.begin() + node[1].axis(2), shape.end()};
}

Term convolution(const Node& node) {
  Window window(node, filter_sizes(node));
  window.pad_automatically(node[0]);
  const auto even = window.even_padding();
  Op op = ops::Conv2d{window.strides, even.value_or(Integers{0}), window.dilations,
                      node.integer("group", 1)};
  if (window.axes == 1) op.name = ops::Conv1d::name;
  return emit(op, {even ? node[0] : padded(node[0], window.before, window.after), node[1],
                   node.optional(2)});
}

Term transposed_convolution(const Node& node) {
  Window window(node, filter_sizes(node));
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
  ops::ConvTranspose2d op{.stride = for_image(window.strides, 1),
                          .groups = node.integer("group", 1),
                          .dilation = for_image(window.dilations, 1)};
  const auto even = window.even_padding();
  if (even) {
    op.padding = for_image(*even, 0);
    op.output_padding = for_image(extra, 0);
  }
  const Term bias = node.optional(2);
  const Term result =
      like_input(node, emit(op, {as_image(node[0]), as_image(node[1]), even ? bias : Term()}));
  if (even) return result;
  for (std::size_t axis = 0; axis < window.axes; ++axis) {
    window.before[axis] = 0 - window.before[axis];
    window.after[axis] = extra[axis] - window.after[axis];
  }
  const Term cut = padded(result, window.before, window.after);
  return bias ? cut + along(bias, 1, cut.rank()) : cut;
}

/// A pool's window, and the padding after each axis with which its last window ends there.
struct Pooling : Window {
  explicit Pooling(const Node& node)
      : Window(node, {node.attribute("kernel_shape").integers.begin(),
                      node.attribute("kernel_shape").integers.end()}),
        rounds_up(node.flag("ceil_mode") && mode == "NOTSET") {
    pad_automatically(node[0]);
    for (std::size_t axis = 0; axis < axes; ++axis) {
      const Dim size = node[0].shape()[axis + 2] + before[axis];
      const Dim stride = strides[axis];
      const Dim steps =
          min((size + after[axis] - reach(axis) + stride - 1) / stride, (size - 1) / stride);
      needed.push_back(rounds_up ? steps * stride + reach(axis) - size : after[axis]);
    }
    own_padding = even_padding();
    for (std::size_t axis = 0; axis < axes && own_padding; ++axis) {
      if ((*own_padding)[axis] > taps[axis].value() / 2) own_padding.reset();
    }
  }

  bool rounds_up;
  Dims needed;
  std::optional<Integers> own_padding;
};

Term max_pool(const Node& node) {
  const Pooling pool(node);
  const DType dtype = node[0].dtype();
  Term x = is_floating(dtype) ? node[0] : cast(node[0], DType::f32);
  if (!pool.own_padding) x = padded(x, pool.before, pool.needed, -infinity);
  const ops::MaxPool2d op{for_image(pool.taps, 1),
                          for_image(Dims(pool.strides.begin(), pool.strides.end()), 1),
                          for_image(pool.own_padding.value_or(Integers{0}), 0),
                          for_image(pool.dilations, 1), pool.own_padding && pool.rounds_up};
  return cast(like_input(node, emit(op, {as_image(x)})), dtype);
}

Term average_pool(const Node& node) {
  const Pooling pool(node);
  if (pool.dilations != Integers(pool.axes, 1)) unsupported("a dilated average");
  const bool counts_padding = node.flag("count_include_pad");
  const ops::AvgPool2d op{for_image(pool.taps, 1),
                          for_image(Dims(pool.strides.begin(), pool.strides.end()), 1),
                          for_image(pool.own_padding.value_or(Integers{0}), 0),
                          pool.own_padding && pool.rounds_up, counts_padding};
  const auto average = [&](const Term& x) { return like_input(node, emit(op, {as_image(x)})); };
  if (pool.own_padding) return average(node[0]);
  // The mean over whole windows, divided by the share of each that counts.
  Dims counted = node[0].shape();
  counted[0] = counted[1] = 1;
  Dims before = pool.before;
  Dims after = pool.needed;
  for (std::size_t axis = 0; axis < pool.axes && counts_padding; ++axis) {
    counted[axis + 2] = counted[axis + 2] + std::exchange(before[axis], 0) + pool.after[axis];
    after[axis] = after[axis] - pool.after[axis];
  }
  return average(padded(node[0], pool.before, pool.needed)) /
         average(padded(node.builder.full(counted, 1, node[0].dtype()), before, after));
}

Term global_pool(const Node& node, bool greatest) {
  const Term x = node[0];
  if (x.rank() == 4)
    return emit(greatest ? Op(ops::AdaptiveMaxPool2d{{1}}) : ops::AdaptiveAvgPool2d{{1}}, {x});
  const Integers axes = axes_from(x.axis(2), x.rank());
  return emit(greatest ? Op(ops::Amax{axes, true}) : ops::Mean{axes, true}, {x});
}

}  // namespace

void add_convolution_ops(Translations& all) {
  all["Conv"] = convolution;
  all["ConvTranspose"] = transposed_convolution;
  all["MaxPool"] = max_pool;
  all["AveragePool"] = average_pool;
  all["GlobalMaxPool"] = [](const Node& n) { return global_pool(n, true); };
  all["GlobalAveragePool"] = [](const Node& n) { return global_pool(n, false); };
}

}  // namespace runner::onnx
