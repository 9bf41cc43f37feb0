#include "src/formats/onnx/ops/window.h"

#include <algorithm>
#include <utility>

#include "runner/ops.h"

namespace runner::onnx {

Window::Window(const Node& node, Dims sizes)
    : axes(sizes.size()),
      taps(std::move(sizes)),
      strides(node.list("strides", axes, 1)),
      dilations(node.list("dilations", axes, 1)),
      mode(node.word("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"})) {
  if (axes < 1 || axes > 3) unsupported("a window of {} axes", axes);
  if (std::ranges::min(strides) < 1 || std::ranges::min(dilations) < 1)
    fail(Code::graph, "its strides and dilations must be positive");
  const Integers pads = mode == "NOTSET" ? node.list("pads", 2 * axes, 0) : Integers(2 * axes);
  before.assign(pads.begin(), pads.begin() + std::ssize(taps));
  after.assign(pads.begin() + std::ssize(taps), pads.end());
}

void Window::share_padding(std::size_t axis, const Dim& total) {
  before[axis] = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
  after[axis] = total - before[axis];
}

void Window::pad_automatically(const Term& x) {
  if (x.rank() != std::ssize(taps) + 2)
    fail(Code::shape, "a window of {} axes does not fit {}", axes, x.shape());
  for (std::size_t axis = 0; axis < axes && keeps_size(); ++axis) {
    const Dim size = x.shape()[axis + 2];
    const Dim total = (size - 1) / strides[axis] * strides[axis] + reach(axis) - size;
    // Without a `max`, the padded size cancels, and does not grow from layer to layer.
    const bool covers = reach(axis).is_static() && reach(axis).value() >= strides[axis];
    share_padding(axis, covers ? total : reach(axis) == 1 ? 0 : max(total, 0));
  }
}

std::optional<Integers> Window::even_padding() const {
  Integers padding;
  for (std::size_t axis = 0; axis < axes; ++axis) {
    if (!before[axis].is_static() || before[axis] != after[axis] || before[axis].value() < 0)
      return {};
    padding.push_back(before[axis].value());
  }
  return padding;
}

Term Window::places(Builder& builder, std::size_t axis, const Dim& size) const {
  const Dim count = (size - reach(axis)) / strides[axis] + 1;
  return unsqueeze(builder.range(0, count) * strides[axis], 1) +
         builder.range(0, taps[axis]) * dilations[axis];
}

Dims filter_sizes(const Term& weight) {
  const Dims shape = weight.shape();
  return {shape.begin() + weight.axis(2), shape.end()};
}

Term padded(const Term& x, const Dims& before, const Dims& after, double value) {
  ops::Pad op{.value = value};
  for (std::size_t axis = before.size(); axis-- > 0;)
    op.pad.insert(op.pad.end(), {before[axis], after[axis]});
  return std::ranges::count(op.pad, 0) == std::ssize(op.pad) ? x : emit(op, {x});
}

}  // namespace runner::onnx
