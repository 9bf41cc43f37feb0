#pragma once

#include "src/formats/onnx/node.h"

// What convolutions and pools share.
namespace runner::onnx {

/// How a window moves over the spatial axes.
struct Window {
  Window(const Node& node, Dims sizes);

  [[nodiscard]] bool keeps_size() const { return mode.starts_with("SAME"); }
  [[nodiscard]] Dim reach(std::size_t axis) const { return (taps[axis] - 1) * dilations[axis] + 1; }

  void share_padding(std::size_t axis, const Dim& total);
  void pad_automatically(const Term& x);

  /// The padding, if our ops can take it themselves.
  [[nodiscard]] std::optional<Integers> even_padding() const;

  /// [windows, taps]: where each tap lies along a spatial axis of this size, with its padding.
  [[nodiscard]] Term places(Builder& builder, std::size_t axis, const Dim& size) const;

  std::size_t axes;
  Dims taps;
  Integers strides;
  Integers dilations;
  std::string mode;
  Dims before;
  Dims after;
};

/// The sizes of a convolution's weight after its channels.
Dims filter_sizes(const Term& weight);

/// Pads the last axes.
Term padded(const Term& x, const Dims& before, const Dims& after, double value = 0);

/// A parameter for two axes, where one axis is the width of an image of one row.
template <class T>
std::vector<T> for_image(std::vector<T> values, int height) {
  if (values.size() == 1) values.insert(values.begin(), height);
  return values;
}

inline Term as_image(const Term& x) { return x.rank() == 3 ? unsqueeze(x, 2) : x; }

inline Term like_input(const Node& node, const Term& image) {
  return node[0].rank() == 3 ? select(image, 2, 0) : image;
}

}  // namespace runner::onnx
