// Reductions, scans, softmax and top-k.
#include <algorithm>

#include "runner/ops.h"
#include "src/formats/onnx/ops/dynamic.h"

namespace runner::onnx {
namespace {

/// The axes of a reduction.
struct Axes {
  Integers fixed{};
  /// If the axes depend on data: each axis's size afterwards, and how many values become one.
  Dims kept{};
  Dims merged{};
};

/// Reduces over the axes, and keeps them.
using Reduce = Term (*)(const Term&, const Axes&);

/// `identity`, if given, is what no values at all reduce to.
template <class T>
Term reduce_over(Term x, const Axes& axes, std::optional<double> identity = {}) {
  for (std::int64_t axis = 0; axis < std::ssize(axes.kept); ++axis) {
    Dims shape = x.shape();
    x = reshape(x, {product(shape, 0, axis) * axes.kept[axis], axes.merged[axis],
                    product(shape, axis + 1)});
    if (identity) x = emit(ops::Pad{{0, 0, 0, 1}, "constant", *identity}, {x});
    shape[axis] = axes.kept[axis];
    x = reshape(emit(T{Integers{1}}, {x}), shape);
  }
  return axes.fixed.empty() ? x : emit(T{axes.fixed, true}, {x});
}

template <class T>
Term over(const Term& x, const Axes& axes) {
  return reduce_over<T>(x, axes);
}

Term sum(const Term& x, const Axes& axes) { return over<ops::Sum>(x, axes); }

/// Over no elements, ONNX gives the value that every other beats.
template <class T, int sign>
Term extreme(const Term& x, const Axes& axes) {
  std::optional<double> identity;
  if (is_floating(x.dtype())) identity = -sign * infinity;
  if (x.dtype() == DType::boolean) identity = sign > 0 ? 0 : 1;
  if (std::ranges::none_of(axes.fixed, [&](std::int64_t axis) { return x.dim(axis) == 0; }))
    return reduce_over<T>(x, axes, identity);
  if (!identity) unsupported("an empty axis of integers");
  return x.builder().full(sum(x, axes).shape(), *identity, x.dtype());
}

Term mean(const Term& x, const Axes& axes) {
  if (is_floating(x.dtype())) return over<ops::Mean>(x, axes);
  Dim count = product(axes.merged);
  for (const std::int64_t axis : axes.fixed) count = count * x.dim(axis);
  return emit("trunc_divide", {sum(x, axes), x.builder().integer(count)});
}

/// Squares and exponentials may not fit 16 bits, even if the result does.
Term widened(const Term& x) { return is_floating(x.dtype()) ? cast(x, DType::f32) : x; }

Term squares(const Term& x, const Axes& axes) { return sum(widened(x) * widened(x), axes); }

Term l2_norm(const Term& x, const Axes& axes) {
  if (!is_floating(x.dtype())) unsupported("the norm of integers");
  return emit("sqrt", {squares(x, axes)});
}

Term log_sum_exp(const Term& x, const Axes& axes) {
  const Term wide = cast(x, DType::f32);
  const Term greatest = extreme<ops::Amax, 1>(wide, axes);
  const Term shift = where(emit("lt", {emit("abs", {greatest}), infinity}), greatest, 0);
  return emit("log", {sum(emit("exp", {wide - shift}), axes)}) + shift;
}

Term reduced_dynamically(const Node& node, Reduce reduce) {
  const Term x = node[0];
  const Term goes = named_axes(node[1], x.rank());
  const Term shape = node.builder.sizes(x.shape());
  const Axes axes{{}, sizes_in(where(goes, 1, shape)), sizes_in(where(goes, shape, 1))};
  const Term result = cast(reduce(x, axes), x.dtype());
  return node.flag("keepdims", true) ? result : without_axes(result, x.shape(), node[1]);
}

Term reduced(const Node& node, Reduce reduce) {
  if (!node.is_static(1)) return reduced_dynamically(node, reduce);
  const Term x = node[0];
  Integers axes = node.axes(1, x.rank());
  if (axes.empty() && !node.flag("noop_with_empty_axes")) axes = axes_from(0, x.rank());
  const Term result = cast(reduce(x, {axes}), x.dtype());
  if (node.flag("keepdims", true)) return result;
  Dims kept;
  for (std::int64_t axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) kept.push_back(x.dim(axis));
  }
  return reshape(result, kept);
}

template <class T>
Term place_of(const Node& node) {
  const std::int64_t axis = node[0].axis(node.integer("axis", 0));
  const bool last = node.flag("select_last_index");
  const Term index =
      emit_all(2, T{axis, node.flag("keepdims", true)}, {last ? flip(node[0], axis) : node[0]})[1];
  return last ? node.builder.integer(node[0].dim(axis) - 1, false) - index : index;
}

template <class T, int identity>
Term running(const Node& node) {
  const bool is_fixed = node.is_static(1);
  const std::int64_t axis = is_fixed ? node[0].axis(node.only_integer(1)) : 1;
  Term x = is_fixed ? node[0] : around_axis(node[0], node[1]);
  if (node.flag("reverse")) x = flip(x, axis);
  if (node.flag("exclusive")) {
    Dims pad(2 * (x.rank() - axis), 0);
    pad[pad.size() - 2] = 1;
    x = narrow(emit(ops::Pad{pad, "constant", identity}, {x}), axis, 0, x.dim(axis));
  }
  x = cast(emit(T{axis}, {x}), x.dtype());
  return reshape(node.flag("reverse") ? flip(x, axis) : x, node[0].shape());
}

/// Before opset 13, these ops work on all axes from `axis` on, merged into one.
Term on_rows(const Node& node, Term (*work)(const Term&, std::int64_t axis)) {
  const Term x = node[0];
  const std::int64_t axis = x.axis(node.integer("axis", node.opset < 13 ? 1 : -1));
  if (node.opset >= 13) return work(x, axis);
  Dims merged = x.shape();
  merged[axis] = product(merged, axis);
  merged.resize(axis + 1);
  return reshape(work(reshape(x, merged), axis), x.shape());
}

Term softmax(const Term& x, std::int64_t axis) { return emit(ops::Softmax{axis}, {x}); }

Term hardmax(const Term& x, std::int64_t axis) {
  const Term places = along(x.builder().range(0, x.dim(axis)), axis, x.rank());
  return cast(emit("eq", {places, emit(ops::Argmax{axis, true}, {x})}), x.dtype());
}

}  // namespace

void add_reduction_ops(Translations& all) {
  for (const auto& [name, reduce] : std::initializer_list<std::pair<const char*, Reduce>>{
           {"ReduceSum", sum},
           {"ReduceMean", mean},
           {"ReduceProd", over<ops::Prod>},
           {"ReduceMax", extreme<ops::Amax, 1>},
           {"ReduceMin", extreme<ops::Amin, -1>},
           {"ReduceSumSquare", squares},
           {"ReduceLogSumExp", log_sum_exp},
           {"ReduceL1",
            [](const Term& x, const Axes& axes) { return sum(emit("abs", {x}), axes); }},
           {"ReduceL2", l2_norm},
           {"ReduceLogSum", [](const Term& x, const Axes& axes) {
              return emit("log", {sum(widened(x), axes)});
            }}}) {
    all[name] = [own = reduce](const Node& n) { return reduced(n, own); };
  }
  all["ArgMax"] = place_of<ops::Max>;
  all["ArgMin"] = place_of<ops::Min>;
  all["CumSum"] = running<ops::Cumsum, 0>;
  all["CumProd"] = running<ops::Cumprod, 1>;
  all["TopK"] = [](const Node& n) {
    const Dims k = n.moved("k", 1);
    if (k.size() != 1) fail(Code::shape, "k must be one value");
    return emit_all(2, ops::Topk{k[0], n.integer("axis", -1), n.flag("largest", true)}, {n[0]});
  };
  all["Softmax"] = [](const Node& n) { return on_rows(n, softmax); };
  all["LogSoftmax"] = [](const Node& n) { return on_rows(n, log_softmax); };
  all["Hardmax"] = [](const Node& n) { return on_rows(n, hardmax); };
}

}  // namespace runner::onnx
