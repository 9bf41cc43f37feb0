#include "src/kernels/cuda/jit/module.h"

#include "src/base/format.h"
#include "src/device/cuda/check.h"
#include "src/device/cuda/stubs.h"
#include "src/device/gpu.h"

RUNNER_STUB(driver, cuGetErrorString)
RUNNER_STUB(driver, cuKernelGetFunction)
RUNNER_STUB(driver, cuLaunchKernelEx)
RUNNER_STUB(driver, cuLibraryGetKernel)
RUNNER_STUB(driver, cuLibraryLoadData)
RUNNER_STUB(driver, cuLibraryUnload)

namespace runner::jit {
namespace {

void check(CUresult status, const char* doing, Code code) {
  if (status == CUDA_SUCCESS) return;
  gpu::raise_if_sticky(static_cast<cudaError_t>(status), doing);  // Both APIs use the same codes.
  const char* words = nullptr;
  stub::cuGetErrorString(status, &words);
  fail(status == CUDA_ERROR_OUT_OF_MEMORY ? Code::memory : code, "CUDA failed while {}: {}", doing,
       words != nullptr ? words : "an unknown error");
}

/// If the driver refuses NVRTC's cubin, that is reported like a missing NVRTC.
void check_loading(CUresult status) { check(status, "loading NVRTC's kernel", Code::library); }

CUlibrary load(const std::string& code) {
  CUlibrary library = nullptr;
  check_loading(
      stub::cuLibraryLoadData(&library, code.data(), nullptr, nullptr, 0, nullptr, nullptr, 0));
  watch_for_exit();
  return library;
}

void unload(CUlibrary library) {
  if (libraries_are_closing()) return;
  const gpu::RelaxedCapture relaxed;
  stub::cuLibraryUnload(library);
}

}  // namespace

Module::Module(const std::string& code, const char* kernel_name) : library_(load(code), unload) {
  check_loading(stub::cuLibraryGetKernel(&kernel_, library_.get(), kernel_name));
  CUfunction function = nullptr;
  check_loading(stub::cuKernelGetFunction(&function, kernel_));
}

void Module::launch(unsigned blocks, unsigned threads, void* params, bool dependent,
                    Stream stream) const {
  CUlaunchAttribute attribute{};
  attribute.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  attribute.value.programmaticStreamSerializationAllowed = 1;
  const CUlaunchConfig config{blocks, 1, 1,      threads,    1,
                              1,      0, stream, &attribute, dependent ? 1U : 0U};
  check(stub::cuLaunchKernelEx(&config, reinterpret_cast<CUfunction>(kernel_), &params, nullptr),
        "launching a kernel", Code::device);
}

}  // namespace runner::jit
