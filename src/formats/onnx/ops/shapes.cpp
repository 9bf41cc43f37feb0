// Constants, shapes, views and the ops that only move elements.
#include <algorithm>
#include <array>
#include <cmath>

#include "runner/ops.h"
#include "src/core/dim_broadcast.h"
#include "src/core/layout.h"
#include "src/formats/onnx/ops/dynamic.h"

namespace runner::onnx {
namespace {

/// Exporters write the greatest or least integer of some type for a bound that is left open.
constexpr std::int64_t open_bound = INT32_MAX;

Term from_values(const Node& node, const Tensor& tensor) {
  return node.builder.constant({tensor.desc(), bytes_of(tensor)});
}

Term from_attribute(const Node& node) {
  const auto& tensor = node.attribute("value").tensor;
  if (!tensor) fail(Code::graph, "its attribute 'value' must be a tensor");
  return node.builder.constant(node.weights.read(*tensor));
}

Term constant(const Node& node) {
  if (node.has("value")) return from_attribute(node);
  for (const std::string name : {"value_float", "value_floats", "value_int", "value_ints"}) {
    if (!node.has(name)) continue;
    const auto make = [&](const auto& values) {
      return from_values(
          node, Tensor::from(name.ends_with('s') ? Shape{std::ssize(values)} : Shape{}, values));
    };
    const AttributeProto& given = node.attribute(name);
    return name.starts_with("value_int") ? make(given.integers) : make(given.floats);
  }
  unsupported("a constant of this kind");
}

Term shape_of(const Node& node) {
  const Dims all = node[0].shape();
  const auto bound = [&](const char* name, std::int64_t otherwise) {
    const std::int64_t given = node.integer(name, otherwise);
    return std::clamp<std::int64_t>(given < 0 ? given + std::ssize(all) : given, 0,
                                    std::ssize(all));
  };
  const std::int64_t start = bound("start", 0);
  return node.builder.sizes(
      {all.begin() + start, all.begin() + std::max(start, bound("end", max_rank))});
}

/// Whether `wanted` equals the size `own` wherever that is positive, at values from 1 to a million.
bool seems_equal(const Dim& wanted, const Dim& own) {
  if (wanted.is_static() || wanted.names() != own.names()) return false;
  using enum Condition::Relation;
  for (std::int64_t value = 1; value < 1 << 20; value += 1 + value / 16) {
    DimValues values;
    for (const std::string& name : own.names())
      values.emplace(name, value + 3 * std::ssize(values) % 7);
    if (Condition(own, gt, 0).holds(values) && !Condition(own, eq, wanted).holds(values))
      return false;
  }
  return true;
}

Term reshaped(const Node& node) {
  Dims shape = node.is_known(1) ? node.dims(1) : dynamic_shape(node);
  for (std::int64_t axis = 0; axis < std::ssize(shape) && !node.flag("allowzero"); ++axis) {
    if (shape[axis] == 0) shape[axis] = node[0].dim(axis);
  }
  // An exporter may spell a size in another way than our shape rules. The -1 beside it would then
  // be a quotient that does not cancel, and grow with each layer.
  const Dims own = node[0].shape();
  for (Dim& size : shape) {
    if (std::ranges::count(shape, -1) == 0 || std::ranges::count(own, size) > 0) continue;
    const auto same =
        std::ranges::find_if(own, [&](const Dim& other) { return seems_equal(size, other); });
    if (same == own.end()) continue;
    node.builder.require({size, Condition::Relation::eq, *same},
                         "its shape must keep an axis of its input");
    size = *same;
  }
  return reshape(node[0], shape);
}

Term flatten(const Node& node) {
  const std::int64_t given = node.integer("axis", 1);
  const std::int64_t axis = given == node[0].rank() ? given : node[0].axis(given);
  const Dims shape = node[0].shape();
  return reshape(node[0], {product(shape, 0, axis), product(shape, axis)});
}

Term squeeze(const Node& node) {
  if (!node.is_static(1)) return without_axes(node[0], node[0].shape(), node[1]);
  const Dims shape = node[0].shape();
  const Integers axes = node.axes(1, std::ssize(shape));
  Dims kept;
  for (std::int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    const Dim& size = shape[axis];
    const bool goes = axes.empty() ? size == 1 : std::ranges::count(axes, axis) > 0;
    if (goes && size.is_static() && size != 1)
      fail(Code::shape, "axis {} of {} is not 1", axis, shape);
    if (!goes) kept.push_back(size);
    if (size.is_static() || (!goes && !axes.empty())) continue;
    using enum Condition::Relation;
    node.builder.require({size, goes ? eq : ne, 1},
                         goes ? text("axis {} must have size 1", axis)
                              : text("it would drop axis {} at size 1", axis));
  }
  return reshape(node[0], kept);
}

Term unsqueezed(const Node& node) {
  if (!node.is_static(1)) return dynamic_unsqueeze(node);
  Term x = node[0];
  Integers axes = node.axes(1, x.rank() + std::ssize(node.moved("axes", 1)));
  std::ranges::sort(axes);
  for (const std::int64_t axis : axes) x = unsqueeze(x, axis);
  return x;
}

Term transposed(const Node& node) {
  Integers reversed = axes_from(0, node[0].rank());
  std::ranges::reverse(reversed);
  return permute(node[0], node.has("perm") ? node.attribute("perm").integers : reversed);
}

Term expanded(const Node& node) {
  const Dims own = node[0].shape();
  Dims shape = node.dims(1);
  if (shape.size() < own.size()) shape.insert(shape.begin(), own.size() - shape.size(), 1);
  for (std::size_t i = 1; i <= own.size(); ++i) {
    Dim& size = shape[shape.size() - i];
    const Dim& given = own[own.size() - i];
    if (given == 1 || given == size) continue;
    if (size == 1) {
      size = given;
    } else if (!size.is_static()) {
      size = broadcast_dims(given, size);
    }
  }
  return expand(node[0], shape);
}

Term tile(const Node& node) {
  Term x = node[0];
  const Dims repeats = node.dims(1);
  if (std::ssize(repeats) != x.rank()) fail(Code::shape, "it needs a count for each axis");
  for (std::int64_t axis = 0; axis < x.rank(); ++axis) {
    if (repeats[axis] == 1) continue;
    Dims spread = x.shape();
    Dims joined = spread;
    spread.insert(spread.begin() + axis, repeats[axis]);
    joined[axis] = joined[axis] * repeats[axis];
    x = reshape(expand(unsqueeze(x, axis), spread), joined);
  }
  return x;
}

Terms split(const Node& node) {
  const std::int64_t axis = node[0].axis(node.integer("axis", 0));
  const Dim size = node[0].dim(axis);
  const std::size_t count = node.proto.outputs.size();
  Dims sizes = node.moved("split", 1);
  if (sizes.empty() && count > 0) {
    sizes.assign(count, (size + count - 1) / count);
    sizes.back() = size - sizes[0] * (count - 1);
  }
  return emit_all(count, ops::Split{sizes, axis}, {node[0]});
}

Term slice_axis(const Term& x, std::int64_t axis, const Dim& start, const Dim& end,
                std::int64_t step) {
  const Dim size = x.dim(axis);
  const auto is_open = [](const Dim& bound, int sign) {
    return bound.is_static() &&
           (sign > 0 ? bound.value() >= open_bound : bound.value() <= -open_bound);
  };
  if (step > 0) {
    const Dim first = is_open(start, -1) ? 0 : is_open(start, 1) ? size : start;
    const bool to_end = is_open(end, 1) || end == size;
    if (first == 0 && to_end && step == 1) return x;
    // Clamping would make the size another expression than the same one from another branch.
    if (first == 0 && step == 1 && end == -1 && !size.is_static())
      return narrow(x, axis, 0, size - 1);
    return emit(ops::Slice{axis, first,
                           to_end             ? std::optional<Dim>()
                           : is_open(end, -1) ? Dim(0)
                                              : end,
                           step},
                {x});
  }
  const auto place = [&](const Dim& bound, const Dim& least) {
    const Dim counted = is_open(bound, 1)    ? size
                        : is_open(bound, -1) ? least
                                             : from_start(bound, size);
    return min(max(counted, least), size - 1);
  };
  return emit(ops::IndexSelect{axis},
              {x, x.builder().range(place(start, 0), place(end, -1), step)});
}

Term slice(const Node& node) {
  if (!node.is_known(1) || !node.is_known(2) || !node.is_static(3) || !node.is_static(4))
    return dynamic_slice(node);
  Term x = node[0];
  const Dims starts = node.moved("starts", 1);
  const Dims ends = node.moved("ends", 2);
  Integers axes = node.axes(3, x.rank());
  if (axes.empty()) axes = axes_from(0, std::ssize(starts));
  const Integers steps = node.optional(4) ? node.integers(4) : Integers(axes.size(), 1);
  if (starts.size() != axes.size() || ends.size() != axes.size() || steps.size() != axes.size())
    fail(Code::shape, "its starts, ends, axes and steps differ in number");
  for (std::size_t i = 0; i < axes.size(); ++i)
    x = slice_axis(x, axes[i], starts[i], ends[i], std::clamp(steps[i], -open_bound, open_bound));
  return x;
}

/// For the axes that the node names if those are constant, and otherwise for all.
Dims pads_of(const Node& node) {
  if (node.is_known(1) && node.is_static(3)) return node.moved("pads", 1);
  Term pads = node[1];
  if (!node.is_static(3)) {
    const Term none = node.builder.full({node[0].rank()}, 0, DType::i64);
    const Term sides = reshape(pads, {2, length_of(node[3])});
    pads = concat(0, {by_axis(node[3], select(sides, 0, 0), none),
                      by_axis(node[3], select(sides, 0, 1), none)});
  }
  Dims added = sizes_in(emit("relu", {pads}));
  const Dims cut = sizes_in(emit("relu", {0 - pads}));
  const auto parts = node.builder.known_parts(pads);
  for (std::size_t i = 0; i < added.size(); ++i) added[i] = parts[i].value_or(added[i] - cut[i]);
  return added;
}

Term pad(const Node& node) {
  const Term x = node[0];
  const Dims given = pads_of(node);
  Integers axes = node.is_static(3) ? node.axes(3, x.rank()) : Integers();
  if (axes.empty()) axes = axes_from(0, x.rank());
  if (given.size() != 2 * axes.size()) fail(Code::shape, "it needs two sizes for each axis");
  ops::Pad op{Dims(2 * x.rank(), 0)};
  for (std::size_t i = 0; i < given.size(); ++i)
    op.pad[2 * (x.rank() - 1 - axes[i % axes.size()]) + i / axes.size()] = given[i];
  while (!op.pad.empty() && op.pad.back() == 0 && op.pad[op.pad.size() - 2] == 0)
    op.pad.resize(op.pad.size() - 2);
  if (op.pad.empty()) return x;
  const std::string mode = node.word("mode", {"constant", "reflect", "edge", "wrap"});
  op.mode = mode == "edge" ? "replicate" : mode == "wrap" ? "circular" : mode;
  if (mode != "constant") return emit(op, {x});
  const Term value = node.optional(2);
  const bool is_real = value && value.known() != nullptr && value.known()->is_static() &&
                       value.known()->elements.size() == 1 && std::abs(node.reals(2)[0]) < 0x1p53;
  if (!value || is_real) {
    op.value = is_real ? node.reals(2)[0] : node.real("value", 0);
    return emit(op, {x});
  }
  return where(emit(op, {node.builder.full(x.shape(), 1, DType::boolean)}), emit(op, {x}),
               reshape(value, {}));
}

Term range(const Node& node) {
  const DType dtype = node[0].dtype();
  const auto only = [&](std::size_t input) {
    return node.builder.known_parts(scalar(node[input]))[0];
  };
  const auto [start, end, step] = std::array{only(0), only(1), only(2)};
  if (start && end && step && step->is_static())
    return node.builder.range(*start, *end, step->value(), dtype);
  if (!node.is_static(0) || !node.is_static(1) || !node.is_static(2)) return dynamic_range(node);
  const double first = node.reals(0)[0];
  const double delta = node.reals(2)[0];
  const double count = std::ceil((node.reals(1)[0] - first) / delta);
  if (!(std::abs(count) < open_bound)) fail(Code::shape, "it would have {} values", count);
  return cast(
      node.builder.range(0, static_cast<std::int64_t>(count), 1, DType::f32) * delta + first,
      dtype);
}

/// Each element's column less its row.
Term diagonals(const Term& x) {
  return unsqueeze(x.builder().range(0, x.dim(-1)), 0) -
         unsqueeze(x.builder().range(0, x.dim(-2)), 1);
}

Term triangle(const Node& node) {
  const Arg offset = node.optional(1) ? Arg(reshape(node[1], {})) : Arg(0);
  const Term kept = emit(node.flag("upper", true) ? "ge" : "le", {diagonals(node[0]), offset});
  return where(kept, node[0], node.builder.full({}, 0, node[0].dtype()));
}

Term depth_to_space(const Node& node) {
  const Term x = node[0];
  const Dim block = node.integer("blocksize");
  const Dim channels = x.dim(1) / (block * block);
  const bool depth_first = node.word("mode", {"DCR", "CRD"}) == "DCR";
  const Term parts =
      depth_first ? permute(reshape(x, {x.dim(0), block, block, channels, x.dim(2), x.dim(3)}),
                            {0, 3, 4, 1, 5, 2})
                  : permute(reshape(x, {x.dim(0), channels, block, block, x.dim(2), x.dim(3)}),
                            {0, 1, 4, 2, 5, 3});
  return reshape(parts, {x.dim(0), channels, x.dim(2) * block, x.dim(3) * block});
}

Term space_to_depth(const Node& node) {
  const Term x = node[0];
  const Dim block = node.integer("blocksize");
  const Dim height = x.dim(2) / block;
  const Dim width = x.dim(3) / block;
  const Term parts = reshape(x, {x.dim(0), x.dim(1), height, block, width, block});
  return reshape(permute(parts, {0, 3, 5, 1, 2, 4}),
                 {x.dim(0), x.dim(1) * block * block, height, width});
}

}  // namespace

void add_shape_ops(Translations& all) {
  all["Constant"] = constant;
  all["ConstantOfShape"] = [](const Node& n) {
    const Term value =
        n.has("value") ? from_attribute(n) : from_values(n, Tensor::from<float>({}, {0}));
    return expand(reshape(value, {}), n.dims(0));
  };
  all["Shape"] = shape_of;
  all["Size"] = [](const Node& n) { return n.builder.integer(product(n[0].shape())); };
  all["Reshape"] = reshaped;
  all["Flatten"] = flatten;
  all["Squeeze"] = squeeze;
  all["Unsqueeze"] = unsqueezed;
  all["Transpose"] = transposed;
  all["Expand"] = expanded;
  all["Tile"] = tile;
  all["Concat"] = [](const Node& n) { return concat(n.integer("axis"), n.inputs); };
  all["Split"] = split;
  all["Slice"] = slice;
  all["Pad"] = pad;
  all["Range"] = range;
  all["Trilu"] = triangle;
  all["EyeLike"] = [](const Node& n) {
    const Term ones = emit("eq", {diagonals(n[0]), n.integer("k", 0)});
    return cast(ones, n.has("dtype") ? dtype_from(n.integer("dtype")) : n[0].dtype());
  };
  all["DepthToSpace"] = depth_to_space;
  all["SpaceToDepth"] = space_to_depth;
}

}  // namespace runner::onnx
