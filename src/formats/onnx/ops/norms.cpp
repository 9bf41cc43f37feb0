// Normalisations.

#include "runner/ops.h"
#include "src/formats/onnx/node.h"

namespace runner::onnx {
namespace {

Term wide(const Term& x) { return cast(x, DType::f32); }

/// An operand with a value for each channel, in a type that our norms take.
Term by_channel(const Term& values, const Term& x) {
  return values.dtype() == x.dtype() ? values : wide(values);
}

Term batch_norm(const Node& node) {
  if (node.flag("training_mode") || node.wants(1)) unsupported("training");
  const Term x = node[0];
  return emit(ops::BatchNorm{node.real("epsilon", 1e-5F)},
              {x, by_channel(node[3], x), by_channel(node[4], x), by_channel(node[1], x),
               by_channel(node[2], x)});
}

Term group_norm(const Node& node, const Dim& groups) {
  const Term x = node[0];
  if (!groups.is_static()) unsupported("a dynamic number of channels");
  // Before opset 21, the scale and the bias have a value for each group.
  const auto term = [&](const Term& values) {
    if (values.dim(0) != groups || groups == x.dim(1)) return by_channel(values, x);
    const Term repeated = expand(unsqueeze(values, 1), {groups, x.dim(1) / groups});
    return by_channel(reshape(repeated, {x.dim(1)}), x);
  };
  return emit(ops::GroupNorm{groups.value(), node.real("epsilon", 1e-5F)},
              {x, term(node[1]), term(node[2])});
}

/// A layer norm or an RMS norm over the axes from `axis` on. A weight or a bias that does not have
/// exactly their shape is applied afterwards.
Term normalised(const Term& x, std::int64_t axis, double eps, bool centres, const Term& weight,
                const Term& bias) {
  const Dims all = x.shape();
  const Dims shape(all.begin() + axis, all.end());
  const auto fits = [&](const Term& own) {
    return !own || (own.shape() == shape && own.dtype() == x.dtype());
  };
  const Op op = centres ? Op(ops::LayerNorm{eps, shape}) : ops::RmsNorm{eps, shape};
  if (fits(weight) && fits(bias)) return emit(op, {x, weight, bias});
  const Term scaled = cast(emit(op, {x}), weight.dtype()) * weight;
  return bias ? scaled + bias : scaled;
}

Terms layer_norm(const Node& node) {
  const Term x = node[0];
  const std::int64_t axis = x.axis(node.integer("axis", -1));
  const double eps = node.real("epsilon", 1e-5F);
  const Term result = normalised(x, axis, eps, true, node[1], node.optional(2));
  if (!node.wants(1) && !node.wants(2)) return {result};
  const Integers axes = axes_from(axis, x.rank());
  return {result, emit(ops::Mean{axes, true}, {wide(x)}),
          emit("rsqrt", {emit(ops::Var{axes, true, 0}, {wide(x)}) + eps})};
}

Term rms_norm(const Node& node) {
  return normalised(node[0], node[0].axis(node.integer("axis", -1)), node.real("epsilon", 1e-5F),
                    false, node[1], {});
}

/// The norm of input + skip + bias, and as the fourth output that sum.
Terms skip_norm(const Node& node, bool centres) {
  const Term bias = node.optional(centres ? 4 : 3);
  const Term sum = (bias ? node[0] + bias : node[0]) + node[1];
  const Term result = normalised(sum, sum.axis(-1), node.real("epsilon", 1e-12F), centres, node[2],
                                 centres ? node.optional(3) : Term());
  return {result, {}, {}, sum};
}

Term lp_norm(const Node& node) {
  const Term x = wide(node[0]);
  const std::int64_t p = node.integer("p", 2);
  if (p != 1 && p != 2) unsupported("p={}", p);
  const Term sum =
      emit(ops::Sum{Integers{node.integer("axis", -1)}, true}, {p == 1 ? emit("abs", {x}) : x * x});
  const Term norm = p == 1 ? sum : emit("sqrt", {sum});
  return cast(where(emit("eq", {norm, 0}), 0, x / norm), node[0].dtype());
}

Term mean_variance_norm(const Node& node) {
  const Term x = wide(node[0]);
  const Integers axes = node.has("axes") ? node.axes(1, x.rank()) : Integers{0, 2, 3};
  const Term centred = x - emit(ops::Mean{axes, true}, {x});
  return cast(centred / (emit(ops::Std{axes, true, 0}, {x}) + 1e-9), node[0].dtype());
}

Term local_response_norm(const Node& node) {
  const Term x = wide(node[0]);
  const Dim size = node.integer("size");
  const Term squares = reshape(x * x, {x.dim(0), 1, x.dim(1), product(x.shape(), 2)});
  const Term padded = emit(ops::Pad{{0, 0, (size - 1) / 2, size / 2}}, {squares});
  const Term means = reshape(emit(ops::AvgPool2d{{size, 1}, {1}}, {padded}), x.shape());
  const Term base = means * node.real("alpha", 1e-4F) + node.real("bias", 1);
  return cast(x / emit("pow", {base, node.real("beta", 0.75)}), node[0].dtype());
}

}  // namespace

void add_norm_ops(Translations& all) {
  all["BatchNormalization"] = batch_norm;
  all["InstanceNormalization"] = [](const Node& n) { return group_norm(n, n[1].dim(0)); };
  all["GroupNormalization"] = [](const Node& n) { return group_norm(n, n.integer("num_groups")); };
  all["LayerNormalization"] = layer_norm;
  all["RMSNormalization"] = all["SimplifiedLayerNormalization"] = rms_norm;
  all["com.microsoft.SkipLayerNormalization"] = [](const Node& n) { return skip_norm(n, true); };
  all["com.microsoft.SkipSimplifiedLayerNormalization"] = [](const Node& n) {
    return skip_norm(n, false);
  };
  all["LpNormalization"] = lp_norm;
  all["MeanVarianceNormalization"] = mean_variance_norm;
  all["LRN"] = local_response_norm;
}

}  // namespace runner::onnx
