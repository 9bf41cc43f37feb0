#include <cublas_api.h>
#include <cuda.h>
#include <curand.h>
#include <nvrtc.h>

#include <array>

#include "base/format.h"
#include "device/cuda/stubs.h"

namespace runner {
namespace {

std::string version_of(Library library) {
  const SharedLibrary& loaded = nvidia_library(library);
  if (library == Library::driver) {
    int version = 0;
    reinterpret_cast<decltype(&cuDriverGetVersion)>(loaded.symbol("cuDriverGetVersion"))(&version);
    return text("{}.{}", version / 1000, version % 1000 / 10);
  }
  if (library == Library::nvrtc) {
    int major = 0;
    int minor = 0;
    reinterpret_cast<decltype(&nvrtcVersion)>(loaded.symbol("nvrtcVersion"))(&major, &minor);
    return text("{}.{}", major, minor);
  }
  if (library == Library::nccl) {
    int version = 0;
    reinterpret_cast<int (*)(int*)>(loaded.symbol("ncclGetVersion"))(&version);
    return text("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
  }
  // The other three share this signature, and report success as 0.
  constexpr std::array getters{"", "cublasLtGetProperty", "cudnnGetProperty", "curandGetProperty"};
  const auto get = reinterpret_cast<decltype(&curandGetProperty)>(
      loaded.symbol(getters.at(static_cast<std::size_t>(library))));
  std::array<int, 3> parts{};
  for (const auto part : {MAJOR_VERSION, MINOR_VERSION, PATCH_LEVEL}) get(part, &parts.at(part));
  return join(parts, ".");
}

}  // namespace

const SharedLibrary& nvidia_library(Library library) {
  // Never destroyed: a static runner's destructor may still need them.
  const auto open = [](const char* title, const std::string& soname) -> const SharedLibrary& {
    return *new SharedLibrary(title, soname);
  };
  if (library == Library::cublaslt) {
    static const auto& cublaslt = open("cuBLASLt", text("libcublasLt.so.{}", CUBLAS_VER_MAJOR));
    return cublaslt;
  }
  if (library == Library::cudnn) {
    static const auto& cudnn = open("cuDNN", "libcudnn.so.9");
    return cudnn;
  }
  if (library == Library::curand) {
    static const auto& curand = open("cuRAND", text("libcurand.so.{}", CURAND_VER_MAJOR));
    return curand;
  }
  if (library == Library::nvrtc) {
    static const auto& nvrtc = open("NVRTC", text("libnvrtc.so.{}", CUDA_VERSION / 1000));
    return nvrtc;
  }
  if (library == Library::nccl) {
    static const auto& nccl = open("NCCL", "libnccl.so.2");
    return nccl;
  }
  static const auto& driver = open("CUDA driver", "libcuda.so.1");
  return driver;
}

LibraryInfo library_info(Library library) {
  const SharedLibrary& loaded = nvidia_library(library);
  try {
    return {loaded.title(), true, version_of(library), loaded.path(), ""};
  } catch (const Error& error) {
    return {loaded.title(), false, "", loaded.path(), error.what()};
  }
}

}  // namespace runner
