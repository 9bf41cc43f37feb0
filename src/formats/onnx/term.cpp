#include "src/formats/onnx/term.h"

#include <algorithm>
#include <numeric>

#include "runner/ops.h"
#include "src/base/format.h"
#include "src/formats/onnx/builder.h"

namespace runner::onnx {

Builder& Term::builder() const {
  if (builder_ == nullptr) fail(Code::graph, "an input is missing");
  return *builder_;
}

DType Term::dtype() const { return builder().type_of(*this).dtype; }

Dims Term::shape() const { return builder().type_of(*this).shape; }

const Known* Term::known() const { return builder().known(*this); }

std::int64_t Term::axis(std::int64_t given) const {
  const std::int64_t count = rank();
  if (given < -count || given >= count) fail(Code::shape, "{} has no axis {}", shape(), given);
  return given < 0 ? given + count : given;
}

Terms emit_all(std::size_t outputs, const Op& op, const Args& args) {
  Term any;
  for (const Arg& arg : args) {
    if (const Term* term = std::get_if<Term>(&arg.held); term != nullptr && *term) any = *term;
  }
  return any.builder().add(op, args, outputs);
}

Term emit(const Op& op, const Args& args) { return emit_all(1, op, args)[0]; }
Term emit(const char* op, const Args& args) { return emit(Op(op), args); }

Term operator+(const Arg& a, const Arg& b) { return emit("add", {a, b}); }
Term operator-(const Arg& a, const Arg& b) { return emit("sub", {a, b}); }
Term operator*(const Arg& a, const Arg& b) { return emit("mul", {a, b}); }
Term operator/(const Arg& a, const Arg& b) { return emit("div", {a, b}); }

Term where(const Term& condition, const Arg& a, const Arg& b) {
  return emit("where", {condition, a, b});
}

Term cast(const Term& x, DType dtype) {
  return x.dtype() == dtype ? x : emit(ops::Cast{dtype}, {x});
}

Term reshape(const Term& x, const Dims& shape) {
  return x.shape() == shape ? x : emit(ops::Reshape{shape}, {x});
}

Term expand(const Term& x, const Dims& shape) {
  return x.shape() == shape ? x : emit(ops::Expand{shape}, {x});
}

Term permute(const Term& x, const std::vector<std::int64_t>& axes) {
  return axes == axes_from(0, x.rank()) ? x : emit(ops::Permute{axes}, {x});
}

Term narrow(const Term& x, std::int64_t axis, const Dim& start, const Dim& length) {
  return start == 0 && length == x.dim(axis) ? x : emit(ops::Narrow{axis, start, length}, {x});
}

Term transpose(const Term& x, std::int64_t a, std::int64_t b) {
  return emit(ops::Transpose{a, b}, {x});
}

Term unsqueeze(const Term& x, std::int64_t axis) { return emit(ops::Unsqueeze{axis}, {x}); }

Term flip(const Term& x, std::int64_t axis) {
  return emit(ops::IndexSelect{axis}, {x, x.builder().range(x.dim(axis) - 1, -1, -1)});
}

Term along(const Term& vector, std::int64_t axis, std::int64_t rank) {
  Dims shape(rank, 1);
  shape.at(axis) = product(vector.shape());
  return reshape(vector, shape);
}

Term flat(const Term& x) { return reshape(x, {product(x.shape())}); }

Term scalar(const Term& x) { return reshape(x, {}); }

Term select(const Term& x, std::int64_t axis, const Dim& index) {
  return emit(ops::Select{axis, index}, {x});
}

Term take(const Term& x, std::int64_t axis, const Term& places) {
  Dims shape = x.shape();
  const Dims inner = places.shape();
  shape.insert(shape.erase(shape.begin() + x.axis(axis)), inner.begin(), inner.end());
  return reshape(emit(ops::IndexSelect{axis}, {x, flat(places)}), shape);
}

Term move_axis(const Term& x, std::int64_t from, std::int64_t to) {
  std::vector<std::int64_t> axes = axes_from(0, x.rank());
  axes.erase(axes.begin() + x.axis(from));
  axes.insert(axes.begin() + x.axis(to), x.axis(from));
  return permute(x, axes);
}

Term concat(std::int64_t axis, const Terms& parts) {
  return parts.size() == 1 ? parts[0] : emit(ops::Concat{axis}, {parts.begin(), parts.end()});
}

Term stack(std::int64_t axis, Terms parts) {
  for (Term& part : parts) part = unsqueeze(part, axis);
  return concat(axis, parts);
}

Term log_softmax(const Term& x, std::int64_t axis) {
  const std::vector axes{axis};
  const Term wide = cast(x, DType::f32);
  const Term shifted = wide - emit(ops::Amax{axes, true}, {wide});
  return cast(shifted - emit("log", {emit(ops::Sum{axes, true}, {emit("exp", {shifted})})}),
              x.dtype());
}

std::int64_t length_of(const Term& x) {
  const Dim length = product(x.shape());
  if (!length.is_static() || length.value() > max_known)
    fail(Code::unsupported, "a list of {} sizes or axes is not supported", length);
  return length.value();
}

Dims sizes_in(const Term& x) {
  const std::vector<std::optional<Dim>> parts = x.builder().known_parts(x);
  const bool is_known = std::ranges::count(parts, std::optional<Dim>()) == 0;
  if (!is_known && is_floating(x.dtype())) fail(Code::dtype, "sizes must be integers");
  Dims sizes = is_known ? Dims(parts.size()) : x.builder().read(x);
  for (std::size_t i = 0; i < parts.size(); ++i) sizes[i] = parts[i].value_or(sizes[i]);
  return sizes;
}

std::vector<std::int64_t> axes_from(std::int64_t first, std::int64_t end) {
  std::vector<std::int64_t> axes(std::max<std::int64_t>(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

}  // namespace runner::onnx
