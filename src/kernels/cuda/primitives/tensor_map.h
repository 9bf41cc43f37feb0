#pragma once

#include <cuda.h>

#include <array>
#include <cstdint>

// Encodes the tensor maps through which TMA addresses global memory; see tma.cuh. Elements have 16
// bits, and a box is stored in shared memory in the 128-byte swizzle.
namespace runner::cuda {

/// The elements in a row of a box: 128 bytes, the width of the swizzle.
inline constexpr int tma_box_width = 64;

/// A tensor whose axes are listed innermost first. The innermost axis is contiguous.
struct TmaTensor {
  const void* data = nullptr;
  int rank = 0;
  std::array<std::int64_t, 5> sizes{};
  std::array<std::int64_t, 4> strides{};  ///< In elements, for the axes after the innermost.
};

/// How TMA's im2col mode walks an NHWC image. Each member is {x, y}.
struct Im2colWindow {
  std::array<int, 2> lower_corner{};  ///< The first window's corner, relative to the first pixel.
  std::array<int, 2> upper_corner{};  ///< The last window's corner, relative to the last pixel.
  std::array<int, 2> strides{};
};

/// The map for boxes that are `width` wide, and have the sizes `box` along the other axes. With
/// half of `tma_box_width`, a box is stored in the 64-byte swizzle.
CUtensorMap tiled_tensor_map(const TmaTensor& tensor, const std::array<int, 4>& box,
                             CUtensorMapL2promotion promotion, int width = tma_box_width);

/// The maps of a GEMM's input: one for whole tiles of rows, and one for the last tile. TMA fills
/// rows that are out of bounds so slowly that it would cost a GEMM up to half of its time.
struct RowTileMaps {
  RowTileMaps() = default;
  RowTileMaps(const TmaTensor& matrix, int tile_rows);

  CUtensorMap maps[2]{};
};

/// The map for boxes of `tma_box_width` channels from one tap of `pixels` successive windows.
CUtensorMap im2col_tensor_map(const TmaTensor& image, const Im2colWindow& window, int pixels,
                              CUtensorMapL2promotion promotion);

}  // namespace runner::cuda
