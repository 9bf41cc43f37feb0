#include "src/kernels/cuda/primitives/tensor_map.h"

#include <algorithm>

#include "src/base/format.h"
#include "src/device/cuda/stubs.h"

RUNNER_STUB(driver, cuTensorMapEncodeIm2col)
RUNNER_STUB(driver, cuTensorMapEncodeTiled)

namespace runner::cuda {
namespace {

/// Calls one of the driver's encoders, which differ only in their arguments for the box.
template <class Encoder, class... Box>
CUtensorMap encode(const Encoder& encoder, const TmaTensor& tensor,
                   const std::array<cuuint32_t, 5>& element_strides,
                   CUtensorMapL2promotion promotion, int width, Box... box) {
  std::array<cuuint64_t, 5> sizes{};
  std::array<cuuint64_t, 4> byte_strides{};
  std::ranges::copy(tensor.sizes, sizes.begin());
  std::ranges::transform(tensor.strides, byte_strides.begin(),
                         [](std::int64_t stride) { return stride * sizeof(std::uint16_t); });
  CUtensorMap map{};
  const CUresult status =
      encoder(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, tensor.rank, const_cast<void*>(tensor.data),
              sizes.data(), byte_strides.data(), box..., element_strides.data(),
              CU_TENSOR_MAP_INTERLEAVE_NONE,
              width == tma_box_width ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_64B,
              promotion, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    fail(Code::device, "the driver refused a tensor map, with status {}", static_cast<int>(status));
  }
  return map;
}

}  // namespace

CUtensorMap tiled_tensor_map(const TmaTensor& tensor, const std::array<int, 4>& box,
                             CUtensorMapL2promotion promotion, int width) {
  std::array<cuuint32_t, 5> box_sizes{static_cast<cuuint32_t>(width)};
  std::ranges::copy(box, box_sizes.begin() + 1);
  return encode(stub::cuTensorMapEncodeTiled, tensor, {1, 1, 1, 1, 1}, promotion, width,
                box_sizes.data());
}

RowTileMaps::RowTileMaps(const TmaTensor& matrix, int tile_rows) {
  constexpr auto promotion = CU_TENSOR_MAP_L2_PROMOTION_L2_256B;
  const auto rest = static_cast<int>(matrix.sizes[1] % tile_rows);
  maps[0] = tiled_tensor_map(matrix, {tile_rows}, promotion);
  maps[1] = rest == 0 ? maps[0] : tiled_tensor_map(matrix, {rest}, promotion);
}

CUtensorMap im2col_tensor_map(const TmaTensor& image, const Im2colWindow& window, int pixels,
                              CUtensorMapL2promotion promotion) {
  std::array<cuuint32_t, 5> element_strides{1, 1, 1, 1, 1};
  std::ranges::copy(window.strides, element_strides.begin() + 1);
  return encode(stub::cuTensorMapEncodeIm2col, image, element_strides, promotion, tma_box_width,
                window.lower_corner.data(), window.upper_corner.data(), tma_box_width, pixels);
}

}  // namespace runner::cuda
