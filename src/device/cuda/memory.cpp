#include "src/base/format.h"
#include "src/device/cuda/check.h"
#include "src/device/cuda/inherited.h"
#include "src/device/gpu.h"

// Deleters ignore failures: at exit the runtime may already be gone, and has freed everything.
namespace runner::gpu {

std::shared_ptr<void> allocate(std::size_t bytes) {
  const RelaxedCapture relaxed;
  void* data = nullptr;
  if (const cudaError_t status = cudaMalloc(&data, bytes); status != cudaSuccess) {
    raise(status, text("allocating {} bytes", bytes).c_str());
  }
  int index = 0;
  cudaGetDevice(&index);
  return {data, [index](void* memory) {
            try {
              const DeviceGuard guard(Device::cuda(index));
              const RelaxedCapture relaxed_again;
              cudaFree(memory);
            } catch (const Error&) {
              return;
            }
          }};
}

std::shared_ptr<void> allocate_mapped(std::size_t bytes) {
  const RelaxedCapture relaxed;
  void* data = nullptr;
  check(cudaHostAlloc(&data, bytes, cudaHostAllocMapped | cudaHostAllocPortable),
        "allocating pinned memory");
  return {data, [](void* memory) {
            if (is_inherited()) return;
            const RelaxedCapture relaxed_again;
            cudaFreeHost(memory);
          }};
}

bool is_pinned(const void* host) {
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, host), "examining a pointer");
  return attributes.type != cudaMemoryTypeUnregistered;
}

void copy(void* to, const void* from, std::size_t bytes, Stream stream) {
  // A copy to or from pageable memory waits.
  const RelaxedCapture relaxed;
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "copying");
}

void fill_bytes(void* data, std::uint8_t value, std::size_t bytes, Stream stream) {
  check(cudaMemsetAsync(data, value, bytes, stream), "filling memory");
}

}  // namespace runner::gpu
