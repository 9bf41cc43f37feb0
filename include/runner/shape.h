#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <vector>

#include "runner/dtype.h"
#include "runner/export.h"

namespace runner {

inline constexpr std::size_t max_rank = 8;

/// No kernel asks more of an address than this, and memory from a context always has it.
inline constexpr std::size_t max_alignment = 16;

/// Up to `max_rank` integers, held without allocation.
class RUNNER_API Shape {
 public:
  Shape() = default;
  Shape(std::span<const std::int64_t> sizes);
  Shape(std::initializer_list<std::int64_t> sizes) : Shape(std::span(sizes.begin(), sizes.end())) {}
  Shape(const std::vector<std::int64_t>& sizes) : Shape(std::span(sizes)) {}

  void push_back(std::int64_t size);
  [[nodiscard]] std::size_t size() const { return rank_; }
  [[nodiscard]] bool empty() const { return rank_ == 0; }
  std::int64_t& operator[](std::size_t axis) { return sizes_[axis]; }
  std::int64_t operator[](std::size_t axis) const { return sizes_[axis]; }
  [[nodiscard]] std::int64_t back() const { return sizes_[rank_ - 1]; }
  [[nodiscard]] const std::int64_t* begin() const { return sizes_.data(); }
  [[nodiscard]] const std::int64_t* end() const { return sizes_.data() + rank_; }

  friend bool operator==(const Shape& a, const Shape& b) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end());
  }

 private:
  std::array<std::int64_t, max_rank> sizes_{};
  std::size_t rank_ = 0;
};

/// Counted in elements, and never negative.
using Strides = Shape;

/// Everything about a tensor except where it is.
struct RUNNER_API TensorDesc {
  DType dtype = DType::f32;
  Shape shape;
  Strides strides;
  /// A power of two that divides the address, at most `max_alignment`.
  std::size_t alignment = max_alignment;

  TensorDesc() = default;
  /// Contiguous. Both constructors refuse negative sizes and byte sizes that overflow.
  TensorDesc(DType type, const Shape& sizes);
  TensorDesc(DType type, const Shape& sizes, const Strides& steps);

  [[nodiscard]] std::size_t rank() const { return shape.size(); }
  [[nodiscard]] std::int64_t numel() const;
  /// From the first element to the end of the last.
  [[nodiscard]] std::size_t bytes() const;
  [[nodiscard]] bool is_contiguous() const;

  friend bool operator==(const TensorDesc&, const TensorDesc&) = default;
};

RUNNER_API std::string to_string(const Shape& shape);
/// Such as "bf16[2, 64]", with the strides if it is not contiguous.
RUNNER_API std::string to_string(const TensorDesc& desc);

}  // namespace runner
