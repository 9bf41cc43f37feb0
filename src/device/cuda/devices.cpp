#include <cuda.h>
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "src/base/fork.h"
#include "src/base/format.h"
#include "src/device/cuda/check.h"
#include "src/device/cuda/inherited.h"
#include "src/device/cuda/stubs.h"
#include "src/device/gpu.h"
#include "src/device/gpu_cap.h"

RUNNER_STUB(driver, cuCtxGetCurrent)
RUNNER_STUB(driver, cuCtxGetDevice)
RUNNER_STUB(driver, cuCtxSetCurrent)

namespace runner {
namespace {

constexpr int least_compute_capability = 80;

/// Those after which, by driver_types.h, all further work fails.
bool is_sticky(cudaError_t status) {
  constexpr std::array sticky{
      cudaErrorIllegalAddress,      cudaErrorLaunchTimeout,      cudaErrorAssert,
      cudaErrorHardwareStackError,  cudaErrorIllegalInstruction, cudaErrorMisalignedAddress,
      cudaErrorInvalidAddressSpace, cudaErrorInvalidPc,          cudaErrorLaunchFailure,
      cudaErrorMpsClientTerminated,
#if CUDART_VERSION >= 13000
      cudaErrorContained,           cudaErrorTensorMemoryLeak,
#endif
      cudaErrorExternalDevice};
  return std::ranges::find(sticky, status) != sticky.end();
}

constexpr const char* inherited =
    "CUDA was started before this process was forked, and does not work in a child; start the "
    "process with exec (in Python, with \"spawn\"), or use the CPU";

/// The generation of the first process that called into CUDA, or 0.
std::atomic<std::uint32_t> started_in = 0;

struct Inventory {
  std::vector<GpuInfo> gpus;
  std::string problem;
  bool hides_gpus = false;  ///< Whether the problem keeps GPUs from being listed.
};

/// Whether a driver is installed that cannot be used, and does not say that it has no GPU.
bool unusable_driver_has_gpus() {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  if (driver == nullptr) return false;
  const auto start = reinterpret_cast<decltype(&cuInit)>(dlsym(driver, "cuInit"));
  const CUresult status = start != nullptr ? start(0) : CUDA_ERROR_UNKNOWN;
  return status != CUDA_ERROR_NO_DEVICE && status != CUDA_ERROR_STUB_LIBRARY;
}

Inventory take_inventory() {
  const SharedLibrary& driver = nvidia_library(Library::driver);
  if (!driver.loaded()) return {{}, driver.problem(), unusable_driver_has_gpus()};
  if (gpu::is_inherited()) return {{}, inherited, true};
  started_in = process_generation();
  Inventory found;
  int count = 0;
  cudaError_t status = cudaGetDeviceCount(&count);
  for (int index = 0; status == cudaSuccess && index < count; ++index) {
    cudaDeviceProp gpu{};
    status = cudaGetDeviceProperties(&gpu, index);
    found.gpus.push_back({index, gpu.name, gpu.major * 10 + gpu.minor, gpu.multiProcessorCount,
                          gpu.totalGlobalMem, static_cast<std::size_t>(gpu.l2CacheSize),
                          gpu.sharedMemPerBlockOptin});
    if (status == cudaSuccess && gpu::cap() != nullptr)
      found.gpus.back() = gpu::cap()->applied_to(found.gpus.back());
  }
  if (status == cudaSuccess) return found;
  return {{},
          text("the CUDA driver at {} reports: {}", driver.path(), cudaGetErrorString(status)),
          status != cudaErrorNoDevice && status != cudaErrorStubLibrary};
}

const Inventory& inventory() {
  // Never destroyed: static runners point into it.
  static constinit Lazy<Inventory> found;
  return found.get(take_inventory);
}

}  // namespace

std::vector<GpuInfo> list_gpus() { return inventory().gpus; }

Device Device::best() {
  const Inventory& found = inventory();
  if (found.gpus.empty() && !found.hides_gpus) return cpu();
  const auto usable = std::ranges::find_if(found.gpus, [](const GpuInfo& info) {
    return info.compute_capability >= least_compute_capability;
  });
  try {
    return cuda(gpu::require(usable == found.gpus.end() ? 0 : usable->index).index);
  } catch (const Error& error) {
    fail(error.code(), "no GPU can be used: {}; to run on the CPU, choose the device cpu",
         found.hides_gpus ? found.problem : error.what());
  }
}

namespace gpu {

bool is_inherited() {
  const std::uint32_t generation = started_in.load(std::memory_order_relaxed);
  return generation != 0 && generation != process_generation();
}

void raise(cudaError_t status, const char* doing) {
  cudaGetLastError();  // Clears it, unless it is sticky.
  if (status == cudaErrorNoKernelImageForDevice) {
    fail(Code::device,
         "this build of opsrunner has code for the CUDA architectures {}, and none for this GPU; "
         "build it on this machine, or name the GPU's in CMAKE_CUDA_ARCHITECTURES",
         build_info().cuda_architectures);
  }
  fail(status == cudaErrorMemoryAllocation ? Code::memory : Code::device,
       "CUDA failed while {}: {} ({}){}", doing, cudaGetErrorString(status),
       cudaGetErrorName(status),
       is_sticky(status) ? "; this error is sticky, so the process must restart to use CUDA" : "");
}

void raise_if_sticky(cudaError_t status, const char* doing) {
  if (is_sticky(status)) raise(status, doing);
}

void raise_if_sticky(const char* doing) {
  // Any call on the context reports it. This one does not wait, and is allowed during a capture.
  std::size_t limit = 0;
  raise_if_sticky(cudaDeviceGetLimit(&limit, cudaLimitStackSize), doing);
}

const GpuInfo& require(int index) {
  const auto& [gpus, problem, hides_gpus] = inventory();
  if (index < 0 || static_cast<std::size_t>(index) >= gpus.size()) {
    fail(nvidia_library(Library::driver).loaded() ? Code::device : Code::library,
         "there is no GPU cuda:{}: {}", index,
         problem.empty() ? text("CUDA sees {}", gpus.size()) : problem);
  }
  if (is_inherited()) throw Error(Code::device, inherited);
  const GpuInfo& info = gpus[index];
  if (info.compute_capability < least_compute_capability) {
    fail(Code::device, "cuda:{} ({}) is sm_{}, and opsrunner needs sm_{} or newer", index,
         info.name, info.compute_capability, least_compute_capability);
  }
  return info;
}

// Through the driver, because restoring with cudaSetDevice would make a context on GPU 0 for a
// thread that had none.
DeviceGuard::DeviceGuard(Device device) {
  if (!device.is_cuda()) return;
  require(device.index);
  CUcontext current = nullptr;
  CUdevice index = -1;
  stub::cuCtxGetCurrent(&current);
  if (current != nullptr && stub::cuCtxGetDevice(&index) == CUDA_SUCCESS && index == device.index) {
    return;
  }
  check(cudaSetDevice(device.index), "selecting the device");
  previous_ = current;
  restore_ = current != nullptr || device.index != 0;
}

DeviceGuard::~DeviceGuard() {
  if (restore_) stub::cuCtxSetCurrent(static_cast<CUcontext>(previous_));
}

}  // namespace gpu
}  // namespace runner
