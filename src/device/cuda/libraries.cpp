#include <cublas_api.h>
#include <cuda.h>
#include <curand.h>
#include <dlfcn.h>
#include <nvrtc.h>

#include <array>
#include <filesystem>
#include <vector>

#include "src/base/fork.h"
#include "src/base/format.h"
#include "src/device/cuda/stubs.h"

namespace runner {
namespace {

using Version = std::vector<int>;

Version version_of(Library library, const SharedLibrary& loaded) {
  if (library == Library::driver) {
    int version = 0;
    reinterpret_cast<decltype(&cuDriverGetVersion)>(loaded.symbol("cuDriverGetVersion"))(&version);
    return {version / 1000, version % 1000 / 10};
  }
  if (library == Library::nvrtc) {
    int major = 0;
    int minor = 0;
    reinterpret_cast<decltype(&nvrtcVersion)>(loaded.symbol("nvrtcVersion"))(&major, &minor);
    return {major, minor};
  }
  if (library == Library::nccl) {
    int version = 0;
    reinterpret_cast<int (*)(int*)>(loaded.symbol("ncclGetVersion"))(&version);
    return {version / 10000, version / 100 % 100, version % 100};
  }
  // The other three share this signature, and report success as 0.
  constexpr std::array getters{"", "cublasLtGetProperty", "cudnnGetProperty", "curandGetProperty"};
  const auto get = reinterpret_cast<decltype(&curandGetProperty)>(
      loaded.symbol(getters.at(static_cast<std::size_t>(library))));
  Version parts(3);
  for (const auto part : {MAJOR_VERSION, MINOR_VERSION, PATCH_LEVEL}) get(part, &parts.at(part));
  return parts;
}

/// libcudnn only forwards to its parts, and aborts the process if this one is missing. The copy
/// beside it comes before a search by name, which might find another version's.
void require_cudnns_core(SharedLibrary& cudnn) {
  constexpr const char* soname = "libcudnn_graph.so.9";
  if (dlopen(soname, RTLD_NOW | RTLD_NOLOAD) != nullptr) return;
  const auto beside = std::filesystem::path(cudnn.path()).replace_filename(soname);
  std::error_code unknown;
  const SharedLibrary core("its core", exists(beside, unknown) ? beside.string() : soname);
  if (!core.loaded()) cudnn.reject("is incomplete: " + core.problem());
}

/// `least` is for those whose soname does not say enough.
SharedLibrary open(Library library, const char* title, const std::string& soname,
                   const Version& least = {}) {
  SharedLibrary opened(title, soname);
  if (opened.loaded() && library == Library::cudnn) require_cudnns_core(opened);
  if (!opened.loaded() || least.empty()) return opened;
  try {
    if (const Version own = version_of(library, opened); own < least) {
      opened.reject(text("is {}, but {} or newer is needed", join(own, "."), join(least, ".")));
    }
  } catch (const Error&) {
    opened.reject("does not tell its version");
  }
  return opened;
}

SharedLibrary open(Library library) {
  switch (library) {
    case Library::cublaslt:
      return open(library, "cuBLASLt", text("libcublasLt.so.{}", CUBLAS_VER_MAJOR));
    case Library::cudnn:
      return open(library, "cuDNN", "libcudnn.so.9", {9, 14});
    case Library::curand:
      return open(library, "cuRAND", text("libcurand.so.{}", CURAND_VER_MAJOR));
    case Library::nvrtc:
      return open(library, "NVRTC", text("libnvrtc.so.{}", CUDA_VERSION / 1000));
    case Library::nccl:
      // The first with non-blocking communicators.
      return open(library, "NCCL", "libnccl.so.2", {2, 14});
    case Library::driver:
      break;
  }
  return open(library, "CUDA driver", "libcuda.so.1", {CUDA_VERSION / 1000, 0});
}

}  // namespace

const SharedLibrary& nvidia_library(Library library) {
  // Never destroyed: a static runner's destructor may still need them.
  constexpr auto count = static_cast<std::size_t>(Library::nccl) + 1;
  static constinit std::array<Lazy<SharedLibrary>, count> libraries;
  return libraries.at(static_cast<std::size_t>(library)).get([&] { return open(library); });
}

LibraryInfo library_info(Library library) {
  const SharedLibrary& loaded = nvidia_library(library);
  try {
    return {loaded.title(), true, join(version_of(library, loaded), "."), loaded.path(), ""};
  } catch (const Error& error) {
    return {loaded.title(), false, "", loaded.path(), error.what()};
  }
}

}  // namespace runner
