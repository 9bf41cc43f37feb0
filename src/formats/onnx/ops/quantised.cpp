// Quantisation, and products of quantised tensors, which sum in integers.
#include "runner/ops.h"
#include "src/formats/onnx/ops/window.h"

namespace runner::onnx {
namespace {

Term real(const Term& x) { return cast(x, DType::f32); }
Term whole(const Term& x) { return cast(x, DType::i32); }

/// A scale or a zero point, for the whole tensor, for each entry of an axis or for blocks of it.
Term spread(const Node& node, const Term& values) {
  const Term x = node[0];
  if (product(values.shape()) == 1) return reshape(values, {});
  const std::int64_t axis = x.axis(node.integer("axis", 1));
  const std::int64_t block = node.integer("block_size", 0);
  if (block == 0) return along(values, axis, x.rank());
  const Term blocks = emit("floor_divide", {node.builder.range(0, x.dim(axis)), block});
  return emit(ops::IndexSelect{axis}, {values, blocks});
}

/// Rounds, and adds the zero point if there is one.
Term saturated(const Term& x, const Term& zero, DType dtype) {
  const Term steps = real(emit("round", {x}));
  const int least = dtype == DType::i8 ? -128 : 0;
  return cast(emit("clamp", {zero ? steps + real(zero) : steps, least, least + 255}), dtype);
}

Term quantize(const Node& node) {
  const Term zero = node.optional(2);
  const std::int64_t given = node.integer("output_dtype", 0);
  const DType dtype = zero ? zero.dtype() : given != 0 ? dtype_from(given) : DType::u8;
  if (size_of(dtype) != 1 || node.integer("precision", 0) != 0)
    unsupported("this kind of quantisation");
  const Term scale = spread(node, node[1]);
  return saturated(cast(node[0], scale.dtype()) / scale, zero ? spread(node, zero) : zero, dtype);
}

Term dequantize(const Node& node) {
  const std::int64_t given = node.integer("output_dtype", 0);
  Term steps = cast(node[0], DType::f32);
  if (node.optional(2)) steps = steps - cast(spread(node, node[2]), DType::f32);
  return cast(steps * cast(spread(node, node[1]), DType::f32),
              given != 0 ? dtype_from(given) : node[1].dtype());
}

/// The values, their scale and their zero point.
Terms quantised_dynamically(const Term& x) {
  const Term least = emit("minimum", {emit(ops::Amin{}, {x}), 0});
  const Term span = emit("relu", {emit(ops::Amax{}, {x})}) - least;
  const Term scale = where(emit("eq", {span, 0}), 1, span / 255);
  const Term zero = saturated(0 - least / scale, {}, DType::u8);
  return {saturated(x / scale, zero, DType::u8), scale, zero};
}

/// A scale or a zero point of a matrix, which a vector gives for each row.
Term by_row(const Term& x) { return x && x.rank() == 1 ? unsqueeze(x, 1) : x; }

/// (a - a_zero)(b - b_zero), multiplied out so that the product itself is one of bytes.
Term centred_product(const Term& a, const Term& b, const Term& a_zero, const Term& b_zero) {
  if (a.rank() == 1) return select(centred_product(unsqueeze(a, 0), b, a_zero, b_zero), -2, 0);
  if (b.rank() == 1) return select(centred_product(a, unsqueeze(b, 1), a_zero, b_zero), -1, 0);
  const auto sums = [](const Term& x, int axis) {
    return whole(emit(ops::Sum{Integers{axis}, true}, {x}));
  };
  const auto counts = [](const Term& zero) {
    return zero && (zero.known() == nullptr ||
                    std::ranges::any_of(zero.known()->elements,
                                        [](const Number& x) { return x.whole != 0; }));
  };
  Term result = emit("integer_matmul", {a, b});
  if (counts(a_zero)) result = result - whole(by_row(a_zero)) * sums(b, -2);
  if (!counts(b_zero)) return result;
  Term rows = sums(a, -1);
  if (counts(a_zero)) rows = rows - whole(by_row(a_zero)) * whole(a.builder().integer(a.dim(-1)));
  return result - rows * whole(b_zero);
}

/// The product of each group's filters with the image's patches.
Term centred_convolution(const Node& node, const Term& w, const Term& x_zero, const Term& w_zero) {
  Window window(node, filter_sizes(w));
  window.pad_automatically(node[0]);
  Term x = padded(node[0], window.before, window.after);
  if (x_zero)
    x = where(
        padded(node.builder.full(node[0].shape(), 1, DType::boolean), window.before, window.after),
        x, scalar(x_zero));
  const auto axes = static_cast<std::int64_t>(window.axes);
  Dims shape{x.dim(0), w.dim(0)};
  Integers order = axes_from(0, 2 * axes + 2);
  for (std::int64_t axis = 0; axis < axes; ++axis) {
    x = take(x, 2 + 2 * axis, window.places(node.builder, axis, x.dim(2 + 2 * axis)));
    shape.push_back(x.dim(2 + 2 * axis));
    order[2 + axis] = 3 + 2 * axis;
    order[2 + axes + axis] = 2 + 2 * axis;
  }
  const Dim groups = node.integer("group", 1);
  const Dim k = product(w.shape(), 1);
  const Dim filters = w.dim(0) / groups;
  const bool is_by_filter = w_zero && product(w_zero.shape()) != 1;
  return reshape(
      centred_product(reshape(w, {groups, filters, k}),
                      reshape(permute(x, order), {shape[0], groups, k, product(shape, 2)}),
                      is_by_filter ? reshape(w_zero, {groups, filters, 1}) : w_zero, x_zero),
      shape);
}

Term quantised_convolution(const Node& node) {
  Term sums = centred_convolution(node, node[3], node[2], node[5]);
  if (node.optional(8)) sums = sums + along(node[8], 1, sums.rank());
  const Term scale = along(node[1] * node[4] / node[6], 1, sums.rank());
  return saturated(real(sums) * real(scale), scalar(node[7]), node[7].dtype());
}

Term quantised_matmul(const Node& node) {
  const Term sums = real(centred_product(node[0], node[3], node[2], node[5]));
  return saturated(sums * real(by_row(node[1]) * node[4] / node[6]), node[7], node[7].dtype());
}

Term scaled(const Term& sums, const Term& scale, const Term& bias) {
  const Term result = cast(real(sums) * real(scale), scale.dtype());
  return bias ? result + bias : result;
}

}  // namespace

void add_quantised_ops(Translations& all) {
  all["QuantizeLinear"] = quantize;
  all["DequantizeLinear"] = dequantize;
  all["DynamicQuantizeLinear"] = [](const Node& n) { return quantised_dynamically(n[0]); };
  all["MatMulInteger"] = [](const Node& n) {
    return centred_product(n[0], n[1], n.optional(2), n.optional(3));
  };
  all["ConvInteger"] = [](const Node& n) {
    return centred_convolution(n, n[1], n.optional(2), n.optional(3));
  };
  all["QLinearMatMul"] = quantised_matmul;
  all["QLinearConv"] = quantised_convolution;
  all["com.microsoft.MatMulIntegerToFloat"] = [](const Node& n) {
    return scaled(centred_product(n[0], n[1], n.optional(4), n.optional(5)), n[2] * n[3],
                  n.optional(6));
  };
  all["com.microsoft.DynamicQuantizeMatMul"] = [](const Node& n) {
    const Terms a = quantised_dynamically(n[0]);
    return scaled(centred_product(a[0], n[1], a[2], n.optional(3)), a[1] * n[2], n.optional(4));
  };
}

}  // namespace runner::onnx
