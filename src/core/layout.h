#pragma once

#include <cstddef>

#include "runner/shape.h"
#include "runner/tensor.h"

namespace runner {

/// The largest power of two, up to `alignment`, that divides `address`.
inline std::size_t alignment_of(std::size_t address, std::size_t alignment = max_alignment) {
  const std::size_t bits = address | alignment;
  return bits & (~bits + 1);
}

/// `desc` with one spelling for the strides that do not matter: those of an empty tensor and of
/// size-1 axes. Equal layouts then make equal keys, and libraries see no odd strides.
inline TensorDesc canonical(TensorDesc desc) {
  if (desc.numel() == 0) return {desc.dtype, desc.shape};
  std::int64_t reach = 1;
  for (std::size_t axis = desc.rank(); axis-- > 0;) {
    if (desc.shape[axis] == 1) desc.strides[axis] = reach;
    reach = std::max(reach, desc.strides[axis] * desc.shape[axis]);
  }
  return desc;
}

/// Whether the two put every element in the same place. Alignment is not compared.
inline bool same_layout(const TensorDesc& a, const TensorDesc& b) {
  if (a.shape != b.shape) return false;
  for (std::size_t axis = 0; axis < a.rank(); ++axis) {
    if (a.shape[axis] != 1 && a.strides[axis] != b.strides[axis]) return a.numel() == 0;
  }
  return true;
}

/// Without gaps, with the axes lying in `order`, outermost first.
inline TensorDesc dense(DType dtype, const Shape& shape, const Shape& order) {
  TensorDesc desc(dtype, shape);
  std::int64_t step = 1;
  for (std::size_t i = order.size(); i-- > 0;) {
    desc.strides[order[i]] = step;
    step *= shape[order[i]];
  }
  return canonical(desc);
}

inline bool is_dense(const TensorDesc& desc) {
  return desc.bytes() == static_cast<std::size_t>(desc.numel()) * size_of(desc.dtype);
}

/// As the library allocates a tensor.
inline bool is_plain(const TensorDesc& desc) {
  return desc.is_contiguous() && desc.alignment == max_alignment;
}

/// All the memory that a tensor spans, gaps included.
inline Tensor bytes_of(const Tensor& tensor) {
  return tensor.view({DType::u8, {static_cast<std::int64_t>(tensor.bytes())}});
}

}  // namespace runner
