// Pooling. What our pools do not take is gathered and reduced along one axis after the other.
#include <utility>

#include "runner/ops.h"
#include "src/formats/onnx/ops/window.h"

namespace runner::onnx {
namespace {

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
    if (axes < 3) own_padding = even_padding();
    for (std::size_t axis = 0; axis < axes && own_padding; ++axis) {
      if ((*own_padding)[axis] > taps[axis].value() / 2) own_padding.reset();
    }
  }

  /// The windows of a padded tensor along one spatial axis, with their taps as the axis after it.
  [[nodiscard]] Term unfolded(const Term& x, std::int64_t axis) const {
    return take(x, axis + 2, places(x.builder(), axis, x.dim(axis + 2)));
  }

  template <class Reduction>
  [[nodiscard]] Term reduced(Term x) const {
    for (auto axis = static_cast<std::int64_t>(axes); axis-- > 0;)
      x = emit(Reduction{Integers{axis + 3}}, {unfolded(x, axis)});
    return x;
  }

  bool rounds_up;
  Dims needed;
  std::optional<Integers> own_padding;
};

/// Each element's index in the whole tensor.
Term flat_indices(const Node& node) {
  const Term x = node[0];
  Integers order = axes_from(0, x.rank());
  if (node.flag("storage_order")) std::reverse(order.begin() + 2, order.end());
  const Dims stored = permute(x, order).shape();
  return permute(reshape(node.builder.range(0, product(stored)), stored), order);
}

Terms max_pool_with_indices(const Node& node, const Pooling& pool, Term x) {
  Term indices = padded(flat_indices(node), pool.before, pool.needed);
  x = padded(x, pool.before, pool.needed, -infinity);
  for (auto axis = static_cast<std::int64_t>(pool.axes); axis-- > 0;) {
    const Terms best = emit_all(2, ops::Max{axis + 3, true}, {pool.unfolded(x, axis)});
    x = select(best[0], axis + 3, 0);
    indices =
        select(emit(ops::Gather{axis + 3}, {pool.unfolded(indices, axis), best[1]}), axis + 3, 0);
  }
  return {cast(x, node[0].dtype()), indices};
}

Terms max_pool(const Node& node) {
  const Pooling pool(node);
  const DType dtype = node[0].dtype();
  Term x = is_floating(dtype) ? node[0] : cast(node[0], DType::f32);
  if (node.wants(1)) return max_pool_with_indices(node, pool, x);
  if (!pool.own_padding) x = padded(x, pool.before, pool.needed, -infinity);
  if (pool.axes == 3) return {cast(pool.reduced<ops::Amax>(x), dtype)};
  const ops::MaxPool2d op{for_image(pool.taps, 1),
                          for_image(Dims(pool.strides.begin(), pool.strides.end()), 1),
                          for_image(pool.own_padding.value_or(Integers{0}), 0),
                          for_image(pool.dilations, 1), pool.own_padding && pool.rounds_up};
  return {cast(like_input(node, emit(op, {as_image(x)})), dtype)};
}

Term average_pool(const Node& node) {
  Pooling pool(node);
  const bool is_plain = pool.axes < 3 && pool.dilations == Integers(pool.axes, 1);
  if (!is_plain) pool.own_padding.reset();
  const bool counts_padding = node.flag("count_include_pad");
  const ops::AvgPool2d op{for_image(pool.taps, 1),
                          for_image(Dims(pool.strides.begin(), pool.strides.end()), 1),
                          for_image(pool.own_padding.value_or(Integers{0}), 0),
                          pool.own_padding && pool.rounds_up, counts_padding};
  const auto average = [&](const Term& x) {
    return is_plain ? like_input(node, emit(op, {as_image(x)})) : pool.reduced<ops::Mean>(x);
  };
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

template <class Sum>
Term lp_norm(const Node& node, const Sum& sum) {
  const std::int64_t p = node.integer("p", 2);
  const Term total = sum(emit("pow", {emit("abs", {cast(node[0], DType::f32)}), p}));
  return cast(emit("pow", {total, 1 / static_cast<double>(p)}), node[0].dtype());
}

Term lp_pool(const Node& node) {
  const Pooling pool(node);
  return lp_norm(node, [&](const Term& x) {
    return pool.reduced<ops::Sum>(padded(x, pool.before, pool.needed));
  });
}

Term global_pool(const Node& node, bool greatest) {
  const Term x = node[0];
  if (x.rank() == 4)
    return emit(greatest ? Op(ops::AdaptiveMaxPool2d{{1}}) : ops::AdaptiveAvgPool2d{{1}}, {x});
  const Integers axes = axes_from(x.axis(2), x.rank());
  return emit(greatest ? Op(ops::Amax{axes, true}) : ops::Mean{axes, true}, {x});
}

Term max_unpool(const Node& node) {
  const Pooling pool(node);
  Dims shape = node[0].shape();
  for (std::size_t axis = 0; axis < pool.axes; ++axis) {
    shape[axis + 2] = (shape[axis + 2] - 1) * pool.strides[axis] + pool.taps[axis] -
                      pool.before[axis] - pool.after[axis];
  }
  const Dims wanted = node.optional(2) ? node.dims(2) : shape;
  // ONNX and ONNX Runtime would count the indices in different shapes.
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    node.builder.require({wanted.at(axis), Condition::Relation::eq, shape[axis]},
                         "an output_shape other than the window's own is not supported");
  }
  const Term zeros = node.builder.full({product(shape)}, 0, node[0].dtype());
  return reshape(emit(ops::Scatter{0}, {zeros, flat(node[1]), flat(node[0])}), shape);
}

}  // namespace

void add_pool_ops(Translations& all) {
  all["MaxPool"] = max_pool;
  all["AveragePool"] = average_pool;
  all["LpPool"] = lp_pool;
  all["MaxUnpool"] = max_unpool;
  all["GlobalMaxPool"] = [](const Node& n) { return global_pool(n, true); };
  all["GlobalAveragePool"] = [](const Node& n) { return global_pool(n, false); };
  all["GlobalLpPool"] = [](const Node& n) {
    return lp_norm(
        n, [](const Term& x) { return emit(ops::Sum{axes_from(x.axis(2), x.rank()), true}, {x}); });
  };
}

}  // namespace runner::onnx
