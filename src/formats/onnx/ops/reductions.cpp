// Reductions, scans, softmax and top-k.
#include <algorithm>

#include "runner/ops.h"
#include "src/formats/onnx/node.h"

namespace runner::onnx {
namespace {

/// Reduces over the axes, and keeps them.
using Reduce = Term (*)(const Term&, const Integers&);

template <class T>
Term over(const Term& x, const Integers& axes) {
  return axes.empty() ? x : emit(T{axes, true}, {x});
}

Term sum(const Term& x, const Integers& axes) { return over<ops::Sum>(x, axes); }

/// Over no elements, ONNX gives the value that every other beats.
template <class T, int sign>
Term extreme(const Term& x, const Integers& axes) {
  if (std::ranges::none_of(axes, [&](std::int64_t axis) { return x.dim(axis) == 0; }))
    return over<T>(x, axes);
  if (!is_floating(x.dtype())) unsupported("an empty axis of integers");
  return x.builder().full(sum(x, axes).shape(), -sign * infinity, x.dtype());
}

Term mean(const Term& x, const Integers& axes) {
  if (is_floating(x.dtype())) return over<ops::Mean>(x, axes);
  Dim count = 1;
  for (const std::int64_t axis : axes) count = count * x.dim(axis);
  return emit("trunc_divide", {sum(x, axes), x.builder().integer(count)});
}

/// Squares and exponentials may not fit 16 bits, even if the result does.
Term widened(const Term& x) { return is_floating(x.dtype()) ? cast(x, DType::f32) : x; }

Term squares(const Term& x, const Integers& axes) { return sum(widened(x) * widened(x), axes); }

Term l2_norm(const Term& x, const Integers& axes) {
  if (!is_floating(x.dtype())) unsupported("the norm of integers");
  return emit("sqrt", {squares(x, axes)});
}

Term log_sum_exp(const Term& x, const Integers& axes) {
  const Term wide = cast(x, DType::f32);
  const Term greatest = extreme<ops::Amax, 1>(wide, axes);
  const Term shift = where(emit("lt", {emit("abs", {greatest}), infinity}), greatest, 0);
  return emit("log", {sum(emit("exp", {wide - shift}), axes)}) + shift;
}

Term reduced(const Node& node, Reduce reduce) {
  const Term x = node[0];
  Integers axes = node.axes(1, x.rank());
  if (axes.empty() && !node.flag("noop_with_empty_axes")) axes = axes_from(0, x.rank());
  const Term result = cast(reduce(x, axes), x.dtype());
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

Term running_sums(const Node& node) {
  const std::int64_t axis = node[0].axis(node.only_integer(1));
  Term x = node.flag("reverse") ? flip(node[0], axis) : node[0];
  if (node.flag("exclusive")) {
    Dims pad(2 * (x.rank() - axis), 0);
    pad[pad.size() - 2] = 1;
    x = narrow(emit(ops::Pad{pad}, {x}), axis, 0, x.dim(axis));
  }
  x = cast(emit(ops::Cumsum{axis}, {x}), x.dtype());
  return node.flag("reverse") ? flip(x, axis) : x;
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

Term log_softmax(const Term& x, std::int64_t axis) {
  const Term shifted = widened(x) - over<ops::Amax>(widened(x), {axis});
  return cast(shifted - emit("log", {sum(emit("exp", {shifted}), {axis})}), x.dtype());
}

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
            [](const Term& x, const Integers& axes) { return sum(emit("abs", {x}), axes); }},
           {"ReduceL2", l2_norm},
           {"ReduceLogSum", [](const Term& x, const Integers& axes) {
              return emit("log", {sum(widened(x), axes)});
            }}}) {
    all[name] = [own = reduce](const Node& n) { return reduced(n, own); };
  }
  all["ArgMax"] = place_of<ops::Max>;
  all["ArgMin"] = place_of<ops::Min>;
  all["CumSum"] = running_sums;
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
