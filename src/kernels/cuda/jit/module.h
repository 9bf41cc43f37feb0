#pragma once

#include <cuda.h>

#include <memory>
#include <string>

#include "runner/device.h"

namespace runner::jit {

/// One kernel's loaded cubin. It serves every CUDA context of the process.
class Module {
 public:
  /// Also loads the kernel onto the current device, so that the first launch does not.
  Module(const std::string& code, const char* kernel_name);

  /// `params` is the kernel's one argument.
  void launch(unsigned blocks, unsigned threads, void* params, bool dependent, Stream stream) const;

 private:
  std::unique_ptr<CUlib_st, void (*)(CUlibrary)> library_;
  CUkernel kernel_ = nullptr;
};

}  // namespace runner::jit
