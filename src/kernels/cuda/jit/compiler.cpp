#include "src/kernels/cuda/jit/compiler.h"

#include <nvrtc.h>

#include <algorithm>
#include <memory>
#include <vector>

#include "src/base/format.h"
#include "src/cache/key.h"
#include "src/device/cuda/stubs.h"
#include "src/device/gpu_cap.h"

RUNNER_STUB(nvrtc, nvrtcCompileProgram)
RUNNER_STUB(nvrtc, nvrtcCreateProgram)
RUNNER_STUB(nvrtc, nvrtcDestroyProgram)
RUNNER_STUB(nvrtc, nvrtcGetCUBIN)
RUNNER_STUB(nvrtc, nvrtcGetCUBINSize)
RUNNER_STUB(nvrtc, nvrtcGetErrorString)
RUNNER_STUB(nvrtc, nvrtcGetPTX)
RUNNER_STUB(nvrtc, nvrtcGetPTXSize)
RUNNER_STUB(nvrtc, nvrtcGetProgramLog)
RUNNER_STUB(nvrtc, nvrtcGetProgramLogSize)
RUNNER_STUB(nvrtc, nvrtcVersion)

namespace runner::jit {
namespace {

void check(nvrtcResult status) {
  if (status != NVRTC_SUCCESS)
    fail(Code::library, "NVRTC failed: {}", stub::nvrtcGetErrorString(status));
}

/// NVRTC's version, such as 1204 for 12.4.
int compiler_version() {
  int major = 0;
  int minor = 0;
  check(stub::nvrtcVersion(&major, &minor));
  return 100 * major + minor;
}

std::string log_of(nvrtcProgram program) {
  std::size_t size = 0;
  check(stub::nvrtcGetProgramLogSize(program, &size));
  std::string log(size, '\0');
  check(stub::nvrtcGetProgramLog(program, log.data()));
  return log.substr(0, log.find('\0'));
}

std::string run_compiler(const std::string& source, const std::vector<std::string>& options) {
  nvrtcProgram program = nullptr;
  check(stub::nvrtcCreateProgram(&program, source.c_str(), "generated.cu", 0, nullptr, nullptr));
  const auto destroy = [](nvrtcProgram* made) { stub::nvrtcDestroyProgram(made); };
  const std::unique_ptr<nvrtcProgram, decltype(destroy)> owner(&program);

  std::vector<const char*> words;
  words.reserve(options.size());
  for (const std::string& option : options) words.push_back(option.c_str());
  const nvrtcResult status =
      stub::nvrtcCompileProgram(program, static_cast<int>(words.size()), words.data());
  if (status != NVRTC_SUCCESS) {
    fail(Code::library, "NVRTC failed: {}: {}", stub::nvrtcGetErrorString(status), log_of(program));
  }
  std::size_t size = 0;
  const bool is_ptx = gpu::cap() != nullptr;
  check(is_ptx ? stub::nvrtcGetPTXSize(program, &size) : stub::nvrtcGetCUBINSize(program, &size));
  std::string code(size, '\0');
  check(is_ptx ? stub::nvrtcGetPTX(program, code.data())
               : stub::nvrtcGetCUBIN(program, code.data()));
  return code;
}

}  // namespace

std::string compile(const std::string& source, int compute_capability, DiskStore* disk) {
  const int version = compiler_version();
  // A capped card cannot run the other GPU's machine code, but its driver can assemble the PTX.
  const std::string target = gpu::cap() != nullptr
                                 ? text("compute_{}", std::min(compute_capability, 90))
                                 : text("sm_{}", compute_capability);
  std::vector<std::string> options{"--gpu-architecture=" + target, "--std=c++17",
                                   "--device-as-default-execution-space"};
  // This leaves out the built-in texture and runtime declarations, which are slow to parse.
  if (version >= 1204) options.emplace_back("--minimal");
  if (disk == nullptr) return run_compiler(source, options);

  std::string key;
  KeyWriter(key).word("nvrtc").number(version).word(join(options)).word(source);
  if (std::optional<std::string> stored = disk->read(key)) return std::move(*stored);
  std::string code = run_compiler(source, options);
  disk->write(key, code);
  return code;
}

}  // namespace runner::jit
