#pragma once

#include "src/kernels/cuda/primitives/launch.cuh"

// For kernels that move values to or from places that a tensor names. They copy bits in units: 16
// bytes where the rows allow, else single elements.
namespace runner::cuda {

template <class Visitor>
auto with_unit_type(std::size_t bytes, const Visitor& visit) {
  if (bytes == sizeof(uint4)) return visit(uint4{});
  if (bytes == sizeof(std::uint64_t)) return visit(std::uint64_t{});
  if (bytes == sizeof(std::uint32_t)) return visit(std::uint32_t{});
  if (bytes == sizeof(std::uint16_t)) return visit(std::uint16_t{});
  return visit(std::uint8_t{});
}

/// `desc` with 16-byte units for elements if `in_vectors`.
inline TensorDesc in_units(TensorDesc desc, bool in_vectors) {
  if (!in_vectors) return desc;
  const auto width = static_cast<int64_t>(vector_bytes / size_of(desc.dtype));
  desc.shape[desc.rank() - 1] /= width;
  for (std::size_t axis = 0; axis + 1 < desc.rank(); ++axis) desc.strides[axis] /= width;
  return desc;
}

/// One report for the lanes that fail together, since each crosses the bus.
__device__ inline void report_once(const FaultSink& fault, int64_t value) {
  if (threadIdx.x % warp_size == __ffs(static_cast<int>(__activemask())) - 1U) fault.report(value);
}

}  // namespace runner::cuda
