#include "runner/ops/views.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "ops/reference/reference.h"

namespace runner::test {
namespace {

Array take(const Array& x, Index dim, Index start, Index length, Index step = 1) {
  const Index axis = x.axis(dim);
  Sizes shape = x.shape;
  Sizes strides = dense_strides(shape);
  const Index first = (start < 0 ? start + shape[axis] : start) * strides[axis];
  shape[axis] = length;
  strides[axis] *= step;
  return x.gather(offsets(shape, strides, first), shape);
}

Array permuted(const Array& x, const Sizes& dims) {
  Sizes shape;
  Sizes strides;
  for (const Index dim : dims) {
    shape.push_back(x.shape[x.axis(dim)]);
    strides.push_back(dense_strides(x.shape)[x.axis(dim)]);
  }
  return x.gather(offsets(shape, strides), shape);
}

Results reshape(const ops::Reshape& params, Array x) {
  x.shape.clear();
  for (const Dim& dim : params.shape) x.shape.push_back(dim.value());
  const auto open = std::ranges::find(x.shape, -1);
  if (open != x.shape.end()) *open = x.size() / -count(x.shape);
  return only(std::move(x));
}

Results slice(const ops::Slice& params, const Array& x) {
  const Index size = x.shape[x.axis(params.dim)];
  const auto bound = [&](Index i) { return std::clamp<Index>(i < 0 ? i + size : i, 0, size); };
  const Index start = bound(params.start.value());
  const Index end = std::max(start, params.end ? bound(params.end->value()) : size);
  return only(
      take(x, params.dim, start, (end - start + params.step - 1) / params.step, params.step));
}

Results narrow(const ops::Narrow& params, const Array& x) {
  return only(take(x, params.dim, params.start.value(), params.length.value()));
}

Results select_one(const ops::Select& params, const Array& x) {
  Array y = take(x, params.dim, params.index.value(), 1);
  y.shape.erase(y.shape.begin() + x.axis(params.dim));
  return only(std::move(y));
}

Results split(const ops::Split& params, const Array& x) {
  Results parts;
  Index start = 0;
  for (const Dim& size : params.sizes) {
    parts.push_back(take(x, params.dim, start, size.value()));
    start += size.value();
  }
  return parts;
}

Results transpose(const ops::Transpose& params, const Array& x) {
  Sizes dims(x.rank());
  std::iota(dims.begin(), dims.end(), 0);
  std::swap(dims[x.axis(params.dim0)], dims[x.axis(params.dim1)]);
  return only(permuted(x, dims));
}

Results permute(const ops::Permute& params, const Array& x) {
  return only(permuted(x, params.dims));
}

Results unsqueeze(const ops::Unsqueeze& params, Array x) {
  x.shape.insert(x.shape.begin() + (params.dim < 0 ? params.dim + x.rank() + 1 : params.dim), 1);
  return only(std::move(x));
}

Results expand(const ops::Expand& params, const Array& x) {
  Sizes shape;
  for (const Dim& dim : params.size) shape.push_back(dim == -1 ? 1 : dim.value());
  return only(x.broadcast(broadcast_shape(shape, x.shape)));
}

Results contiguous(const ops::Contiguous& /*params*/, const Array& x) { return only(x); }

template <class Params, class Operand>
References::value_type view(Results (*rule)(const Params&, Operand)) {
  const auto compute = [=](const Op& op, const Operands& x) {
    return rule(op.as<Params>(), *x[0]);
  };
  return {std::string(Params::name), {compute, true}};
}

}  // namespace

References view_references() {
  return {view(reshape),   view(slice),   view(narrow),    view(select_one), view(split),
          view(transpose), view(permute), view(unsqueeze), view(contiguous), view(expand)};
}

}  // namespace runner::test
