#pragma once

#include "src/kernels/cuda/primitives/launch.cuh"

// Helpers for gather and scatter kernels, which copy raw bits. One access moves a 16-byte vector
// where the rows allow, and otherwise a single element.
namespace runner::cuda {

/// Calls `visit` with a value of the integer or vector type that has this many bytes.
template <class Visitor>
auto with_access_type(std::size_t bytes, const Visitor& visit) {
  if (bytes == sizeof(uint4)) return visit(uint4{});
  if (bytes == sizeof(std::uint64_t)) return visit(std::uint64_t{});
  if (bytes == sizeof(std::uint32_t)) return visit(std::uint32_t{});
  if (bytes == sizeof(std::uint16_t)) return visit(std::uint16_t{});
  return visit(std::uint8_t{});
}

/// If `in_vectors`, converts the sizes and strides of `desc` from elements to 16-byte vectors.
inline TensorDesc vectorized(TensorDesc desc, bool in_vectors) {
  if (!in_vectors) return desc;
  const auto width = static_cast<int64_t>(vector_bytes / size_of(desc.dtype));
  desc.shape[desc.rank() - 1] /= width;
  for (std::size_t axis = 0; axis + 1 < desc.rank(); ++axis) desc.strides[axis] /= width;
  return desc;
}

/// Reports a fault from only one of the active lanes, since each report is a write to host memory.
__device__ inline void report_once(const FaultSink& fault, int64_t value) {
  if (threadIdx.x % warp_size == __ffs(static_cast<int>(__activemask())) - 1U) fault.report(value);
}

}  // namespace runner::cuda
