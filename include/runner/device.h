#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "runner/export.h"

struct CUstream_st;

namespace runner {

/// The same type as cudaStream_t. Null is the default stream, and the only one on the CPU.
using Stream = CUstream_st*;

enum class Backend : std::uint8_t { cpu, cuda };

struct RUNNER_API Device {
  Backend backend = Backend::cpu;
  int index = 0;

  static constexpr Device cpu() { return {}; }
  static constexpr Device cuda(int index = 0) { return {Backend::cuda, index}; }
  /// The first GPU that this build can use, or the CPU if there is none.
  static Device best();
  /// "cpu", "cuda", "cuda:1" or "best".
  static Device parse(std::string_view name);

  [[nodiscard]] constexpr bool is_cuda() const { return backend == Backend::cuda; }
  friend constexpr bool operator==(Device, Device) = default;
};

RUNNER_API std::string to_string(Device device);

struct GpuInfo {
  int index = 0;
  std::string name;
  int compute_capability = 0;  ///< 90 for sm_90.
  int multiprocessors = 0;
  std::size_t memory_bytes = 0;
  std::size_t l2_bytes = 0;
  std::size_t block_shared_bytes = 0;  ///< The most shared memory that one block can have.
};

/// Empty where there is no driver or no GPU, and in a CPU-only build.
RUNNER_API std::vector<GpuInfo> list_gpus();

/// The NVIDIA libraries, each of which is loaded on first use.
enum class Library : std::uint8_t { driver, cublaslt, cudnn, curand, nvrtc, nccl };

struct LibraryInfo {
  std::string name;
  bool available = false;
  std::string version;
  std::string path;
  std::string problem;  ///< Why it is not available.
};

/// Tries to load the library and says how that went. Never throws for a missing one.
RUNNER_API LibraryInfo library_info(Library library);
RUNNER_API std::vector<LibraryInfo> list_libraries();

struct BuildInfo {
  std::string version;
  std::string compiler;
  std::string cuda_version;        ///< Empty in a CPU-only build.
  std::string cuda_architectures;  ///< Such as "80-real,90".
  bool cudnn = false;              ///< Whether the cuDNN kernels were built.
  bool nccl = false;
  bool mpi = false;
};

RUNNER_API BuildInfo build_info();

}  // namespace runner
