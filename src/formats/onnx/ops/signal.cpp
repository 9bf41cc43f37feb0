// Fourier transforms, windows and mel filters. A transform is a product with its matrix, which
// suits tensor cores at the lengths of frames, and which the runner computes once if the length is
// fixed.
#include <numbers>

#include "runner/ops.h"
#include "src/formats/onnx/ops/dynamic.h"

namespace runner::onnx {
namespace {

constexpr double pi = std::numbers::pi;

Term real(const Term& x) { return cast(x, DType::f32); }

/// The cosine and the sine of `turns / length` revolutions. Folding the angle in integers makes
/// them exactly symmetric, and exactly 0 where they should be.
std::pair<Term, Term> unit_circle(const Term& turns, const Dim& length) {
  const Term whole = turns.builder().integer(max(length, 1));
  const Term within = emit("remainder", {turns, whole});
  const Term upper = emit("minimum", {within, whole - within});
  const auto sine = [&](const Term& quarters) {
    return emit("sin", {real(quarters) / real(whole) * (pi / 2)});
  };
  const Term height = sine(emit("minimum", {upper * 4, whole * 2 - upper * 4}));
  return {sine(whole - upper * 4), where(emit("eq", {within, upper}), height, 0 - height)};
}

struct Transform {
  Dim length;
  bool inverse = false;
  bool onesided = false;

  /// `x` is [..., samples, 1 or 2].
  [[nodiscard]] Term operator()(const Term& x) const {
    if (x.dim(-1) != 1 && x.dim(-1) != 2) unsupported("a signal whose last axis is {}", x.dim(-1));
    Builder& builder = x.builder();
    const bool gives_reals = inverse && onesided;
    const Dim half = length / 2 + 1;
    const Dim samples = min(x.dim(-2), gives_reals ? half : length);
    const Dim bins = onesided && !inverse ? half : length;
    const Term steps = builder.range(0, samples);
    auto [cosine, sine] = unit_circle(unsqueeze(builder.range(0, bins), 1) * steps, length);
    if (!inverse) sine = 0 - sine;
    // [bins, the result's parts, samples, the input's parts]
    Term matrix = stack(1, {stack(2, {cosine, 0 - sine}), stack(2, {sine, cosine})});
    matrix = narrow(narrow(matrix, 1, 0, gives_reals ? 1 : 2), 3, 0, x.dim(-1));
    if (inverse) matrix = matrix / builder.integer(length);
    if (gives_reals) {
      const Term is_own_mirror =
          emit("eq", {emit("remainder", {steps * 2, builder.integer(max(length, 1))}), 0});
      matrix = matrix * unsqueeze(where(is_own_mirror, 1., 2.), 1);
    }
    Dims shape = x.shape();
    shape.resize(shape.size() - 2);
    const Term rows =
        reshape(real(narrow(x, -2, 0, samples)), {product(shape), samples * x.dim(-1)});
    shape.insert(shape.end(), {bins, matrix.dim(1)});
    const Term sums = emit("linear", {rows, reshape(matrix, {bins * matrix.dim(1), rows.dim(1)})});
    return cast(reshape(sums, shape), x.dtype());
  }
};

Term along_axis(const Node& node, const Term& x, std::int64_t axis) {
  Transform transform{x.dim(axis), node.flag("inverse"), node.flag("onesided")};
  if (transform.inverse && transform.onesided) transform.length = 2 * (transform.length - 1);
  if (node.optional(1)) transform.length = node.dims(1).at(0);
  return move_axis(transform(move_axis(x, axis, -2)), -2, axis);
}

Term dft(const Node& node) {
  const Term x = node[0];
  if (!node.optional(2) || node.is_static(2))
    return along_axis(node, x,
                      x.axis(node.optional(2) ? node.only_integer(2)
                                              : node.integer("axis", node.opset < 20 ? 1 : -2)));
  const Term lines = around_axis(x, node[2]);
  const Term result = along_axis(
      node, reshape(lines, {lines.dim(0), lines.dim(1), lines.dim(2) / x.dim(-1), x.dim(-1)}), 1);
  Dims shape = sizes_in(
      by_axis(node[2], node.builder.integer(result.dim(1)), node.builder.sizes(x.shape())));
  shape.back() = result.dim(-1);
  return reshape(result, shape);
}

Term stft(const Node& node) {
  const Term x = node[0].rank() == 2 ? unsqueeze(node[0], 2) : node[0];
  const Dim step = max(node.dims(1).at(0), 1);
  const Dim length = node.optional(2)   ? node[2].dim(0)
                     : node.optional(3) ? node.dims(3).at(0)
                                        : x.dim(1);
  const Term starts =
      node.builder.range(0, (x.dim(1) - length) / step + 1) * node.builder.integer(step);
  const Term frames = take(x, 1, unsqueeze(starts, 1) + node.builder.range(0, length));
  return Transform{length, false, node.flag("onesided", true)}(
      node.optional(2) ? frames * unsqueeze(node[2], 1) : frames);
}

/// a - b cos(t) + c cos(2 t)
Term window(const Node& node, double a, double b, double c) {
  const Dim size = node.dims(0).at(0);
  const Dim period = node.flag("periodic", true) ? size : size - 1;
  const Term steps = node.builder.range(0, size);
  return cast(a - unit_circle(steps, period).first * b + unit_circle(steps * 2, period).first * c,
              dtype_from(node.integer("output_datatype", 1)));
}

/// ONNX puts the corners of each triangle on whole bins.
Term mel_filters(const Node& node) {
  const Dim bands = node.dims(0).at(0);
  const Dim length = node.dims(1).at(0);
  const auto mel = [&](std::size_t input) {
    return emit("log1p", {real(scalar(node[input])) / 700});
  };
  const Term mels = node.builder.range(0, bands + 2, 1, DType::f32) *
                        ((mel(4) - mel(3)) / node.builder.integer(bands + 2)) +
                    mel(3);
  const Term corners = emit("floor", {emit("expm1", {mels}) * 700 *
                                      node.builder.integer(length + 1) / real(scalar(node[2]))});
  const Term bins = unsqueeze(node.builder.range(0, length / 2 + 1, 1, DType::f32), 1);
  const Term centres = narrow(corners, 0, 1, bands);
  const Term feet = where(emit("lt", {bins, centres}), narrow(corners, 0, 0, bands),
                          narrow(corners, 0, 2, bands));
  const Term slopes =
      where(emit("eq", {feet, centres}), 0, emit("relu", {(bins - feet) / (centres - feet)}));
  return cast(where(emit("eq", {bins, centres}), 1, slopes),
              dtype_from(node.integer("output_datatype", 1)));
}

}  // namespace

void add_signal_ops(Translations& all) {
  all["DFT"] = dft;
  all["STFT"] = stft;
  all["HannWindow"] = [](const Node& n) { return window(n, 0.5, 0.5, 0); };
  all["HammingWindow"] = [](const Node& n) { return window(n, 25. / 46, 21. / 46, 0); };
  all["BlackmanWindow"] = [](const Node& n) { return window(n, 0.42, 0.5, 0.08); };
  all["MelWeightMatrix"] = mel_filters;
}

}  // namespace runner::onnx
