#include "runner/shape.h"

#include "src/base/format.h"

namespace runner {
namespace {

// Well below 2^63, so that sums of sizes and rounding up cannot overflow either.
constexpr std::int64_t max_bytes = std::int64_t{1} << 60;

[[noreturn]] void refuse_size(DType dtype, const Shape& shape) {
  fail(Code::limit, "the byte size of {}{} overflows", dtype, shape);
}

Strides row_major(DType dtype, const Shape& shape) {
  Strides strides = shape;
  std::int64_t step = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] < 0) fail(Code::shape, "the shape {} has a negative size", shape);
    strides[axis] = step;
    if (__builtin_mul_overflow(step, std::max<std::int64_t>(shape[axis], 1), &step) ||
        step > max_bytes / static_cast<std::int64_t>(size_of(dtype))) {
      refuse_size(dtype, shape);
    }
  }
  return strides;
}

}  // namespace

Shape::Shape(std::span<const std::int64_t> sizes) {
  if (sizes.size() > max_rank) {
    fail(Code::limit, "rank {} is above the limit of {}", sizes.size(), max_rank);
  }
  std::copy(sizes.begin(), sizes.end(), sizes_.begin());
  rank_ = sizes.size();
}

void Shape::push_back(std::int64_t size) {
  if (rank_ == max_rank) fail(Code::limit, "rank {} is above the limit of {}", rank_ + 1, max_rank);
  sizes_[rank_++] = size;
}

TensorDesc::TensorDesc(DType type, const Shape& sizes)
    : dtype(type), shape(sizes), strides(row_major(type, sizes)) {}

TensorDesc::TensorDesc(DType type, const Shape& sizes, const Strides& steps)
    : TensorDesc(type, sizes) {
  if (steps.size() != sizes.size()) {
    fail(Code::shape, "the strides {} do not have the rank of the shape {}", steps, sizes);
  }
  std::int64_t room = max_bytes / static_cast<std::int64_t>(size_of(type));
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    if (steps[axis] < 0) fail(Code::shape, "the strides {} have a negative entry", steps);
    std::int64_t reach = 0;
    if (__builtin_mul_overflow(std::max<std::int64_t>(sizes[axis] - 1, 0), steps[axis], &reach) ||
        reach > room) {
      refuse_size(type, sizes);
    }
    room -= reach;
  }
  strides = steps;
}

std::int64_t TensorDesc::numel() const {
  std::int64_t count = 1;
  for (const std::int64_t size : shape) count *= size;
  return count;
}

std::size_t TensorDesc::bytes() const {
  std::int64_t last = 0;
  for (std::size_t axis = 0; axis < rank(); ++axis) {
    if (shape[axis] == 0) return 0;
    last += (shape[axis] - 1) * strides[axis];
  }
  return static_cast<std::size_t>(last + 1) * size_of(dtype);
}

bool TensorDesc::is_contiguous() const {
  std::int64_t step = 1;
  for (std::size_t axis = rank(); axis-- > 0;) {
    if (shape[axis] != 1 && strides[axis] != step) return numel() == 0;
    step *= shape[axis];
  }
  return true;
}

std::string to_string(const Shape& shape) { return "[" + join(shape) + "]"; }

std::string to_string(const TensorDesc& desc) {
  std::string result = text("{}{}", desc.dtype, desc.shape);
  if (!desc.is_contiguous()) result += text(" with strides {}", desc.strides);
  return result;
}

}  // namespace runner
