#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "runner/export.h"
#include "runner/shape.h"

namespace runner {

/// Walks N strided tensors in step. Axes are outermost first; there is at least one.
template <std::size_t N>
struct Loop {
  using Offsets = std::array<std::int64_t, N>;

  int rank = 0;
  std::int64_t count = 1;
  std::array<std::int64_t, max_rank> sizes{};
  std::array<Offsets, max_rank> strides{};

  /// Adds an inner axis, merged with the one before where every tensor allows.
  void push(std::int64_t size, const Offsets& steps) {
    count *= size;
    bool merges = rank > 0;
    for (std::size_t t = 0; merges && t < N; ++t) merges = strides[rank - 1][t] == steps[t] * size;
    if (rank > 0 && size == 1) return;
    if (rank > 0 && (merges || sizes[rank - 1] == 1)) size *= sizes[--rank];
    sizes[rank] = size;
    strides[rank++] = steps;
  }

  [[nodiscard]] std::int64_t inner_size() const { return sizes[rank - 1]; }
  [[nodiscard]] const Offsets& inner_strides() const { return strides[rank - 1]; }

  /// Makes each step take `width` elements of the inner axis, of which the last may have fewer if
  /// it is the only axis.
  void widen_inner(std::int64_t width) {
    sizes[rank - 1] = (sizes[rank - 1] + width - 1) / width;
    count = (count + width - 1) / width;
    for (std::int64_t& stride : strides[rank - 1]) stride *= width;
  }

  /// Each tensor's offset, in elements, at step `index`.
  [[nodiscard]] RUNNER_HOST_DEVICE Offsets offsets(std::int64_t index) const {
    // 32-bit division is several times cheaper on a GPU.
    return count <= INT32_MAX ? split(static_cast<std::uint32_t>(index)) : split(index);
  }

 private:
  template <class Index>
  [[nodiscard]] RUNNER_HOST_DEVICE Offsets split(Index index) const {
    Offsets result{};
    for (int axis = rank - 1; axis > 0; --axis) {
      const auto size = static_cast<Index>(sizes[axis]);
      const Index outer = index / size;
      for (std::size_t t = 0; t < N; ++t) result[t] += (index - outer * size) * strides[axis][t];
      index = outer;
    }
    for (std::size_t t = 0; t < N; ++t) result[t] += index * strides[0][t];
    return result;
  }
};

/// The stride of `desc` along axis `axis` of a broadcast result of rank `rank`.
inline std::int64_t broadcast_stride(const TensorDesc& desc, std::size_t axis, std::size_t rank) {
  if (axis + desc.rank() < rank) return 0;
  const std::size_t own = axis + desc.rank() - rank;
  return desc.shape[own] == 1 ? 0 : desc.strides[own];
}

/// The axes of `desc` by falling stride.
inline Shape axes_by_stride(const TensorDesc& desc) {
  Shape axes;
  for (std::size_t axis = 0; axis < desc.rank(); ++axis) {
    axes.push_back(static_cast<std::int64_t>(axis));
    for (std::size_t i = axis; i > 0 && desc.strides[axes[i - 1]] < desc.strides[axis]; --i) {
      std::swap(axes[i - 1], axes[i]);
    }
  }
  return axes;
}

/// Over the elements of tensors[0] in the order of its memory; the others are broadcast to it.
template <std::size_t N>
Loop<N> broadcast_loop(const std::array<const TensorDesc*, N>& tensors) {
  const TensorDesc& first = *tensors[0];
  Loop<N> loop;
  loop.push(1, {});
  for (const std::int64_t axis : axes_by_stride(first)) {
    typename Loop<N>::Offsets steps{};
    for (std::size_t t = 0; t < N; ++t)
      steps[t] = broadcast_stride(*tensors[t], axis, first.rank());
    loop.push(first.shape[axis], steps);
  }
  return loop;
}

/// Over axes [begin, end) of tensors that agree on their sizes, in row-major order, without `skip`.
template <std::size_t N>
Loop<N> axes_loop(const std::array<const TensorDesc*, N>& tensors, std::size_t begin,
                  std::size_t end, std::size_t skip = max_rank) {
  Loop<N> loop;
  loop.push(1, {});
  for (std::size_t axis = begin; axis < end; ++axis) {
    if (axis == skip) continue;
    typename Loop<N>::Offsets steps{};
    for (std::size_t t = 0; t < N; ++t) steps[t] = tensors[t]->strides[axis];
    loop.push(tensors[0]->shape[axis], steps);
  }
  return loop;
}

}  // namespace runner
