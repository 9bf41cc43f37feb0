#include <algorithm>

#include "src/base/loop.h"
#include "src/core/sizes.h"
#include "src/ops/rules.h"

namespace runner {
namespace {

using MaybeView = std::optional<View>;

std::size_t resolve(std::int64_t dim, std::size_t rank) {
  return dim < 0 ? rank + dim : static_cast<std::size_t>(dim);
}

Dim clamp_bound(const Dim& bound, const Dim& size) {
  if (surely_negative(bound)) return max(size + bound, 0);
  return min(max(from_start(bound, size), 0), size);
}

Types infer_reshape(const Inference& node) {
  Dims shape = node.params<ops::Reshape>().shape;
  const auto refuse = [&](std::string_view why) {
    node.refuse(Code::shape, 0, text("it cannot be reshaped to {}: {}", shape, why));
  };
  if (std::count(shape.begin(), shape.end(), -1) > 1) refuse("only one size may be -1");

  // Cancelling equal sizes first keeps the expressions small, and -1 defined for an empty batch.
  Dims unmatched = node.input(0).shape;
  Dim known = 1;
  Dim* open = nullptr;
  for (Dim& size : shape) {
    const auto match = std::find(unmatched.begin(), unmatched.end(), size);
    if (size == -1) {
      open = &size;
    } else if (surely_negative(size)) {
      refuse("a size is negative");
    } else if (match != unmatched.end()) {
      unmatched.erase(match);
    } else {
      known = known * size;
    }
  }
  if (open != nullptr) {
    if (known == 0) refuse("-1 could stand for any size");
    *open = product(unmatched) / known;
  }
  if (surely_differ(product(shape), product(node.input(0).shape))) {
    if (open != nullptr) *open = -1;
    refuse("the numbers of elements differ");
  }
  return {{node.input(0).dtype, std::move(shape)}};
}

/// Each run of input axes that is contiguous in itself must split into whole output axes.
MaybeView view_reshape(const Op&, const TensorDesc& input, std::size_t, const Shape& shape) {
  View view{TensorDesc(input.dtype, shape).strides};
  if (input.is_contiguous()) return view;
  std::size_t out = shape.size();
  for (std::size_t in = input.rank(); in > 0;) {
    if (input.shape[--in] == 1) continue;
    const std::int64_t step = input.strides[in];
    std::int64_t run = input.shape[in];
    while (in > 0 && (input.shape[in - 1] == 1 || input.strides[in - 1] == run * step)) {
      run *= input.shape[--in];
    }
    std::int64_t covered = 1;
    while (covered < run) {
      view.strides[--out] = covered * step;
      covered *= shape[out];
    }
    if (covered != run) return std::nullopt;
  }
  return view;
}

Types infer_slice(const Inference& node) {
  const auto slice = node.params<ops::Slice>();
  if (slice.step < 1) fail(Code::graph, "step must be positive, not {}", slice.step);
  ValueType result = node.input(0);
  Dim& size = result.shape[node.axis(0, slice.dim)];
  const Dim end = slice.end ? clamp_bound(*slice.end, size) : size;
  // A start beyond the size needs no clamping here, and leaving it out keeps the expression small.
  const bool plain_start = slice.start.is_static() && slice.start.value() >= 0;
  const Dim length = max(end - (plain_start ? slice.start : clamp_bound(slice.start, size)), 0);
  size = slice.step == 1 ? length : (length - 1) / slice.step + 1;
  return {std::move(result)};
}

MaybeView view_slice(const Op& op, const TensorDesc& input, std::size_t, const Shape& shape) {
  const auto slice = op.as<ops::Slice>();
  const std::size_t axis = resolve(slice.dim, input.rank());
  View view{input.strides,
            clamp_bound(slice.start, input.shape[axis]).value() * input.strides[axis]};
  if (shape[axis] > 1) view.strides[axis] *= slice.step;
  return view;
}

void require_range(const Inference& node, std::size_t axis, const Dim& start, const Dim& length) {
  const Dim& size = node.input(0).shape[axis];
  const Dim first = from_start(start, size);
  if (surely_negative(first) || surely_negative(length) || surely_negative(size - first - length)) {
    node.refuse(Code::shape, 0,
                text("{} entries from {} on do not fit in axis {}", length, start, axis));
  }
}

Types infer_narrow(const Inference& node) {
  const auto narrow = node.params<ops::Narrow>();
  const std::size_t axis = node.axis(0, narrow.dim);
  require_range(node, axis, narrow.start, narrow.length);
  ValueType result = node.input(0);
  result.shape[axis] = narrow.length;
  return {std::move(result)};
}

MaybeView view_narrow(const Op& op, const TensorDesc& input, std::size_t, const Shape&) {
  const auto narrow = op.as<ops::Narrow>();
  const std::size_t axis = resolve(narrow.dim, input.rank());
  return View{input.strides,
              from_start(narrow.start, input.shape[axis]).value() * input.strides[axis]};
}

Types infer_select(const Inference& node) {
  const auto select = node.params<ops::Select>();
  const std::size_t axis = node.axis(0, select.dim);
  require_range(node, axis, select.index, 1);
  ValueType result = node.input(0);
  result.shape.erase(result.shape.begin() + static_cast<std::ptrdiff_t>(axis));
  return {std::move(result)};
}

MaybeView view_select(const Op& op, const TensorDesc& input, std::size_t, const Shape&) {
  const auto select = op.as<ops::Select>();
  const std::size_t axis = resolve(select.dim, input.rank());
  View view{{}, from_start(select.index, input.shape[axis]).value() * input.strides[axis]};
  for (std::size_t i = 0; i < input.rank(); ++i) {
    if (i != axis) view.strides.push_back(input.strides[i]);
  }
  return view;
}

Types infer_split(const Inference& node) {
  const auto split = node.params<ops::Split>();
  const std::size_t axis = node.axis(0, split.dim);
  Types parts;
  Dim total;
  for (const Dim& size : split.sizes) {
    parts.push_back(node.input(0));
    parts.back().shape[axis] = size;
    total = total + size;
  }
  node.require_size(0, split.dim, total, "the sum of the parts' sizes");
  return parts;
}

MaybeView view_split(const Op& op, const TensorDesc& input, std::size_t output, const Shape&) {
  const auto split = op.as<ops::Split>();
  std::int64_t start = 0;
  for (std::size_t i = 0; i < output; ++i) start += split.sizes[i].value();
  return View{input.strides, start * input.strides[resolve(split.dim, input.rank())]};
}

Types infer_transpose(const Inference& node) {
  const auto transpose = node.params<ops::Transpose>();
  ValueType result = node.input(0);
  std::swap(result.shape[node.axis(0, transpose.dim0)], result.shape[node.axis(0, transpose.dim1)]);
  return {std::move(result)};
}

MaybeView view_transpose(const Op& op, const TensorDesc& input, std::size_t, const Shape&) {
  const auto transpose = op.as<ops::Transpose>();
  View view{input.strides};
  std::swap(view.strides[resolve(transpose.dim0, input.rank())],
            view.strides[resolve(transpose.dim1, input.rank())]);
  return view;
}

Types infer_permute(const Inference& node) {
  const auto dims = node.params<ops::Permute>().dims;
  node.require_rank(0, dims.size());
  ValueType result{node.input(0).dtype};
  std::vector<bool> used(dims.size());
  for (const std::int64_t dim : dims) {
    const std::size_t axis = node.axis(0, dim);
    if (used[axis]) node.refuse(Code::shape, 0, text("dims [{}] repeats an axis", join(dims)));
    used[axis] = true;
    result.shape.push_back(node.input(0).shape[axis]);
  }
  return {std::move(result)};
}

MaybeView view_permute(const Op& op, const TensorDesc& input, std::size_t, const Shape&) {
  View view;
  for (const std::int64_t dim : op.as<ops::Permute>().dims) {
    view.strides.push_back(input.strides[resolve(dim, input.rank())]);
  }
  return view;
}

Types infer_unsqueeze(const Inference& node) {
  const std::int64_t dim = node.params<ops::Unsqueeze>().dim;
  ValueType result = node.input(0);
  const auto rank = static_cast<std::int64_t>(result.shape.size()) + 1;
  if (dim < -rank || dim >= rank) node.refuse(Code::shape, 0, text("no axis can go at {}", dim));
  result.shape.insert(result.shape.begin() + (dim < 0 ? dim + rank : dim), 1);
  return {std::move(result)};
}

Types infer_expand(const Inference& node) {
  Dims shape = node.params<ops::Expand>().size;
  const Dims& input = node.input(0).shape;
  if (shape.size() < input.size())
    node.refuse(Code::shape, 0, text("it cannot be expanded to {}", shape));
  for (std::size_t axis = 0; axis < input.size(); ++axis) {
    Dim& size = shape[shape.size() - input.size() + axis];
    if (size == -1) size = input[axis];
    if (surely_differ(input[axis], 1))
      node.require_size(0, static_cast<std::int64_t>(axis), size, "or 1, to be expanded");
  }
  return {{node.input(0).dtype, std::move(shape)}};
}

MaybeView view_expand(const Op&, const TensorDesc& input, std::size_t, const Shape& shape) {
  View view;
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    view.strides.push_back(broadcast_stride(input, axis, shape.size()));
  return view;
}

Types infer_contiguous(const Inference& node) { return {node.input(0)}; }

MaybeView view_contiguous(const Op&, const TensorDesc& input, std::size_t, const Shape&) {
  return input.is_contiguous() ? MaybeView(View{input.strides}) : std::nullopt;
}

template <class T>
OpDef view_op(const decltype(OpDef::infer)& infer, const decltype(OpDef::view)& view,
              const char* summary) {
  return define_op<T>({.inputs = {"input"}, .summary = summary, .infer = infer, .view = view});
}

}  // namespace

void add_view_ops(OpDefs& defs) {
  defs.add(view_op<ops::Reshape>(infer_reshape, view_reshape,
                                 "A view with another `shape`, in which one size may be −1."),
           {.role = Role::alias, .sensitivity = Sensitivity::inherited});
  defs.add(
      view_op<ops::Slice>(infer_slice, view_slice,
                          "A view of `start:end:step` along `dim`. Bounds count from the end if "
                          "negative, and are clamped. The step is positive."),
      {.role = Role::copy, .sensitivity = Sensitivity::inherited});
  defs.add(
      view_op<ops::Narrow>(infer_narrow, view_narrow,
                           "A view of a range along `dim`. One that does not fit is an error."),
      {.role = Role::copy, .sensitivity = Sensitivity::inherited});
  defs.add(view_op<ops::Select>(infer_select, view_select,
                                "A view of one `index` along `dim`, without that axis."),
           {.role = Role::copy, .sensitivity = Sensitivity::inherited});
  defs.add(
      view_op<ops::Split>(infer_split, view_split, "One view for each of `sizes`, along `dim`."),
      {.role = Role::copy, .sensitivity = Sensitivity::inherited});
  defs.add(
      view_op<ops::Transpose>(infer_transpose, view_transpose, "A view with two axes swapped."),
      {.role = Role::alias, .sensitivity = Sensitivity::inherited});
  defs.add(view_op<ops::Permute>(infer_permute, view_permute,
                                 "A view with its axes in the order of `dims`."),
           {.role = Role::alias, .sensitivity = Sensitivity::inherited});
  defs.add(
      view_op<ops::Unsqueeze>(infer_unsqueeze, view_reshape, "A view with a new axis of size 1."),
      {.role = Role::alias, .sensitivity = Sensitivity::inherited});
  defs.add(
      view_op<ops::Expand>(infer_expand, view_expand,
                           "A view that repeats axes of size 1. In `size`, −1 keeps the input's."),
      {.role = Role::alias, .sensitivity = Sensitivity::inherited});
  defs.add(view_op<ops::Contiguous>(infer_contiguous, view_contiguous,
                                    "The input if it is contiguous, and otherwise a copy that is."),
           {.role = Role::alias, .sensitivity = Sensitivity::inherited});
}

}  // namespace runner
