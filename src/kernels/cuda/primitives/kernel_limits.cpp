#include "src/kernels/cuda/primitives/kernel_limits.h"

#include <algorithm>
#include <mutex>

#include "src/base/format.h"
#include "src/device/cuda/check.h"
#include "src/device/gpu_cap.h"

namespace runner::cuda {
namespace {

cudaFuncAttributes attributes_of(const void* kernel) {
  cudaFuncAttributes attributes{};
  gpu::check(cudaFuncGetAttributes(&attributes, kernel), "loading a kernel");
  return attributes;
}

[[noreturn]] void decline(std::size_t shared_bytes) {
  fail(Code::unsupported, "this GPU has less than {} bytes of shared memory", shared_bytes);
}

}  // namespace

void load_kernel(const void* kernel, std::size_t shared_bytes) {
  if (const gpu::Cap* cap = gpu::cap();
      cap != nullptr &&
      attributes_of(kernel).sharedSizeBytes + shared_bytes > cap->block_shared_bytes) {
    decline(shared_bytes);
  }
  const auto has_room = [&] {
    return shared_bytes <=
           static_cast<std::size_t>(attributes_of(kernel).maxDynamicSharedSizeBytes);
  };
  if (has_room()) return;
  // The lock keeps one thread from lowering the limit that another has just raised.
  static std::mutex raising;
  const std::scoped_lock lock(raising);
  if (has_room()) return;
  const cudaError_t status = cudaFuncSetAttribute(
      kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, static_cast<int>(shared_bytes));
  if (status != cudaErrorInvalidValue) return gpu::check(status, "reserving shared memory");
  cudaGetLastError();
  decline(shared_bytes);
}

int largest_cluster(const void* kernel, dim3 threads, std::size_t shared_bytes) {
  if (attributes_of(kernel).ptxVersion < 90) return 1;
  const cudaLaunchConfig_t config{max_cluster_blocks, threads, shared_bytes, nullptr, nullptr, 0};
  int blocks = 1;
  gpu::check(cudaOccupancyMaxPotentialClusterSize(&blocks, kernel, &config), "sizing clusters");
  return std::clamp(blocks, 1,
                    gpu::cap() != nullptr ? gpu::cap()->cluster_blocks : max_cluster_blocks);
}

}  // namespace runner::cuda
