#pragma once

#include <cstddef>
#include <cstdint>

#include "runner/export.h"
#include "runner/shape.h"

namespace runner {

/// A tensor as [batch, channels, height, width]. An axis that it lacks has the size 1.
struct Image {
  struct Place {
    std::int64_t n, c, y, x;
  };

  std::int64_t batch = 1, channels = 1, height = 1, width = 1;
  std::int64_t n_stride = 0, c_stride = 0, y_stride = 0, x_stride = 0;

  Image() = default;
  /// `axes` is the number of spatial axes. The stride of a size-1 axis becomes 0.
  Image(const TensorDesc& desc, std::size_t axes) {
    std::size_t axis = desc.rank();
    const auto take = [&](std::int64_t& size, std::int64_t& stride) {
      size = desc.shape[--axis];
      stride = size == 1 ? 0 : desc.strides[axis];
    };
    take(width, x_stride);
    if (axes == 2) take(height, y_stride);
    take(channels, c_stride);
    if (axis > 0) take(batch, n_stride);
  }

  [[nodiscard]] RUNNER_HOST_DEVICE std::int64_t pixels() const { return batch * height * width; }
  [[nodiscard]] RUNNER_HOST_DEVICE std::int64_t count() const { return pixels() * channels; }
  [[nodiscard]] RUNNER_HOST_DEVICE std::int64_t offset(const Place& at) const {
    return at.n * n_stride + at.c * c_stride + at.y * y_stride + at.x * x_stride;
  }

  /// The coordinates of element `index`, counted in the memory order of a dense image.
  [[nodiscard]] RUNNER_HOST_DEVICE Place place(std::int64_t index) const {
    // 32-bit division is several times cheaper on a GPU.
    return count() <= INT32_MAX ? split(static_cast<std::uint32_t>(index)) : split(index);
  }

  /// Whether each pixel's channels are whole, aligned vectors of `elements`.
  [[nodiscard]] bool has_vectors_of(std::int64_t elements) const {
    return c_stride == 1 && channels % elements == 0 && n_stride % elements == 0 &&
           y_stride % elements == 0 && x_stride % elements == 0;
  }

  /// The same sizes with dense strides.
  [[nodiscard]] Image packed(bool channels_last) const {
    Image result = *this;
    result.x_stride = channels_last ? channels : 1;
    result.y_stride = width * result.x_stride;
    result.c_stride = channels_last ? 1 : height * width;
    result.n_stride = channels * height * width;
    return result;
  }

 private:
  template <class Index>
  [[nodiscard]] RUNNER_HOST_DEVICE Place split(Index index) const {
    const auto take = [&](std::int64_t size) {
      const Index rest = index / static_cast<Index>(size);
      const Index own = index - rest * static_cast<Index>(size);
      index = rest;
      return static_cast<std::int64_t>(own);
    };
    Place at{};
    if (c_stride == 1) at.c = take(channels);
    at.x = take(width);
    at.y = take(height);
    if (c_stride != 1) at.c = take(channels);
    at.n = index;
    return at;
  }
};

}  // namespace runner
